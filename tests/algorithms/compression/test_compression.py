import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algorithms.compression import COMPRESSIONS
from algorithms.compression.coding import Setup
from algorithms.compression.view import CompressedView
from algorithms.tasks import Task
from netsim import InputError, gossip, start_gossip
from netsim.faults import Faults, FaultyView
from netsim.payloads import size_of
from runners import sim
from tests.support import mixing_of, sets, simulation, summary_of

KINDS = [kind for kind in COMPRESSIONS if kind not in ("none", "powersgd")]
every_kind = pytest.mark.parametrize("kind", KINDS)
vectors = st.lists(st.floats(-1e4, 1e4, width=32, allow_subnormal=False), min_size=1, max_size=40).map(np.float32)


def stream():
    return np.random.default_rng(0)


def round_trip(compressor, values):
    return compressor.decode(compressor.encode(values, stream), len(values), stream)


def run(compressor, graph, starts, steps, step=gossip, faults=None):
    """Each node's value after so many compressed steps, and the bytes that all sent."""

    async def node(comm):
        value, memory = starts[comm.rank], None
        setup = Setup(compressor, {"gossip"}, Task(0, comm.rank), 0, size_of)
        for t in range(steps):
            view = CompressedView(FaultyView(comm, faults, 0, t) if faults else comm, setup, memory, t)
            value, memory = await step(view, value, t), view.memory
        return value, comm.bytes_sent

    results = simulation(graph, len(starts)).run(node)
    return [results[rank][0] for rank in range(len(starts))], sum(sent for _, sent in results.values())


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('kind="top-k", fraction=0.1', 100 * (4 + 4)),
        ('kind="random-k", fraction=0.1', 100 * 4),
        ('kind="quantisation", bits=4', 501 + 4),
        ('kind="quantisation", bits=3', 376 + 4),
        ('kind="half"', 1001 * 2),
    ],
)
def test_bytes_count_indices_packed_bits_and_scales(table, expected, simulate, capsys):
    folder = simulate("consensus", "steps=2", "topology.nodes=3", "algorithm.size=1001", f"compression={{{table}}}")
    assert summary_of(folder)["bytes_sent"] == 2 * 6 * expected
    assert ["bytes", "a", "round", f"{6 * expected:,}"] in map(str.split, capsys.readouterr().out.splitlines())


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=60), st.floats(0.01, 1))
def test_top_k_keeps_the_largest_and_the_first_of_equals(values, fraction):
    kept = sorted(range(len(values)), key=lambda place: -abs(values[place]))[: max(1, round(fraction * len(values)))]
    expected = [value if place in kept else 0 for place, value in enumerate(values)]
    assert round_trip(COMPRESSIONS["top-k"](fraction=fraction), np.float32(values)).tolist() == expected


@given(vectors, st.integers(2, 16))
def test_quantisation_packs_its_bits_and_errs_by_half_a_level_at_most(values, bits):
    compressor = COMPRESSIONS["quantisation"](bits=bits)
    assert size_of(compressor.encode(values, stream)) == math.ceil(bits * len(values) / 8) + 4
    assert np.abs(round_trip(compressor, values) - values).max() <= np.abs(values).max() * (1 / (2**bits - 1) + 1e-6)


def test_one_bit_is_the_sign_times_the_mean_magnitude():
    assert round_trip(COMPRESSIONS["quantisation"](bits=1), np.float32([1, -2, 6])).tolist() == [3, -3, 3]


def test_half_precision_sends_large_values_bit_by_bit():
    values, _ = run(COMPRESSIONS["half"](), "ring", np.float32([[1e6], [0]]), 60)
    np.testing.assert_allclose(values, 5e5, rtol=1e-6)


@every_kind
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", [0, np.nan, np.inf])
def test_a_code_has_its_size_whatever_the_values(kind, odd):
    compressor = COMPRESSIONS[kind]()
    assert size_of(compressor.encode(np.full(30, odd), stream)) == size_of(compressor.message_for(np.zeros(30), None))
    assert round_trip(compressor, np.zeros(30)).tolist() == [0] * 30


