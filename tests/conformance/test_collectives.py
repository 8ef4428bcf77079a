"""Gossip, all-reduce, broadcast and gather on every backend. Each program is followed by its test."""

import hashlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from netsim import all_reduce, broadcast, gather, gossip, start_all_reduce
from netsim.backends import Snapshot
from netsim.payloads import is_tensor
from tests.conformance.harness import in_simulator, node_program, under_mpi, under_open_mpi
from tests.support import mixing_of


def values_of(rank, size=1000):
    return np.random.default_rng(rank).standard_normal(size, dtype=np.float32)


@node_program(nodes=8)
async def ten_rounds_watched(comm, backend):
    x, seen = values_of(comm.rank), []
    for round in range(10):
        x = await gossip(comm, x, round)
        backend.observe(comm, Snapshot((x,)), lambda observation: seen.append(observation) or True)
    return x, seen


def test_gossip_multiplies_by_the_mixing_matrix_and_watching_is_free(run):
    results = run(ten_rounds_watched)
    ring = sum(np.roll(np.eye(8), shift, axis=0) for shift in (-1, 0, 1)) / 3
    expected = np.linalg.matrix_power(ring, 10) @ [values_of(rank) for rank in range(8)]
    np.testing.assert_allclose([x for x, _ in results], expected, atol=1e-6)
    seen = sorted((each for _, observations in results for each in observations), key=lambda each: each.time_s)
    assert [(each.bytes_sent, each.messages_sent) for each in seen] == [(64_000 * n, 16 * n) for n in range(1, 11)]
    assert seen[-1].bytes_sent == 640_000
    np.testing.assert_array_equal([record.arrays[0] for record in seen[-1].records], [x for x, _ in results])


async def call_all_collectives(comm):
    root = comm.size // 2
    return {
        "sums": [await all_reduce(comm, values_of(comm.rank, size)) for size in (1, 1001, (5, 3))],
        "sum bytes": comm.bytes_sent,
        "broadcast": await broadcast(comm, values_of(comm.rank) if comm.rank == root else None, root=root),
        "gathered": await gather(comm, np.arange(comm.rank), root=root),
        "mixed": await gossip(comm, (values_of(comm.rank), np.ones(2)), 0),
    }


@node_program(nodes=1)
async def collectives_alone(comm, backend):
    return await call_all_collectives(comm)


@node_program(nodes=3, kind="path")
async def collectives_on_a_path(comm, backend):
    return await call_all_collectives(comm)


@node_program(nodes=8, kind="star")
async def collectives_on_a_star(comm, backend):
    return await call_all_collectives(comm)


COLLECTIVES = [collectives_alone, collectives_on_a_path, collectives_on_a_star]


