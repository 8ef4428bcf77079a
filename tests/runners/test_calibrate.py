"""The fit against simulated hardware whose figures are known, and the command on real ranks."""

import json
import tomllib

import numpy as np
import pytest

from netsim.hardware.network_model import NetworkModel
from netsim.units import BANDWIDTH, TIME
from runners import calibrate, compare
from runners.calibration.fitting import fit_network, fit_nodes
from tests.support import mpirun, python, sets, simulation, summary_of


class SimulatedClock:
    def __init__(self, node):
        self.now, self.sleep = lambda: node.process.env.now, node.process.sleep


class SimulatedProber:
    def __init__(self, size, **network):
        self.size, self._network = size, {"fabric": "switch", "latency": "2 ms", "bandwidth": "100 Mbit/s"} | network
        self.sample, self.is_far, self.seconds = list(range(min(size, 16))), "protocol" in network, 0

    def run(self, probe, *args):
        backend = simulation("complete", self.size, **self._network)
        answer = backend.run(lambda comm: probe(comm, SimulatedClock(comm), *args))[0]
        self.seconds += backend.env.now
        return answer

    def time_rounds(self, pairs, size, budget_s, rounds=1, messages=1):
        backend = simulation("complete", self.size, {"send_overhead": "50 us"}, **self._network)

        async def exchange(comm):
            for source, target in pairs * messages:
                if source == comm.rank:
                    comm.send_blank([target], 0, size)
            for source, target in pairs * messages:
                if target == comm.rank:
                    await comm.recv(source)

        backend.run(exchange)
        return backend.env.now

    def time_summing(self, budget_s):
        return 1e-9


@pytest.mark.parametrize(
    ("size", "network"),
    [
        (2, {}),
        (4, {}),
        (20, {}),
        (4, {"bandwidth": "50 Mbit/s", "uplink": "20 Mbit/s"}),
        (4, {"bandwidth": "50 Mbit/s", "downlink": "20 Mbit/s"}),
        (5, {"fabric": "topology", "bandwidth": "10 Mbit/s", "uplink": "25 Mbit/s", "downlink": "30 Mbit/s"}),
        (5, {"node_uplink": {"0": "10 Mbit/s"}, "node_downlink": {"3": "40 Mbit/s"}}),
    ],
)
def test_the_fit_recovers_a_simulated_network(size, network):
    def numbers(table):
        return {
            key: numbers(value) if isinstance(value, dict) else BANDWIDTH.parse(value) for key, value in table.items()
        }

    fitted, costs, _ = fit_network(SimulatedProber(size, **network), budget_s=0)
    assert TIME.parse(fitted.pop("latency")) == pytest.approx(0.002, rel=0.01)
    assert TIME.parse(costs["send_overhead"]) == pytest.approx(50e-6, rel=0.01)
    expected = {"fabric": "switch", "bandwidth": "100 Mbit/s"} | network
    assert (fitted.pop("fabric"), fitted.keys()) == (expected.pop("fabric"), expected.keys())
    for key, value in numbers(expected).items():
        assert numbers(fitted)[key] == pytest.approx(value, rel=0.01)


def fit_far(size, **network):
    prober = SimulatedProber(size, protocol="tcp", **network)
    return NetworkModel(**fit_network(prober, budget_s=0).network), prober.seconds


def test_the_fit_tells_far_from_thin_in_under_two_minutes():
    delays, rates = [40, 2, 5, 40], [50, 10, 30, 20]
    table = [[f"{(one + other) * (i != j)} ms" for j, other in enumerate(delays)] for i, one in enumerate(delays)]
    limits = {str(rank): f"{rate} Mbit/s" for rank, rate in enumerate(rates)}
    fitted, seconds = fit_far(4, pair_latency=table, node_bandwidth=limits, queue="60 ms")
    assert seconds + calibrate.COMPUTE_S < 110
    np.testing.assert_allclose(fitted.pair_latency, NetworkModel(pair_latency=table).pair_latency, atol=3e-4)
    for found in fitted.node_uplink, fitted.node_downlink:
        assert [rate * 8e-6 for rate in found.values()] == pytest.approx(rates, rel=0.02)
    assert fitted.queue == pytest.approx(0.06, rel=0.2)
    usual = NetworkModel(protocol="tcp")
    for key in "protocol", "initial_window", "max_window", "slow_start_after_idle", "eager_limit":
        assert getattr(fitted, key) == getattr(usual, key)


