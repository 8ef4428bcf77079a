"""What only the simulator promises: modelled time, and an account of a deadlock."""

import asyncio
import tracemalloc

import numpy as np
import pytest
import torch

from netsim import DeadlockError, all_reduce, gossip
from netsim.backends.simulated import Simulation
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from netsim.views import View
from tests.support import mixing_of, simulation

MEGABYTE = np.zeros(10**6, np.uint8)
LINK = {"latency": "5 ms", "bandwidth": "8 Mbit/s"}


def arrival_times(world, source, targets):
    async def program(comm):
        if comm.rank == source:
            comm.send(MEGABYTE, targets)
        elif comm.rank in targets:
            await comm.recv(source)
        return world.env.now

    times = world.run(program)
    return [times[target] for target in targets]


def test_a_message_takes_its_latency_and_then_its_size_over_the_bandwidth():
    assert arrival_times(simulation("path", 2, **LINK), 0, [1]) == pytest.approx([1.005])


def test_a_hubs_uplink_is_shared_by_its_leaves():
    world = simulation("star", 5, uplink="8 Mbit/s", **LINK)
    assert arrival_times(world, 0, [1, 2, 3, 4]) == pytest.approx([4.005] * 4)


def test_without_an_uplink_each_link_has_its_own_bandwidth():
    assert arrival_times(simulation("star", 5, **LINK), 0, [1, 2, 3, 4]) == pytest.approx([1.005] * 4)


def test_a_downlink_limits_the_receiver():
    assert arrival_times(simulation("path", 2, downlink="4 Mbit/s", **LINK), 0, [1]) == pytest.approx([2.005])


def test_a_message_between_distant_nodes_is_routed():
    assert arrival_times(simulation("ring", 8, **LINK), 0, [3]) == pytest.approx([1.015])


def test_a_switch_gives_each_node_one_link():
    assert arrival_times(simulation("ring", 8, fabric="switch", **LINK), 0, [1, 4]) == pytest.approx([2.005] * 2)


def test_a_small_message_waits_for_a_large_one_only_under_the_same_tag():
    world = simulation("path", 2, **LINK)

    async def program(comm):
        if comm.rank == 0:
            comm.send(MEGABYTE, 1, "slow")
            comm.send(np.zeros(0), 1, "slow")
            comm.send(np.zeros(0), 1, "quick")
            return None
        return [((await comm.recv(0, tag)).size, world.env.now) for tag in ("quick", "slow", "slow")]

    assert world.run(program)[1] == [(0, 0.005), (10**6, pytest.approx(1.005)), (0, pytest.approx(1.005))]


def test_ring_all_reduce_takes_its_textbook_time():
    world = simulation("ring", 5, **LINK)

    async def program(comm):
        await all_reduce(comm, MEGABYTE)
        return world.env.now

    assert list(world.run(program).values()) == pytest.approx([2 * 4 * (0.005 + 0.2)] * 5)


@pytest.mark.parametrize(("compute", "seconds"), [({"step_time": "2 ms"}, 0.004), ({"speed": "1 GFLOP/s"}, 5.0)])
def test_computing_takes_a_fixed_time_or_its_work_over_the_speed(compute, seconds):
    world = simulation(nodes=1, compute=compute)

    async def program(comm):
        await comm.compute(lambda: None, work=2e9)
        await comm.compute(lambda: 3e9, work=lambda counted: counted)
        return world.env.now

    assert world.run(program) == {0: pytest.approx(seconds)}


