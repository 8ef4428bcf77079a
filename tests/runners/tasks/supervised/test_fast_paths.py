"""Each short cut in a gradient step, against the plain way."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from algorithms.descent import State
from algorithms.dsgd import Dsgd
from runners.tasks.modules.flat_module import seeded
from runners.tasks.modules.models import Cnn, Mlp, Model
from runners.tasks.supervised.row_model import PROBE_ROWS, RowModel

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
    scorer = RowModel(model, shape, 0, "cpu", outputs)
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

    scorer, inputs = RowModel(Resembling(), (3,), 0, "cpu"), torch.linspace(-1, 2, 15).view(5, 3)
    x, _ = scorer.state()
    scores, backward, _ = scorer.forward(x, (), inputs, seed=0)
    expected = by_autograd(Resembling().build((3,), 1), x, inputs, scores)
    torch.testing.assert_close((scores, backward(scores)), expected)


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
    assert RowModel(model, (3, 8, 8), 0, "cpu").flops_per_row == counter.get_total_flops() / PROBE_ROWS > 0
