"""What messages cost the processors, against closed forms."""

import numpy as np
import pytest

from netsim import all_reduce, gossip
from netsim.backends.simulated import Simulation
from netsim.backends.simulated.player import Player
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from tests.support import mixing_of, simulation

MEGABYTE = np.zeros(10**6, np.uint8)
LINKS = {"latency": "5 ms", "bandwidth": "8 Mbit/s"}


def finish_times(backend, program):
    async def timed(comm):
        await program(comm)
        return backend.env.now

    return [time for _, time in sorted(backend.run(timed).items())]


def test_messages_leave_one_after_another_and_their_sender_computes_afterwards():
    async def program(comm):
        if comm.rank == 1:
            comm.send(MEGABYTE, [0, 2, 3])
            await comm.compute(tuple, work=0)
        else:
            await comm.recv(1)

    backend = simulation("complete", 4, {"step_time": "1 ms", "send_overhead": "10 ms"}, **LINKS)
    assert finish_times(backend, program) == pytest.approx([1.035, 0.031, 1.015, 1.025])
    assert backend.account().timelines[1].seconds["computing"] == pytest.approx(0.001)


def test_a_receiver_pays_for_each_byte_and_a_slow_node_pays_more():
    async def program(comm):
        await gossip(comm, MEGABYTE.view(np.float32), 0)

    backend = simulation("ring", 4, {"receive_speed": "10 MB/s", "slowdown": {"2": 3}}, **LINKS)
    assert finish_times(backend, program) == pytest.approx([1.205, 1.205, 1.605, 1.205])


def test_a_tape_replays_to_the_same_time_with_these_costs():
    async def program(comm):
        for step in range(3):
            await comm.compute(tuple, work=1e7)
            await all_reduce(comm, await gossip(comm, np.zeros(1000 * step), 0))

    def hardware(**compute):
        mixing = mixing_of("star", 5)
        return mixing, NetworkModel(**LINKS).graph(mixing, 0), ComputeModel(spread=0.5, **compute).processors(5, 0)

    costs = {"send_overhead": "3 ms", "receive_speed": "1 MB/s"}
    taped = Simulation(*hardware(), taping="any")
    full, replayed = Simulation(*hardware(**costs)), Player(*hardware(**costs)[1:])
    taped.run(program)
    full.run(program)
    replayed.replay([bytes(node.tape) for node in taped.nodes])
    assert replayed.time_s == full.env.now > taped.env.now
