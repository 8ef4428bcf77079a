"""Compressed all-reduces, against their rules written for all nodes at once in NumPy."""

import numpy as np
import pytest
import torch

from algorithms.compression import COMPRESSIONS
from algorithms.compression.coding import Setup
from algorithms.compression.view import CompressedView
from algorithms.low_communication.fedavg import draw_clients
from algorithms.tasks import Task
from netsim import InputError, all_reduce, gossip, start_all_reduce
from netsim.faults import Faults, FaultyView
from netsim.payloads import size_of
from netsim.seeding import random_stream
from tests.algorithms.harness import train
from tests.support import simulation, summary_of

NODES = 3
KINDS = [kind for kind in COMPRESSIONS if kind != "none"]


def sums(compression, rounds, call=all_reduce, faults=None, collectives=("all_reduce",)):
    """What each node gets in each round, for `rounds[t][rank]`; and the bytes that all sent."""

    async def node(comm):
        setup, memory, results = Setup(compression, collectives, Task(0, comm.rank), 0, size_of), None, []
        for t, values in enumerate(rounds):
            view = CompressedView(FaultyView(comm, faults, 0, t) if faults else comm, setup, memory, t)
            results.append(await call(view, values[comm.rank]))
            memory = view.memory
        return results, comm.bytes_sent

    results = simulation("ring", NODES).run(node)
    return [results[rank][0] for rank in range(NODES)], sum(sent for _, sent in results.values())


async def start_and_wait(comm, value):
    return await (await start_all_reduce(comm, value)).wait(comm)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def largest(rows, count=2):
    return np.where((-np.abs(rows)).argsort(-1).argsort(-1) < count, rows, 0)


@pytest.mark.parametrize("call", [all_reduce, start_and_wait])
def test_top_k_goes_to_all_and_its_errors_are_fed_back(call):
    rounds, errors, expected = normal(6, NODES, 10), 0, []
    for values in rounds:
        sent = largest(values + errors)
        errors = values + errors - sent
        expected.append(sent.sum(0))
    found, sent = sums(COMPRESSIONS["top-k"](fraction=0.2), rounds, call)
    np.testing.assert_allclose(found[0], expected, atol=1e-14)
    assert sent == 6 * NODES * (NODES - 1) * 2 * (8 + 4)


@pytest.mark.parametrize("kind", KINDS)
def test_all_get_the_same_bits_and_what_is_held_back_comes_later(kind):
    first = [
        (torch.tensor(a).float().T, np.array(rank), a[0], torch.zeros(0)) for rank, a in enumerate(normal(3, 5, 6))
    ]
    compression = COMPRESSIONS[kind](**{"fraction": 0.5} if kind.endswith("-k") else {})
    found, _ = sums(compression, [first, *[[tuple(0 * part for part in each) for each in first]] * 20])
    for place, terms in enumerate(zip(*first, strict=True)):
        series = [np.array([np.asarray(result[place]) for result in results]) for results in found]
        assert series[0].tobytes() == series[1].tobytes() == series[2].tobytes()
        np.testing.assert_allclose(series[0].sum(0), np.asarray(sum(terms)), atol=3e-3 if kind == "half" else 1e-5)
        assert (type(found[0][0][place]), found[0][0][place].dtype) == (type(terms[0]), terms[0].dtype)


def test_a_sum_in_half_precision_does_not_overflow():
    found, sent = sums(COMPRESSIONS["half"](), [np.full((NODES, 6), 6e4, np.float32), np.zeros((NODES, 6), np.float32)])
    np.testing.assert_allclose(np.sum(found[0], 0), 18e4, rtol=1e-3)
    assert sent == 2 * 2 * (NODES - 1) * 6 * 2