def largest(rows, count):
    return np.where((-np.abs(rows)).argsort(-1, kind="stable").argsort(-1) < count, rows, 0)


@pytest.mark.parametrize("graph", ["star", "exponential"])
def test_it_equals_chocos_matrix_form(graph):
    x = starts = stream().standard_normal((5, 20))
    w, estimates = mixing_of(graph, 5).matrix(0).toarray(), np.zeros_like(x)
    for _ in range(12):
        estimates = estimates + largest(x - estimates, 4)
        x = x + 0.4 * (w - np.eye(5)) @ estimates
    values, _ = run(COMPRESSIONS["top-k"](fraction=0.2, consensus_step=0.4), graph, starts, 12)
    np.testing.assert_allclose(values, x, atol=1e-14)


def test_a_gossip_that_is_waited_for_later_equals_its_matrix_form():
    x = starts = stream().standard_normal((5, 20))
    w, estimates, mixed = mixing_of("star", 5).matrix(0).toarray(), np.zeros_like(x), []
    for t in range(12):
        estimates = estimates + largest(x - estimates, 4)
        mixed.append(x + 0.4 * (w - np.eye(5)) @ estimates)
        x = (x + mixed[t - 2]) / 2 if t >= 2 else x
    started = {}

    async def step(comm, value, t):
        started[comm.rank, t] = await start_gossip(comm, value, t)
        return (value + await started[comm.rank, t - 2].wait(comm)) / 2 if t >= 2 else value

    values, _ = run(COMPRESSIONS["top-k"](fraction=0.2, consensus_step=0.4), "star", starts, 12, step)
    np.testing.assert_allclose(values, x, atol=1e-14)


def test_a_groups_gossip_is_compressed_and_keeps_the_groups_mean():
    async def step(comm, value, t):
        return await gossip(comm, value, t, group=[0, 1, 2]) if comm.rank < 3 else value

    starts = stream().standard_normal((4, 20))
    values, sent = run(COMPRESSIONS["top-k"](fraction=0.5), "ring", starts, 60, step)
    np.testing.assert_allclose(values, [*[starts[:3].mean(0)] * 3, starts[3]], atol=1e-5)
    assert sent == 60 * 4 * 10 * (8 + 4)


