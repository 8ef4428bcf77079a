"""The compiled player against SimPy, to the last bit, on random programs and random hardware."""

import numpy as np
import pytest

from netsim import DeadlockError, all_reduce, broadcast, gather, gossip, start_all_reduce, start_gossip
from netsim.backends.simulated import Simulation
from netsim.backends.simulated.player import Player
from netsim.backends.tape import RECV, Tape
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from tests.support import mixing_of

GRAPHS = "ring", "star", "complete", "one-peer-exponential", "random-matching"
SPANS = 40


def hardware(seed):
    """Each key is present by chance, so that some runs are full of ties."""
    stream = np.random.default_rng([seed, 1])

    def some(**keys):
        return {key: value for key, value in keys.items() if stream.random() < 0.4}

    mixing = mixing_of(GRAPHS[seed % len(GRAPHS)], 2 + seed % 7)
    links = some(latency="0 ms", latency_spread=0.9, bandwidth_spread=0.5, uplink="20 Mbit/s", loss=0.2, rack_size=3)
    links |= {"in_order": seed % 4 == 1}
    links |= {"fabric": str(stream.choice(["topology", "switch", "racks"])), "bandwidth": "50 Mbit/s"}
    if seed % 3 == 0:
        links |= {"protocol": "tcp"} | some(latency_jitter="1 ms", eager_limit="8 kB", queue="5 ms")
    nodes = some(step_time="3 ms", spread=0.5, jitter=0.3, straggling=0.1)
    nodes |= some(send_overhead="0.1 ms", receive_speed="1 Gbit/s") if seed % 2 else {}
    processors = ComputeModel(**nodes).processors(mixing.size, seed, **some(overlap=0.6))
    return mixing, NetworkModel(**links).graph(mixing, seed), processors


def run_in(world, seed):
    seen = []

    async def program(comm):
        stream, pending, late = np.random.default_rng(seed), [], 0
        for t in range(70 if seed % 10 == 1 else 12):
            value, choice = np.zeros(stream.choice([0, 3, 500, 9000])), stream.integers(8)
            group = np.flatnonzero(stream.random(comm.size) < 0.7).tolist()
            price = [{}, {}, {"steps": 0.3}, {"steps": 0}, {"seconds": 1e-3}][stream.integers(5)]
            await comm.compute(tuple, work=1e7 * (1 + comm.rank % 2), **price)
            if choice < 2:
                await gossip(comm, value, t)
            elif choice == 2 and comm.rank in group:
                await all_reduce(comm, (value, np.array(1)), group=group)
            elif choice == 3 and comm.rank in group:
                pending.append(await start_all_reduce(comm, value, group=group, tag=t))
            elif choice == 4:
                pending.append(await start_gossip(comm, value, t))
            elif choice == 5:
                await gather(comm, await broadcast(comm, value), root=1)
            elif choice == 6:
                # The second overtakes the first.
                for each in np.zeros(5000), value:
                    comm.send(each, (comm.rank + 1) % comm.size)
                late += 2
            if pending and (t + comm.rank) % 3 == 0:
                await pending.pop(0).wait(comm)
            if late and t % 2:
                await comm.recv((comm.rank - 1) % comm.size)
                late -= 1
            world.observe(comm, (), lambda observation: seen.append(observation._replace(records=[])) or True)

    world.run(program)
    return seen


@pytest.mark.parametrize("seed", range(60))
def test_a_replay_on_other_hardware_has_the_times_of_a_full_run(seed):
    mixing, *_ = hardware(seed)
    taped = Simulation(mixing, NetworkModel().graph(mixing, 0), ComputeModel().processors(mixing.size, 0), taping="any")
    run_in(taped, seed)
    full, player = Simulation(*hardware(seed), SPANS), Player(*hardware(seed)[1:], SPANS)
    assert player.replay([bytes(node.tape) for node in taped.nodes]) == run_in(full, seed)
    found, expected = player.account(), full.account()
    assert [(each.seconds, each.spans) for each in found.timelines] == [
        (each.seconds, each.spans) for each in expected.timelines
    ]
    assert (found.busiest_link, found.bytes_resent) == (expected.busiest_link, expected.bytes_resent)
    assert found.transit_s == pytest.approx(expected.transit_s)


def test_tapes_that_do_not_fit_each_other_end_in_an_error():
    (waiting := Tape()).record((RECV, 1, 0))
    with pytest.raises(DeadlockError):
        Player(*hardware(0)[1:]).replay([bytes(waiting), bytes(Tape())])
