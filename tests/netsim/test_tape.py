import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsim import InputError, all_reduce, gossip
from netsim.backends.simulated import Simulation
from netsim.backends.tape import HEADER, RecordingSimulation, replay
from netsim.hardware import NetworkModel, Processor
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
            await gossip(comm, np.zeros(100 * step))
            await all_reduce(comm, np.zeros(500))
            world.observe(comm, (), lambda observation: seen.append(observation._replace(shown=[])) or True)

    world.run(program)
    return seen


def recorded():
    tape = io.BytesIO()
    run_in(RecordingSimulation(*uneven_hardware(0), tape))
    return tape.getvalue()


@settings(max_examples=20)
@given(st.integers(1, 1000))
def test_a_replay_on_other_hardware_takes_exactly_the_time_of_a_full_run(seed):
    replayed = replay(io.BytesIO(recorded()), Simulation(*uneven_hardware(seed)))
    assert len(replayed) == 4
    assert replayed == run_in(Simulation(*uneven_hardware(seed)))


@pytest.mark.parametrize("use", [lambda comm: comm.poll(), lambda comm: comm.recv_any()], ids=["poll", "recv_any"])
def test_a_run_that_depends_on_timing_is_marked(use):
    async def program(comm):
        comm.send(np.zeros(1), (comm.rank + 1) % NODES)
        if (waiting := use(comm)) is not None:
            await waiting

    world = RecordingSimulation(*uneven_hardware(0), io.BytesIO())
    world.run(program)
    assert not world.replayable


@pytest.mark.parametrize(
    "damage",
    [lambda tape: tape[:-21], lambda tape: tape[:-5], lambda tape: b"x" + tape, lambda tape: HEADER + b"\xff" * 21],
)
def test_a_damaged_tape_is_refused(damage):
    with pytest.raises(InputError, match="the tape is"):
        replay(io.BytesIO(damage(recorded())), Simulation(*uneven_hardware(0)))