def test_recv_any_takes_messages_as_they_arrive_and_poll_never_early():
    async def program(comm):
        if comm.rank:
            comm.send(MEGABYTE[: 10**6 // comm.rank], 0)
            return None
        return [comm.poll()] + [(await comm.recv_any())[0] for _ in range(3)]

    assert simulation("star", 4, **LINK).run(program)[0] == [None, 3, 2, 1]


def test_a_deadlock_names_who_waits_for_whom():
    async def program(comm):
        if comm.rank < 2:
            await comm.recv(comm.rank + 1, "never")

    with pytest.raises(DeadlockError) as error:
        simulation("ring", 3).run(program)
    assert "node 0 waits for tag 'never' from node 1;" in str(error.value)
    assert "node 1 waits for tag 'never' from node 2, which has finished" in str(error.value)


def test_a_nodes_exception_comes_back_as_it_was_raised():
    class OddError(Exception):
        def __init__(self, *, code):
            self.code = code

    async def program(comm):
        await gossip(comm, np.zeros(1), 0)
        if comm.rank == 2:
            raise OddError(code=7)

    with pytest.raises(OddError) as error:
        simulation("ring", 3).run(program)
    assert (error.value.code, error.value.__notes__) == (7, ["on node 2"])


def test_a_send_to_many_holds_one_copy():
    async def program(comm):
        await gossip(comm, np.zeros(250_000, np.float32), 0)

    world = simulation("complete", 16)
    tracemalloc.start()
    world.run(program)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # A copy for each receiver would be 240 MB.
    assert peak < 16 * 6e6


def test_the_account_splits_time_and_finds_the_fullest_link():
    world = simulation("star", 3, compute={"step_time": "1 s"}, uplink="8 Mbit/s", **LINK)

    async def program(comm):
        await comm.compute(lambda: None, work=0)
        await gossip(comm, np.zeros(125_000), 0)

    world.run(program)
    (hub, leaf, _), link, *_ = world.account()
    # The hub's two messages share its uplink for 2 s, while a leaf's one takes 1 s.
    assert hub.seconds == pytest.approx({"computing": 1, "sending": 2, "waiting": 0.005})
    assert leaf.seconds == pytest.approx({"computing": 1, "sending": 1, "waiting": 1.005})
    assert link == ("node 0's uplink", 2_000_000, pytest.approx(2 / 3.005))


PAYLOADS = {
    "array": lambda values: values,
    "transposed": lambda values: values.T,
    "tuple": tuple,
    "tensor": torch.from_numpy,
}


@pytest.mark.parametrize("payload", PAYLOADS)
@pytest.mark.parametrize("kind", ["torus", "star", "erdos-renyi", "one-peer-exponential", "random-matching"])
def test_gossip_as_one_operation_equals_that_on_send_and_recv(kind, payload):
    def outcome(seen_through):
        async def program(comm):
            stream, seen = np.random.default_rng(comm.rank), []
            # Smaller each round, so that a fast node's later message overtakes its earlier one.
            for round, length in enumerate([70_000, 300, 2, 2]):
                await comm.compute(tuple, work=0)
                value = PAYLOADS[payload](stream.random((2, length), np.float32))
                mixed = await gossip(seen_through(comm), value, round)
                assert type(mixed) is type(value)
                seen.append(np.stack(list(mixed)).tobytes())
                mixed[0][0] = value[0][0] = -1
            return seen, comm.bytes_sent_to

        mixing = mixing_of(kind, 9)
        uneven = NetworkModel(uplink="1 MB/s", uplink_spread=0.9, latency_spread=0.5, loss=0.1)
        processors = ComputeModel(step_time="10 ms", jitter=0.5).processors(9, 0)
        world = Simulation(mixing, uneven.graph(mixing, 0), processors)
        results = world.run(program)
        return results, [seconds for timeline in world.account().timelines for seconds in timeline.seconds.values()]

    (results, times), (plain_results, plain_times) = outcome(lambda comm: comm), outcome(View)
    assert results == plain_results
    assert times == pytest.approx(plain_times, rel=1e-12, abs=1e-12)


def test_a_deadlock_in_gossip_names_the_missing_neighbour():
    async def program(comm):
        if comm.rank != 2:
            await gossip(comm, np.zeros(1), 0)

    with pytest.raises(DeadlockError, match="node 1 waits for tag 'gossip' from node 2, which has finished"):
        simulation("path", 3).run(program)


def test_a_node_cannot_await_asyncio():
    with pytest.raises(TypeError, match="only its Communicator"):
        simulation().run(lambda comm: asyncio.sleep(0))
