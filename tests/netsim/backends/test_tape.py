import numpy as np
import pytest

from netsim import InputError, all_reduce, gossip
from netsim.backends.simulated import Simulation
from netsim.backends.simulated.player import Player
from netsim.backends.tape import Tape, operations_on
from netsim.hardware.compute_model import Processor
from netsim.hardware.network_model import NetworkModel
from tests.support import mixing_of

NODES = 6


def uneven_hardware(seed):
    stream, mixing = np.random.default_rng(seed), mixing_of("torus", NODES)
    graph = NetworkModel().graph(mixing, seed=0)
    for edge in graph.edges:
        graph.edges[edge].update(latency=stream.uniform(0, 0.01), bandwidth=stream.uniform(1e4, 1e6))
    for node in graph:
        graph.nodes[node]["uplink"] = stream.uniform(1e4, 1e6)
    return mixing, graph, [Processor(None, stream.uniform(1e7, 1e9)) for _ in range(NODES)]


def run_in(world):
    seen = []

    async def program(comm):
        for step in range(4):
            await comm.compute(lambda step=step: 1e6 * (comm.rank + step), work=lambda counted: counted)
            await gossip(comm, np.zeros(100 * step), 0)
            await all_reduce(comm, np.zeros(500))
            world.observe(comm, (), lambda observation: seen.append(observation._replace(records=[])) or True)

    world.run(program)
    return seen


def recorded():
    run_in(world := Simulation(*uneven_hardware(0), taping="any"))
    return [bytes(node.tape) for node in world.nodes]


@pytest.mark.parametrize("use", [lambda comm: comm.poll(), lambda comm: comm.recv_any()], ids=["poll", "recv_any"])
def test_a_node_that_depends_on_timing_keeps_no_tape(use):
    async def program(comm):
        comm.send(np.zeros(1), (comm.rank + 1) % NODES)
        if (waiting := use(comm)) is not None:
            await waiting

    world = Simulation(*uneven_hardware(0), taping="any")
    world.run(program)
    assert [node.tape for node in world.nodes] == [None] * NODES


def test_a_long_tape_reads_back_whole_and_is_small():
    operations = [[step % 3, step % 5 if step > 700 else step, "gossip"] for step in range(10_000)]
    tape = Tape()
    for operation in operations:
        tape.record(tuple(operation))
    assert list(operations_on(bytes(tape))) == operations
    assert len(bytes(tape)) < len(tape) == 10_000


@pytest.mark.parametrize("damage", [lambda tape: tape[:-5], lambda tape: b"x" + tape, lambda tape: tape + b"\xff"])
def test_a_damaged_tape_is_refused(damage):
    with pytest.raises(InputError, match="a tape is damaged"):
        Player(*uneven_hardware(0)[1:]).replay(list(map(damage, recorded())))