@pytest.mark.parametrize(
    ("size", "network"),
    [
        (2, {"slow_start_after_idle": False, "eager_limit": "65 kB"}),
        (4, {"latency_jitter": "1 ms", "bandwidth": "10 Mbit/s"}),
        (4, {"initial_window": "29 kB", "max_window": "150 kB"}),
        (9, {"latency": "5 ms", "uplink": "5 Mbit/s", "bandwidth": "10 Mbit/s"}),
    ],
)
def test_the_fit_recovers_the_protocols_settings_and_writes_even_links_once(size, network):
    network = {"latency": "40 ms", "bandwidth": "30 Mbit/s"} | network
    fitted, true = fit_far(size, **network)[0], NetworkModel(**network)
    assert fitted.pair_latency is fitted.node_uplink is fitted.node_downlink is None
    for key in network:
        assert getattr(fitted, key) == pytest.approx(
            getattr(true, key), rel=0.25 if key in ("initial_window", "latency_jitter") else 0.06
        )


def test_slow_nodes_are_named_and_idle_ones_ignored():
    seconds, steps = np.ones(4), np.array([100, 0, 25, 100])
    assert fit_nodes(seconds, steps, alike=False) == (0.01, {"2": 4})
    assert fit_nodes(seconds, steps, alike=True) == (3 / 225, {})
    assert fit_nodes(seconds, 0 * steps, alike=False) == (0, {})


# A step of consensus is made to take 20 ms, and the calibration less time than usual.
CALIBRATE_AND_RUN = """
import json, sys, time
from algorithms.consensus import Consensus
from runners import calibrate, real
calibrate.NETWORK_S, calibrate.COMPUTE_S = 0.2, 0.4
step = Consensus.step
Consensus.step = lambda *args: time.sleep(0.02) or step(*args)
commands = {"calibrate": calibrate.main, "real": real.main}
statuses = [commands[name](words) for name, *words in json.loads(sys.argv[1])]
sys.exit(statuses != json.loads(sys.argv[2]))
"""


def test_calibrate_run_simulate_and_compare(tmp_path, simulate, capsys):
    text = 'profile = "out/profile.toml"\nsteps = 5\n[algorithm]\nname = "consensus"\n[topology]\nnodes = 2'
    (tmp_path / "mine.toml").write_text(text)
    start = ["calibrate", "mine.toml", "-o"]
    commands = [
        [*start, "out/profile.toml"],
        [*start, "out/profile.toml"],
        [*start, "out"],
        [*start, "mine.toml", "--overwrite"],
        ["real", "mine.toml", "--out", "real"],
    ]
    job = mpirun(2, "-c", CALIBRATE_AND_RUN, json.dumps(commands), "[0, 2, 2, 2, 0]", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert [job.stderr.count(words) for words in ("add --overwrite", "is a folder", "the scenario itself")] == [1] * 3
    profile = tomllib.loads((tmp_path / "out/profile.toml").read_text())
    assert TIME.parse(profile["compute"]["step_time"]) >= 0.02
    assert profile["network"].keys() == {"fabric", "latency", "bandwidth"}
    assert (profile["measured_on"]["ranks"], profile["measured_with"]["algorithm"]["name"]) == (2, "consensus")
    assert compare.main([str(simulate(tmp_path / "mine.toml")), str(tmp_path / "real")]) == 0
    assert "warning" not in capsys.readouterr().err


def test_one_rank_measures_only_the_compute_time(tmp_path):
    commands = [["calibrate", "consensus", *sets("topology.nodes=64"), "-o", "profile.toml"]]
    job = python("-c", CALIBRATE_AND_RUN, json.dumps(commands), "[0]", cwd=tmp_path)
    assert (job.returncode, "one rank has no network to measure" in job.stderr) == (0, True), job.stderr
    assert "network" not in tomllib.loads((tmp_path / "profile.toml").read_text())


def test_a_profile_charges_for_the_coding_of_compressed_gossip(tmp_path, simulate):
    """Each encoding and decoding is made to take 10 ms, beside the step's 20. A round of the pair has three."""
    slow = """
import time
from algorithms.compression.coding import CodingView
for name in "encode", "decode":
    setattr(CodingView, name, lambda *args, work=getattr(CodingView, name): time.sleep(0.01) or work(*args))
"""
    settings = "compression.kind=half", "topology.nodes=2", "steps=10"
    commands = [["calibrate", "consensus", *sets(*settings), "-o", "profile.toml"]]
    job = python("-c", slow + CALIBRATE_AND_RUN, json.dumps(commands), "[0]", cwd=tmp_path)
    assert (job.returncode, "compression.speed" in job.stdout) == (0, True), job.stderr
    profile, fast = f"profile={tmp_path / 'profile.toml'}", "compression.speed=1 TB/s"
    measured, free = (summary_of(simulate("consensus", *settings, profile, *more)) for more in ([], [fast]))
    assert measured["time_s"] - free["time_s"] > 10 * 0.02
    assert not measured["warnings"] + free["warnings"]
    other = summary_of(simulate("consensus", *settings, profile, "compression.kind=top-k"))
    assert (other["time_s"], len(other["warnings"])) == (pytest.approx(free["time_s"], rel=0.01), 1)