def test_gossips_out_of_turn_and_ever_new_tags_are_refused():
    async def out_of_turn(comm, value, t):
        started = await start_gossip(comm, value, t)
        return await started.wait(comm) if t else value

    async def tagged_by_step(comm, value, t):
        return await (await start_gossip(comm, value, t, tag=t)).wait(comm)

    for step, words in (out_of_turn, "in the order"), (tagged_by_step, "a few in turn"):
        with pytest.raises(InputError, match=words):
            run(COMPRESSIONS["half"](), "ring", np.ones((2, 3)), 20, step)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TABLES = [{"kind": kind} for kind in KINDS] + [{"kind": "quantisation", "bits": bits} for bits in (1, 3, 11)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("table", TABLES, ids=str)
def test_a_tensor_has_the_code_of_an_array(table, device):
    compressor = COMPRESSIONS[table["kind"]](**{key: table[key] for key in table.keys() - {"kind"}})
    values = np.float32(stream().integers(-9, 9, 101) / 7)
    tensor = torch.tensor(values, device=device)
    assert size_of(compressor.encode(tensor, stream)) == size_of(compressor.encode(values, stream))
    np.testing.assert_allclose(round_trip(compressor, tensor).cpu(), round_trip(compressor, values), rtol=1e-6)


@every_kind
def test_gossip_never_reads_a_device_from_the_host(kind):
    """Torch's meta device holds no numbers, so any copy to the host would raise."""
    values, _ = run(COMPRESSIONS[kind](), "ring", [torch.empty(30, device="meta")] * 3, 2)
    assert values[0].is_meta


@pytest.mark.parametrize("graph", ["one-peer-exponential", "base", "random-matching"])
def test_on_a_changing_graph_each_link_has_its_own_estimate(graph):
    x = starts = stream().standard_normal((5, 20))
    estimates = np.zeros((5, 5, 20))
    for t in range(12):
        w = (mixing_of(graph, 5).matrix(t).toarray() * (1 - np.eye(5)))[..., None]
        estimates = estimates + (w > 0) * largest(x[None] - estimates, 4)
        x = x + 0.4 * ((w * estimates).sum(1) - (w * estimates).sum(0))
    values, _ = run(COMPRESSIONS["top-k"](fraction=0.2, consensus_step=0.4), graph, starts, 12)
    np.testing.assert_allclose(values, x, atol=1e-14)


@every_kind
@pytest.mark.parametrize(
    ("graph", "faults"),
    [("complete", None), ("one-peer-exponential", None), ("ring", Faults(link_failure=0.2, node_failure=0.1))],
    ids=["complete", "changing", "failing"],
)
def test_the_default_step_leads_to_the_true_mean(kind, graph, faults):
    starts = stream().standard_normal((4, 20))
    compressor = COMPRESSIONS[kind](**{"fraction": 0.5} if kind.endswith("-k") else {})
    values, _ = run(compressor, graph, starts, 80, faults=faults)
    np.testing.assert_allclose(np.mean(values, 0), starts.mean(0), atol=1e-13)
    assert np.std(values, 0).max() < 1e-2


@every_kind
def test_tuples_tensors_empty_parts_and_gossips_of_one_step_are_kept_apart(kind):
    compressor, (a, b, c) = COMPRESSIONS[kind](), np.float32(stream().standard_normal((3, 3, 4, 6)))

    async def step(comm, value, t):
        if t % 2:
            return value
        *first, last = value
        return *await gossip(comm, tuple(first), t), await gossip(comm, last, t)

    def starts(a, b, c):
        return [(torch.tensor(a[k]).T, torch.zeros(0), b[k], c[k]) for k in range(3)]

    values, sent = run(compressor, "path", starts(a, b, c), 8, step)
    assert sent == 4 * 4 * 3 * size_of(compressor.message_for(np.zeros(24, np.float32), None))
    assert [(type(part), part.dtype, part.shape) for part in values[0]] == [
        (type(part), part.dtype, part.shape) for part in starts(a, b, c)[0]
    ]
    for place, others in (0, (a, c, b)), (2, (c, b, a)), (3, (b, a, c)):
        alike, _ = run(compressor, "path", starts(*others), 8, step)
        np.testing.assert_array_equal(alike[1][place], values[1][place])
        assert not np.array_equal(values[1][place], starts(a, b, c)[1][place])


def test_a_resumed_run_has_each_links_estimates(simulate):
    overrides = "topology.kind=random-matching", "algorithm.size=20", "compression.kind=top-k", "eval_every=20"
    whole, part = (simulate("consensus", *overrides, f"steps={steps}") for steps in (20, 9))
    assert sim.main(["consensus", *sets(*overrides, "steps=20"), "--out", str(part), "--resume"]) == 0
    assert (part / "metrics.csv").read_text().split()[-1] == (whole / "metrics.csv").read_text().split()[-1]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["faults.erasure=0.1"], "Use network.loss"),
        (["faults.link_failure=0.1", "topology.kind=exponential"], "undirected"),
        (['algorithm={name="slate-m", optimizer="adam"}'], "second moment"),
        (['compression={kind="quantisation", bits=1}', "topology.kind=exponential"], "use 2 bits"),
        (["algorithm.name=push-sum"], "push-sum has none"),
        (["compression.fraction=0"], "compression.fraction"),
    ],
)
def test_what_cannot_be_compressed_is_refused(overrides, words, simulate, capsys):
    simulate("consensus", "compression.kind=top-k", *overrides, status=2)
    assert words in capsys.readouterr().err
