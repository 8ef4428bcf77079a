"""The packet model against closed forms. tests/benchmarks/test_namespaces.py sets it beside Linux's own TCP."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsim import all_reduce, gossip
from netsim.backends.simulated import Simulation
from netsim.backends.simulated.player import Player
from netsim.errors import InputError
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from tests.support import mixing_of, simulation

SEGMENT, ONE_WAY, RTT = 1448, 0.05, 0.1
# So wide that only round trips count.
WIDE = {"protocol": "tcp", "latency": "50 ms", "bandwidth": "1 Tbit/s"}


def transits(*messages, **network):
    """Node 0 sends each (silence before, bytes) once the last has been answered."""
    backend = simulation(**WIDE | network)

    async def program(comm):
        seconds = []
        for silence, size in messages:
            if comm.rank == 0:
                await comm.process.sleep(silence)
                started = backend.env.now
                comm.send_blank([1], 0, size)
                seconds.append(float(await comm.recv(1)) - started)
            else:
                await comm.recv(0)
                comm.send(np.array(backend.env.now), 0)
        return seconds

    return backend.run(program)[0]


def in_slow_start(size, window=10):
    """Each round trip doubles the window. The envelope takes a segment."""
    return ONE_WAY + RTT * (math.ceil(math.log2((math.ceil(size / SEGMENT) + 1) / window + 1)) - 1)


@pytest.mark.parametrize("size", [0, 9 * SEGMENT, 9 * SEGMENT + 1, 29 * SEGMENT, 29 * SEGMENT + 1, 10**5, 10**6])
@pytest.mark.parametrize("window", [10, 32])
def test_a_new_connection_doubles_its_window_each_round_trip(size, window):
    (seconds,) = transits((0, size), initial_window=f"{window * SEGMENT} B")
    assert seconds == pytest.approx(in_slow_start(size, window), abs=1e-4)


def test_the_window_stays_open_in_use_and_halves_for_each_timeout_of_silence():
    size = 69 * SEGMENT  # Three flights, after which the window is 80.
    for silence, window in (0, 80), (0.1, 80), (0.35, 40), (0.65, 20), (5, 10):
        assert transits((0, size), (silence, size))[1] == pytest.approx(in_slow_start(size, window), abs=1e-4)
    assert transits((0, size), (5, size), slow_start_after_idle=False)[1] == pytest.approx(ONE_WAY, abs=1e-4)


def test_small_messages_do_not_open_the_window():
    assert transits(*[(0, 100)] * 50, (0, 10**5))[-1] == pytest.approx(in_slow_start(10**5), abs=1e-4)


def test_a_long_link_carries_one_window_a_round_trip():
    window = 100 * SEGMENT
    _, seconds = transits((0, 10**6), (0, 50 * window - SEGMENT), max_window=f"{window} B")
    assert seconds == pytest.approx(ONE_WAY + 49 * RTT, abs=1e-3)


def test_a_message_above_the_eager_limit_waits_a_round_trip():
    assert transits((0, 4000), (0, 4001), eager_limit="4 kB") == pytest.approx([ONE_WAY, ONE_WAY + RTT], abs=1e-4)


def test_jitter_is_exponential():
    late = np.array(transits(*[(0, 0)] * 1000, latency_jitter="2 ms")) - ONE_WAY
    assert (late.mean(), late.std(), np.median(late)) == pytest.approx((0.002, 0.002, 0.002 * math.log(2)), rel=0.1)


@pytest.mark.parametrize("latency", ["0 ms", "1 ms"])
def test_a_short_link_costs_what_the_ideal_one_does(latency):
    link = {"fabric": "switch", "latency": latency, "bandwidth": "80 Mbit/s"}
    assert transits((0, 10**7), **link) == pytest.approx(transits((0, 10**7), **link, protocol="ideal"), rel=0.005)


def test_a_queue_of_one_round_trip_keeps_a_link_full_and_a_short_one_does_not():
    thin = {"fabric": "switch", "downlink": "8 Mbit/s", "bandwidth": "10 Mbit/s"}
    deep, short = (transits((0, 10**7), (0, 10**8), **thin, queue=queue)[1] for queue in ("100 ms", "20 ms"))
    assert deep == pytest.approx(100, rel=0.01)
    # A loss leaves 0.7 of a window that filled the link and the queue, which is 0.84 of what the link needs.
    assert 1.02 * deep < short < 100 / 0.84


@settings(max_examples=25)
@given(
    st.sampled_from(["ring", "star", "complete", "one-peer-exponential"]),
    st.sampled_from(["topology", "switch", "racks"]),
    st.lists(st.integers(0, 100_000), min_size=1, max_size=3),
    st.sampled_from(["0 ms", "3 ms", "100 ms"]),
    st.sampled_from([0, 0.2]),
    st.integers(0, 99),
)
def test_any_network_delivers_all_within_its_capacity_and_replays_exactly(kind, fabric, lengths, queue, loss, seed):
    async def program(comm):
        for round, length in enumerate(lengths):
            await comm.compute(tuple, work=1e9)
            x = await all_reduce(comm, await gossip(comm, np.full(length, comm.rank, np.float32), round))
        return x.sum()

    def build(protocol):
        links = {"latency": "20 ms", "bandwidth": "30 Mbit/s", "latency_spread": 0.9, "bandwidth_spread": 0.9}
        network = NetworkModel(
            fabric=fabric, rack_size=2, protocol=protocol, queue=queue, loss=loss, latency_jitter="1 ms", **links
        )
        mixing, processors = mixing_of(kind, 5), ComputeModel(spread=0.9).processors(5, seed)
        return mixing, network.graph(mixing, seed), processors

    ideal, full, replayed = (
        Simulation(*build("ideal"), taping="any"),
        Simulation(*build("tcp")),
        Player(*build("tcp")[1:]),
    )
    assert full.run(program) == ideal.run(program)
    replayed.replay([bytes(node.tape) for node in ideal.nodes])
    assert replayed.time_s == full.env.now
    account = full.account()
    assert account.busiest_link.utilisation <= 1
    for pair, seconds in account.transit_s.items():
        assert seconds >= full.transport.network.route(*pair).latency
    assert [sum(each.seconds.values()) for each in account.timelines] == pytest.approx([full.env.now] * 5)


@pytest.mark.parametrize("protocol", ["ideal", "tcp"])
def test_each_pair_and_direction_can_have_its_own_latency(protocol):
    table = [[f"{10 * source + target} ms" for target in range(3)] for source in range(3)]
    backend = simulation("complete", 3, **WIDE | {"fabric": "switch", "protocol": protocol, "pair_latency": table})
    backend.run(lambda comm: gossip(comm, np.ones(1), 0))
    expected = {(source, target): source / 100 + target / 1000 for source in range(3) for target in range(3)}
    assert backend.account().transit_s == pytest.approx({k: s for k, s in expected.items() if k[0] != k[1]}, abs=1e-6)


def test_bad_input_is_refused_and_idle_keys_are_named():
    with pytest.raises(InputError, match="pair_latency: row 1 has 1 times"):
        NetworkModel.checked("network", {"pair_latency": [["0 s", "1 s"], ["1 s"]]})
    with pytest.raises(InputError, match="is for 1 nodes, but there are 2"):
        simulation(pair_latency=[["0 s"]])
    with pytest.raises(InputError, match="up to 100 GB"):
        transits((0, 10**12))
    (note,) = NetworkModel(queue="1 ms").graph(mixing_of("ring", 2), 0).graph["notes"]
    assert note.startswith("network.queue does nothing unless")