@pytest.mark.parametrize("program", COLLECTIVES)
def test_collectives_give_their_definitions(run, program):
    results, nodes = run(program), program.nodes
    for rank, result in enumerate(results):
        for total, first, size in zip(result["sums"], results[0]["sums"], (1, 1001, (5, 3)), strict=True):
            np.testing.assert_allclose(total, sum(values_of(other, size) for other in range(nodes)), atol=1e-5)
            np.testing.assert_array_equal(total, first)
        np.testing.assert_array_equal(result["broadcast"], values_of(nodes // 2))
        np.testing.assert_equal(result["gathered"], list(map(np.arange, range(nodes))) if rank == nodes // 2 else None)
        np.testing.assert_allclose(result["mixed"][1], 1)
    assert sum(result["sum bytes"] for result in results) == 2 * (nodes - 1) * 4 * (1 + 1001 + 15)


@pytest.mark.parametrize("program", COLLECTIVES)
@pytest.mark.parametrize("really", [under_mpi, under_open_mpi])
def test_collectives_give_the_same_bits_on_both_backends(program, really):
    np.testing.assert_equal(in_simulator(program), really(program))


def large_values(rank):
    """Split into chunks, summed in blocks, and some of them such that MPI cannot read them in place."""
    import torch

    values = values_of(rank, (900, 1001))
    tensor = torch.tensor(values)
    return values, values[:100].T, np.float32(rank), tensor, tensor[:100].T, tensor[:200].bfloat16()


def digests(arrays):
    plain = (part.float().numpy() if is_tensor(part) else part for part in arrays)
    return [hashlib.sha256(part.tobytes()).hexdigest() for part in plain]


async def gossip_and_scribble(comm):
    values = large_values(comm.rank)
    mixed = await gossip(comm, values, 0)
    unchanged = digests(values) == digests(large_values(comm.rank))
    values[0][...], values[3][...] = 0, 0
    return unchanged, digests(mixed)


@node_program(nodes=3, kind="path")
async def scribble_after_gossip(comm, backend):
    return await gossip_and_scribble(comm)


@node_program(nodes=3, kind="one-peer-exponential")
async def scribble_after_directed_gossip(comm, backend):
    return await gossip_and_scribble(comm)


@node_program(nodes=3, kind="path", value_bytes=10**6)
async def scribble_after_large_gossip(comm, backend):
    return await gossip_and_scribble(comm)


@node_program(nodes=3, kind="one-peer-exponential", value_bytes=10**6)
async def scribble_after_large_directed_gossip(comm, backend):
    return await gossip_and_scribble(comm)


@pytest.mark.parametrize(
    "program",
    [
        scribble_after_gossip,
        scribble_after_directed_gossip,
        scribble_after_large_gossip,
        scribble_after_large_directed_gossip,
    ],
)
def test_gossip_gives_the_bits_of_the_plain_sum_and_lets_go_of_its_value(run, program):
    mixing, values = mixing_of(program.kind, 3), [large_values(rank) for rank in range(3)]
    for rank, result in enumerate(run(program)):
        weights = mixing.neighbours(rank, 0).weights
        terms = [[part * weight for part in values[source]] for source, weight in weights.items()]
        assert result == (True, digests(sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)))


def whole_numbers(rank):
    """Their sums are exact in any order."""
    import torch

    grid = torch.arange(12.0).reshape(3, 4) + rank
    arrays = np.arange(1_000_001, dtype=np.float32) + rank, np.array(rank), np.zeros(0), np.arange(5, dtype=">i4")
    return [*arrays, np.full(3, rank, np.float16), grid, grid.T, grid.bfloat16(), grid.half(), grid.long()]


@node_program(nodes=3, native=True)
async def native_sums(comm, backend):
    values = whole_numbers(comm.rank)
    totals = [await all_reduce(comm, value) for value in values]
    unchanged = digests(values) == digests(whole_numbers(comm.rank))
    kinds = [(type(total), total.dtype, total.shape) for total in totals]
    return unchanged, digests(totals), kinds, comm.bytes_sent_to, comm.messages_sent


@pytest.mark.parametrize("really", [under_mpi, under_open_mpi])
def test_the_native_all_reduce_gives_the_rings_sums_and_counts(really):
    assert really(native_sums) == in_simulator(native_sums)


@node_program(nodes=3, native=True)
async def native_sum_without_messages(comm, backend):
    comm.send = None
    return (await all_reduce(comm, np.ones(2))).tolist()


@pytest.mark.parametrize("really", [under_mpi, under_open_mpi])
def test_the_native_all_reduce_is_the_librarys(really):
    assert really(native_sum_without_messages) == [[3, 3]] * 3


GROUP = 2, 0


@node_program(nodes=3, kind="complete")
async def collectives_in_a_group(comm, backend):
    import torch

    value = values_of(comm.rank, 7), torch.full((2, 2), comm.rank + 1.0, dtype=torch.float64), np.array(comm.rank)
    found = {"all": await all_reduce(comm, value)}
    if comm.rank in GROUP:
        found["sum"] = await all_reduce(comm, value, group=GROUP)
        found["started"] = await (await start_all_reduce(comm, value, group=iter(GROUP))).wait(comm)
        found["broadcast"] = await broadcast(comm, value, root=2, group=GROUP)
        found["gossip"] = await gossip(comm, value[:2], 0, group=GROUP)
        found["gather"] = tuple(await gather(comm, value[2], root=2, group=GROUP) or ())
    return {name: [part.tolist() for part in parts] for name, parts in found.items()}


def test_collectives_take_groups_and_tuples(run):
    first, outsider, last = run(collectives_in_a_group)
    a, b, c = (values_of(rank, 7) for rank in range(3))
    assert first["all"] == outsider["all"] == last["all"]
    assert first["all"] == [pytest.approx(a + b + c, abs=1e-6), [[6, 6], [6, 6]], 3]
    assert first["sum"] == first["started"] == last["sum"] == last["started"] == [(a + c).tolist(), [[4, 4], [4, 4]], 2]
    assert first["broadcast"] == last["broadcast"] == [c.tolist(), [[3, 3], [3, 3]], 2]
    assert first["gossip"][0] == pytest.approx((2 * a + c) / 3, abs=1e-6)
    assert (first["gather"], last["gather"]) == ([], [0, 2])


@node_program(nodes=3)
async def all_reduce_beside_a_computation(comm, backend):
    """Nodes 1 and 2 compute until node 0 has the sum, which needs four hops through each of them."""
    flag = Path(tempfile.gettempdir(), f"gossiplab-test-{int(await broadcast(comm, np.array(os.getpid())))}")

    def compute_until_flagged():
        deadline = time.monotonic() + (20 if backend.name == "mpi" else 0)
        while not flag.exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        return flag.exists() or backend.name == "sim"

    value = values_of(comm.rank, 300_000)
    pending = await start_all_reduce(comm, value)
    value[:] = 0
    in_time = comm.rank == 0 or await comm.compute(compute_until_flagged, work=0)
    total = await pending.wait(comm)
    flag.touch()
    await all_reduce(comm, ())
    flag.unlink(missing_ok=True)
    return in_time, total.tobytes() == (await all_reduce(comm, values_of(comm.rank, 300_000))).tobytes()


def test_a_started_all_reduce_advances_while_its_members_compute(run):
    assert run(all_reduce_beside_a_computation) == [(True, True)] * 3
