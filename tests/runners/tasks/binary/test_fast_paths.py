"""Each short cut in a gradient step, against the plain way."""

import zlib

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from algorithms.descent import State
from algorithms.dsgd import Dsgd
from netsim.seeding import key_words, random_stream
from runners.tasks.binary import draw_kernel
from runners.tasks.binary.task import MOST_COMPILED, ShardTask
from runners.tasks.classification.flat_model import PROBE_ROWS, FlatModel, seeded
from runners.tasks.classification.inputs import Inputs
from runners.tasks.classification.models import Cnn, Mlp, Model
from runners.tasks.classification.preprocessing import Preprocessing

CPU = torch.device("cpu")


def by_autograd(module, x, inputs, at_scores):
    nn.utils.vector_to_parameters(x.clone(), module.parameters())
    scores = module(inputs).squeeze(1)
    gradients = torch.autograd.grad((scores * at_scores).sum(), list(module.parameters()))
    return scores.detach(), nn.utils.parameters_to_vector(gradients)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 40), max_size=3), st.integers(1, 70), st.sampled_from([1, 3]))
def test_an_mlps_gradient_by_hand_has_autograds_bits(hidden, rows, outputs):
    model, shape = Mlp(hidden=hidden), (2, 3, 5)
    scorer = FlatModel(model, shape, 0, "cpu", outputs)
    with seeded(rows, CPU):
        inputs, at_scores = torch.randn(rows, *shape), torch.randn(rows, outputs).squeeze(1)
    x, _ = scorer.state()
    scores, backward, _ = scorer.forward(x, (), inputs, seed=0)
    expected = by_autograd(model.build(shape, outputs), x, inputs, at_scores)
    torch.testing.assert_close((scores, backward(at_scores)), expected, rtol=0, atol=0)


class Residual(nn.Sequential):
    def forward(self, rows):
        return super().forward(rows) + rows.sum(1, keepdim=True)


@pytest.mark.parametrize(("container", "bias"), [(Residual, True), (nn.Sequential, False)])
def test_a_module_that_only_resembles_an_mlp_gets_its_own_gradient(container, bias):
    class Resembling(Model):
        name = "resembling"

        def build(self, input_shape, outputs):
            return container(nn.Flatten(), nn.Linear(3, 4, bias=bias), nn.ReLU(), nn.Linear(4, 1))

    scorer, inputs = FlatModel(Resembling(), (3,), 0, "cpu"), torch.linspace(-1, 2, 15).view(5, 3)
    x, _ = scorer.state()
    scores, backward, _ = scorer.forward(x, (), inputs, seed=0)
    expected = by_autograd(Resembling().build((3,), 1), x, inputs, scores)
    torch.testing.assert_close((scores, backward(scores)), expected)


@given(st.integers(0, 2**63), st.integers(0, 5000), st.integers(0, 10**9))
@example(2**64, 0, 0)
@example(0, 0, 2**32)
def test_a_stream_is_numpys_for_its_seed_and_key(seed, rank, step):
    plain = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(b"batch"), rank, step)))
    assert random_stream(seed, "batch", rank, step).bit_generator.state == plain.bit_generator.state


def numbered_shard(seed, rank, rows, positives):
    """Each row's one feature is its number."""
    inputs = Inputs(np.arange(rows, dtype=np.float32)[:, None], Preprocessing.model_construct(input_shape=(1,)), CPU)
    labels = np.random.default_rng(rows).permutation(rows) < positives
    return ShardTask(seed, rank, inputs, labels, scorer=None, start=None, augment=False)


@settings(max_examples=100, deadline=None)
@given(
    key=st.tuples(st.integers(0, 2**64 - 1), st.integers(0, 5000), st.integers(0, 2**32 - 1)),
    shard=st.tuples(st.integers(1, 300) | st.integers(9990, 10_100), st.integers(0, 300)),
    sizes=st.tuples(st.integers(0, MOST_COMPILED), st.integers(1, MOST_COMPILED + 5)),
)
@example(key=(2**64, 0, 0), shard=(9, 3), sizes=(2, 4))
@example(key=(0, 0, 2**32), shard=(9, 3), sizes=(2, 4))
@example(key=(0, 0, 0), shard=(10_001, 3), sizes=(2, MOST_COMPILED))
@example(key=(0, 0, 0), shard=(10_001, 3), sizes=(2, MOST_COMPILED + 1))
def test_compiled_draws_are_numpys(key, shard, sizes):
    assert draw_kernel.agrees_with_numpy(), "the plain way would be compared with itself"
    (*node, t), plain = key, numbered_shard(*key[:2], *shard)
    plain._kernel = None
    torch.testing.assert_close(numbered_shard(*node, *shard).sample(t, *sizes), plain.sample(t, *sizes), rtol=0, atol=0)


def test_compiled_draws_reject_the_words_that_numpy_rejects():
    # With so many rows, about one word in 900 is rejected.
    many, key = np.zeros(10**7, bool), np.array(key_words(5, "batch", 1))
    for t in range(50):
        drawn, *_ = draw_kernel.draw_batch(key, np.arange(0), many, t, 0, 200)
        assert drawn.tolist() == random_stream(5, "batch", 1, t).choice(len(many), 200, replace=False).tolist()


def test_a_numpy_that_draws_differently_is_noticed(monkeypatch):
    monkeypatch.setattr(np.random, "PCG64", np.random.PCG64DXSM)
    assert not draw_kernel.agrees_with_numpy.__wrapped__()


def test_seeding_leaves_torchs_stream_as_it_was():
    before = torch.get_rng_state()
    with seeded(7, CPU):
        drawn = torch.rand(3)
    assert torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(7)))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_floor_under_adams_squares_changes_no_bit(dtype):
    squares = torch.cat([torch.zeros(1), torch.logspace(-320, 2, 5000, dtype=torch.float64)]).to(dtype)
    zeros, ones = torch.zeros_like(squares), torch.ones_like(squares)
    state = State(x=zeros, buffers=(), momentum=ones, second_moment=squares, updates=1)
    moved = Dsgd(optimizer="adam", lr=1.0, gamma=0.5).descend(state, t=0)
    assert torch.equal(moved, -ones / (((squares / (1 - 0.999)).sqrt() + 1e-8) * 0.5))


class Attending(Model):
    name = "attending"

    def build(self, input_shape, outputs):
        attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        return nn.Sequential(nn.Flatten(1, 2), attention, nn.Flatten(), nn.LazyLinear(outputs))


@pytest.mark.parametrize("model", [Mlp(hidden=[7, 5]), Cnn(), Cnn(precision="bfloat16"), Attending()], ids=repr)
def test_flops_are_those_that_torch_counts(model):
    module = model.build((3, 8, 8), 1)
    module(torch.zeros(2, 3, 8, 8))
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(PROBE_ROWS, 3, 8, 8)).sum().backward()
    assert FlatModel(model, (3, 8, 8), 0, "cpu").flops_per_row == counter.get_total_flops() / PROBE_ROWS > 0
