"""The collectives under faults and misuse, and what they and a computation cost in simulation."""

import numpy as np
import pytest

from netsim import DeadlockError, all_reduce, broadcast, gossip, start_all_reduce, start_gossip
from netsim.faults import Faults, FaultyView
from netsim.ring import ring_all_reduce
from tests.support import simulation


@pytest.mark.parametrize("seed", range(8))
def test_the_simulators_sum_has_the_bits_bytes_and_time_of_the_ring_of_messages(seed):
    stream = np.random.default_rng(seed)
    group = tuple(np.flatnonzero(stream.permutation(7) <= seed % 7).tolist())
    shapes = [(int(stream.integers(30)),), (3, 2), ()]
    values = [tuple(stream.standard_normal(shape, np.float32) for shape in shapes) for _ in range(7)]

    async def started(comm):
        return await (await start_all_reduce(comm, values[comm.rank], group=group)).wait(comm)

    def outcome(call):
        async def program(comm):
            await comm.compute(tuple, work=1e5 * comm.rank)
            return [part.tobytes() for part in await call(comm)] if comm.rank in group else None

        backend = simulation("ring", 7, fabric="switch", uplink="1 Mbit/s", uplink_spread=0.5)
        return backend.run(program), [node.bytes_sent_to for node in backend.nodes], pytest.approx(backend.env.now)

    plain = outcome(lambda comm: ring_all_reduce(comm, values[comm.rank], group))
    plain = *plain[:2], plain[2].expected
    assert outcome(lambda comm: all_reduce(comm, values[comm.rank], group=group)) == plain
    assert outcome(started) == plain


def test_all_reduce_and_broadcast_serve_the_nodes_that_are_up():
    faults = Faults.checked("faults", {"nodes_down": [{"node": 1}], "erasure": 0.9, "link_failure": 0.9})

    async def program(comm):
        comm = FaultyView(comm, faults, 0, 0)
        total, count = await all_reduce(comm, (np.array(10.0**comm.rank), np.array(1)))
        return total, count, await broadcast(comm, np.array(7)), await broadcast(comm, np.array(8), root=1)

    results = simulation("ring", 5).run(program)
    assert [results[rank] for rank in (0, 2, 3, 4)] == [(11101, 4, 7, None)] * 4
    assert results[1] == (10, 1, None, 8)


def test_a_started_gossip_meets_the_links_of_the_step_that_started_it():
    faults = Faults.checked("faults", {"links_down": [{"link": [0, 1], "at": 1, "until": 2}]})

    async def program(comm):
        steps = [FaultyView(comm, faults, 0, t) for t in range(3)]
        started = [await start_gossip(steps[t], np.array(2.0 * comm.rank), t) for t in range(2)]
        return [float(await started[t].wait(steps[t + 1])) for t in range(2)]

    assert simulation("path", 2).run(program) == {0: [1, 0], 1: [1, 2]}


def test_gossip_within_a_group_runs_under_crashes():
    faults = Faults.checked("faults", {"nodes_down": [{"node": 2}]})

    async def program(comm):
        group = [0, 1, 2] if comm.rank < 3 else [3]
        return float(await gossip(FaultyView(comm, faults, 0, 0), np.array(4.0 * comm.rank), 0, group=group))

    assert simulation("complete", 4).run(program) == pytest.approx({0: 1, 1: 3, 2: 8, 3: 12})


def test_gossip_within_a_group_takes_no_message_of_a_started_one():
    async def program(comm):
        pending = await start_gossip(comm, np.array(100.0 * comm.rank), 0)
        return float(await gossip(comm, np.array(2.0 * comm.rank), 0, group=[0, 1])), float(await pending.wait(comm))

    assert simulation("path", 2).run(program) == {0: (1, 50), 1: (1, 50)}


async def twice_with_one_tag(comm):
    for _ in range(2):
        await start_all_reduce(comm, np.ones(2))


async def waiting_twice(comm):
    pending = await start_all_reduce(comm, np.ones(2))
    for _ in range(2):
        await pending.wait(comm)


async def waiting_alone(comm):
    if comm.rank:
        await (await start_all_reduce(comm, np.ones(2), tag="mine")).wait(comm)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (twice_with_one_tag, "is under way; wait for it first"),
        (waiting_twice, "wait for each once"),
        (waiting_alone, "node 1 waits for tag \"all-reduce 'mine'\" from node 0"),
        (lambda comm: all_reduce(comm, np.ones(2), group=[0]), "node 1 is not in the group"),
        (lambda comm: all_reduce(comm, np.ones(2), group=[0, 1, 2]), "ranks from 0 to 1, not 2"),
        (lambda comm: all_reduce(comm, np.ones(1 + comm.rank)), "needs values of one kind"),
        (lambda comm: comm.compute(tuple, work=0, seconds=-1), "cannot take -1 s"),
        (lambda comm: comm.compute(tuple, work=0, steps=float("nan")), "cannot take nan steps"),
    ],
)
def test_a_misuse_is_named(program, message):
    with pytest.raises((ValueError, DeadlockError), match=message):
        simulation().run(program)


@pytest.mark.parametrize(("compute", "seconds"), [({"step_time": "2 s"}, 2 + 0.5 + 7), ({"speed": "1 FLOP/s"}, 12 + 7)])
def test_each_computation_can_have_its_own_price(compute, seconds):
    async def program(comm):
        await comm.compute(tuple, work=3)
        await comm.compute(tuple, work=4, steps=0.25)
        await comm.compute(tuple, work=5, steps=0)
        await comm.compute(tuple, work=6, seconds=7)

    (backend := simulation(nodes=1, compute=compute | {"slowdown": {"0": 3.0}})).run(program)
    assert backend.env.now == pytest.approx(3 * seconds)


@pytest.mark.parametrize(("in_order", "arrivals"), [(False, [2.5, 3.5, 3.5]), (True, [1, 3, 3.5])])
def test_messages_of_one_pair_share_its_rate_or_take_turns(in_order, arrivals):
    async def program(comm):
        for size in (1000, 2000, 500) * (comm.rank == 0):
            comm.send(np.zeros(size, np.uint8), 1)
        return [(await comm.recv(0), backend.env.now)[1] for _ in range(3 * comm.rank)]

    backend = simulation(latency="0 ms", bandwidth="1 kB/s", in_order=in_order)
    assert backend.run(program)[1] == pytest.approx(arrivals)


def test_in_order_an_all_reduce_keeps_its_slowest_link_busy():
    backend = simulation("ring", 8, latency="0 ms", bandwidth="9 kB/s", node_uplink={"3": "1 kB/s"}, in_order=True)
    backend.run(lambda comm: all_reduce(comm, np.zeros(8000, np.uint8)))
    assert backend.env.now == pytest.approx(14)