@pytest.mark.parametrize("kind", ["quantisation", "half"])
def test_a_node_that_is_down_is_left_out_and_cannot_start_a_sum(kind):
    faults, rounds = Faults(nodes_down=[{"node": 1}]), np.ones((1, NODES, 4))
    found, _ = sums(COMPRESSIONS[kind](), rounds, faults=faults)
    np.testing.assert_allclose([found[0], found[2]], 2)
    with pytest.raises(InputError, match="forgets what it has started"):
        sums(COMPRESSIONS[kind](), rounds, start_and_wait, faults)


def test_only_the_declared_collectives_are_compressed():
    rounds, top_k = normal(1, NODES, 10), COMPRESSIONS["top-k"]()
    for call in all_reduce, start_and_wait:
        np.testing.assert_allclose(sums(top_k, rounds, call, collectives={"gossip"})[0][0], rounds.sum(1))
    np.testing.assert_allclose(sums(top_k, rounds, lambda comm, value: gossip(comm, value, 0))[0][0], rounds.mean(1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_sum_never_reads_a_device_from_the_host(kind):
    found, _ = sums(COMPRESSIONS[kind](), [[torch.empty(5, 6, device="meta")] * NODES] * 2)
    assert found[0][1].is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_sums_as_the_host_does(kind):
    rounds = torch.tensor(normal(3, NODES, 5, 6))
    on_host, on_gpu = (sums(COMPRESSIONS[kind](), rounds.to(device))[0][0] for device in ("cpu", "cuda"))
    torch.testing.assert_close(torch.stack(on_gpu), torch.stack(on_host).cuda(), rtol=0, atol=1e-2)


def test_powersgd_equals_its_matrix_form():
    """With the error taken against the mean, as its authors' program does. Only the errors' sum matters."""
    settings = "steps=5", f"topology.nodes={NODES}", "compression={kind='powersgd', rank=2}", "model={name='mlp'}"
    method = "algorithm={name='allreduce-sgd', lr=0.5, gamma=0.1, lr_drops=[]}"
    experiment, states = train("multiclass", *settings, method)
    tasks = [experiment.task.share(rank) for rank in range(NODES)]
    start, shapes = tasks[0].initial_model()[0].double().numpy(), list(tasks[0].shapes.values())
    x, momentum, errors, qs = start, 0, 0, {}
    for t in range(5):
        wanted = errors + np.stack([task.gradient(torch.tensor(x).float(), (), t, 64).value for task in tasks])
        pieces = np.split(wanted.mean(0, float), np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        for index, place in enumerate(place for place, shape in enumerate(shapes) if len(shape) == 2):
            m = pieces[place].reshape(shapes[place])
            first = random_stream(0, f"compression sum 1 {index}").standard_normal((m.shape[1], 2))
            p = np.linalg.qr(m @ qs.get(place, first)).Q
            qs[place] = m.T @ p
            pieces[place] = (p @ qs[place].T).ravel()
        errors, momentum = wanted - np.concatenate(pieces), 0.9 * momentum + 0.1 * np.concatenate(pieces)
        x = x - 0.5 * momentum
    assert len(qs) == 2
    assert states[0].x.equal(states[2].x)
    np.testing.assert_allclose(states[0].x, x, atol=1e-4 * np.abs(x - start).max())
    numbers = sum(2 * sum(shape) if len(shape) == 2 else shape[0] for shape in shapes)
    assert experiment.bytes_per_round == 2 * (NODES - 1) * 4 * numbers


def test_powersgd_recovers_from_a_matrix_of_zeros():
    matrix = np.outer([0, 1, 2, 3], [1, -1, 2, 5.0])
    found, _ = sums(COMPRESSIONS["powersgd"](), [[0 * matrix] * NODES, [matrix] * NODES])
    np.testing.assert_allclose(found[0][1], NODES * matrix, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "beta", "mu"),
    [("local-sgd", 1, 0), ("diloco", 0.7, 0.9), ("streaming-diloco", 0.4, 0.9), ("fedavg", 1, 0)],
)
def test_a_node_keeps_the_change_that_it_has_not_sent(name, beta, mu):
    more = {"streaming-diloco": ["fragments=1", "delay=0", "alpha=0.0"], "fedavg": ["participation=0.6"]}.get(name, [])
    options = [f"algorithm.{option}" for option in (f"name={name}", "period=2", *more)]
    settings = "steps=12", f"topology.nodes={NODES}", "compression={kind='top-k', fraction=0.2}"
    experiment, states = train("least_squares", *settings, *options)
    objectives = [experiment.task.share(rank).objective for rank in range(NODES)]
    z, v, unsent = np.zeros(10), 0, np.zeros((NODES, 10))
    for round in range(6):
        x, members = z - unsent, list(draw_clients(NODES, 2, 0, round) if name == "fedavg" else range(NODES))
        for _ in range(2):
            x = x - 0.2 * np.stack([each.gradient(torch.tensor(row)) for each, row in zip(objectives, x, strict=True)])
        unsent[members] = (z - x - largest(z - x))[members]
        v = mu * v + (d := largest(z - x)[members].mean(0))
        z = z - beta * (d + mu * v)
    np.testing.assert_allclose(states[0].z, z, atol=1e-13)


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm={name='streaming-diloco', period=4, fragments=3}", "compression={kind='quantisation', bits=3}"],
        ["algorithm={name='diloco', period=4, outer_momentum=0.0}", "compression.kind=random-k"],
        ["algorithm={name='fedavg', period=4}", "compression.kind=top-k"],
    ],
    ids=lambda settings: settings[1],
)
def test_the_planned_bytes_are_sent_at_full_size(settings, simulate, capsys):
    delay = ["algorithm.delay=0"] * ("streaming" in settings[0])
    folder = simulate("least_squares", "steps=4", "full_size={parameters=1000003, bits=16}", *settings, *delay)
    assert f"bytes a round {summary_of(folder)['bytes_sent']:,} " in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("method", "kind", "passes"), [("dsgd", "half", 4), ("allreduce-sgd", "half", 3), ("diloco", "top-k", 5)]
)
def test_each_encoding_and_decoding_is_charged_as_for_the_full_size(method, kind, passes, simulate):
    """A node encodes, decodes its own code, and decodes those of two neighbours, the ring's sum, or all three."""
    settings = "steps=20", f"topology.nodes={NODES}", f"algorithm.name={method}", "full_size={parameters=1e6, bits=16}"
    free, charged = (
        summary_of(simulate("least_squares", *settings, f"compression={{kind='{kind}'{speed}}}"))
        for speed in ("", ", speed='2 MB/s'")
    )
    assert charged["model_sha256"] == free["model_sha256"]
    assert charged["time_s"] - free["time_s"] == pytest.approx(passes * (1 if method == "diloco" else 20))


@pytest.mark.parametrize(
    ("method", "table", "words"),
    [
        ("dsgd", "kind='powersgd'", "cannot act on the gossip of dsgd"),
        ("fedavg", "kind='powersgd'", "cannot act on the messages of fedavg"),
        ("streaming-diloco", "kind='powersgd'", "use diloco"),
        ("diloco", "kind='top-k', consensus_step=0.5", "acts on gossip"),
    ],
)
def test_what_would_not_work_is_refused(method, table, words, simulate, capsys):
    simulate("least_squares", f"algorithm.name={method}", f"compression={{{table}}}", status=2)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("nodes", "warned"), [(13, False), (14, True)])
def test_codes_to_all_that_outweigh_the_ring_are_warned_of(nodes, warned):
    """Each sends K - 1 codes of 12 bytes, where the ring has it send 2 (K - 1) / K times 80."""
    settings = "steps=1", f"topology.nodes={nodes}", "algorithm.name=allreduce-sgd", "compression.kind=top-k"
    warnings = train("least_squares", *settings).experiment.warnings
    assert any("1.05 times the bytes of no compression" in warning for warning in warnings) == bool(warnings) == warned
