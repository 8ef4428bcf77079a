"""Simulated gossip beside SimGrid, and how its cost grows with nodes and steps.

Ours is the `consensus` algorithm in the whole training loop, with real vectors and the tape that a checkpoint needs.
SimGrid's messages carry no values. Both sides must end at the same simulated time.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simpy
from measuring import measure, show_ratio, skip

from netsim.backends.simulated.player import Player
from runners.scenario.files import BUNDLED
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.storage.results import RunFolder
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment, Hardware
from runners.training.loop import train
from runners.training.recorder import Recorder
from runners.training.reporter import Reporter
from runners.training.runtimes import Simulator
from runners.training.stacked_loop import train_stacked

VALUES, TURNS = 250, 3
ALIKE = [
    'network={latency="1 ms", bandwidth="10 Mbit/s", uplink="10 Mbit/s"}',
    'compute={step_time="2 ms"}',
    f"algorithm.size={VALUES}",
    "eval_every=1_000_000",
]
VARIED = [*ALIKE, "network.uplink_spread=0.5", "compute.spread=0.5"]
PEER = Path(__file__).with_name("simgrid_gossip.py")
# Debian's python3-simgrid is there for the system's Python alone.
PYTHONS = sys.executable, "/usr/bin/python3"


class Timed(NamedTuple):
    time_s: float
    """Simulated."""
    cpu_s: float


class Case:
    def __init__(self, kind: str, nodes: int, steps: int, settings: list[str]) -> None:
        overrides = [*settings, f"topology.kind={kind}", f"topology.nodes={nodes}", f"steps={steps}"]
        self._experiment = Experiment(load_scenario(BUNDLED / "consensus.toml", overrides), DeviceRequest("cpu"))
        self.messages = round(self._experiment.mixing.messages_per_round * steps)

    def in_gossiplab(self) -> Timed:
        with tempfile.TemporaryDirectory() as folder:
            simulator, run = Simulator(DeviceRequest("cpu")), RunFolder(Path(folder))
            simulator.prepare(self._experiment)
            recorder = Recorder(self._experiment, simulator, run, Fingerprints(), None, Reporter())
            started = time.process_time()
            if self._experiment.scenario.batch_nodes:
                train_stacked(self._experiment, simulator, recorder, None, 0)
            else:
                train(self._experiment, simulator.start(self._experiment, 0), recorder, None)
            self._tapes = list(map(bytes, simulator.tapes()))
            return Timed(run.read_table("metrics.csv")["time_s"][-1], time.process_time() - started)

    def by_replay(self) -> Timed:
        self.in_gossiplab()
        started = time.process_time()
        end = Player(*self._hardware()[1:]).replay(self._tapes)[-1]
        return Timed(end.time_s, time.process_time() - started)

    def in_simgrid(self, python: str) -> Timed:
        scenario, (mixing, network, processors) = self._experiment.scenario, self._hardware()
        case = {
            "neighbours": [mixing.neighbours(rank, 0).targets for rank in range(mixing.size)],
            "uplinks": [network.nodes[rank]["uplink"] for rank in range(mixing.size)],
            "step_times": [processor.step_time for processor in processors],
            "latency": scenario.network.latency,
            "bandwidth": scenario.network.bandwidth,
            "bytes": self._experiment.task.model_bytes,
            "steps": scenario.steps,
        }
        job = subprocess.run([python, PEER], input=json.dumps(case), capture_output=True, text=True, check=True)
        return Timed(**json.loads(job.stdout))

    def _hardware(self) -> Hardware:
        return Hardware.of(self._experiment.scenario, self._experiment.mixing)


def rate(timed: Callable[[Case], Timed], kind: str, nodes: int, steps: int, settings: list[str]) -> float:
    """Messages a CPU second. A run of two steps is taken off, and with it all that happens only once."""
    short, long = (Case(kind, nodes, count, settings) for count in (2, 2 + steps))
    return (long.messages - short.messages) / (timed(long).cpu_s - timed(short).cpu_s)


def in_turns(first: Callable[[], float], second: Callable[[], float]) -> list[float]:
    """The medians of their ratio and of each. A virtual machine's speed can halve from one minute to the next."""
    turns = [(first(), second()) for _ in range(TURNS)]
    return [statistics.median(a / b for a, b in turns), *map(statistics.median, zip(*turns, strict=True))]


def beside_simgrid() -> None:
    probes = ([python, "-c", "import simgrid"] for python in PYTHONS if Path(python).exists())
    python = next((probe[0] for probe in probes if not subprocess.run(probe, capture_output=True).returncode), None)
    if python is None:
        skip("SimGrid", "apt install python3-simgrid")
        return

    def checked_peer(case: Case) -> Timed:
        ours, theirs = case.in_gossiplab(), case.in_simgrid(python)
        if not math.isclose(ours.time_s, theirs.time_s, rel_tol=1e-9):
            sys.exit(f"a run takes {ours.time_s} s here and {theirs.time_s} s in SimGrid")
        return theirs

    for name, settings, alone, stacked in ("alike", ALIKE, 15, 50), ("varied by 50%", VARIED, 5, 30):
        batched = [*settings, "batch_nodes=true", "algorithm.size=10"]
        for way, timed, own, longer, target in (
            ("node by node", Case.in_gossiplab, settings, 5, alone),
            ("batched", Case.in_gossiplab, batched, 50, stacked),
            ("replayed", Case.by_replay, batched, 50, 100),
        ):
            for kind, steps in ("ring", 8), ("torus", 4):
                ratio, ours, peer = in_turns(
                    partial(rate, timed, kind, 1024, longer * steps, own),
                    partial(rate, checked_peer, kind, 1024, steps, own),
                )
                detail = f"{ours:,.0f} against {peer:,.0f} messages a CPU second"
                show_ratio(f"{kind} of 1,024, {name}, {way}, over SimGrid", ratio, detail, at_least=target)
    print(f"SimPy's events and NumPy's sums alone, on that ring: {without_a_network(1024, 100):,.0f} a CPU second")


def without_a_network(nodes: int, steps: int) -> float:
    """The floor for any simulator with a SimPy process a node: two events a step, a snapshot and a weighted sum."""
    env = simpy.Environment()
    sent = [np.ones(VALUES, np.float32) for _ in range(nodes)]

    def node(rank: int) -> Iterator[simpy.Event]:
        x = sent[rank]
        for _ in range(steps):
            yield env.timeout(2)
            sent[rank] = x.copy()
            yield env.timeout(1)
            x = sent[rank - 1] * (1 / 3) + x * (1 / 3) + sent[(rank + 1) % nodes] * (1 / 3)

    for rank in range(nodes):
        env.process(node(rank))
    started = time.process_time()
    env.run()
    return 2 * nodes * steps / (time.process_time() - started)


def growth() -> None:
    for name, settings in ("alike", ALIKE), ("varied by 50%", VARIED):
        sides = (partial(rate, Case.in_gossiplab, "ring", nodes, 50_000 // nodes, settings) for nodes in (64, 4096))
        ratio, small, large = in_turns(*sides)
        detail = f"{1e6 / large:.1f} against {1e6 / small:.1f} us"
        show_ratio(f"a message's cost at 4,096 nodes over 64, {name}", ratio, detail, at_most=2)
    with tempfile.TemporaryDirectory() as folder:
        short, long = (
            measure("sim", "consensus", Path(folder), *VARIED, "eval_every=", "topology.nodes=64", f"steps={steps}")
            for steps in (1_000, 10_000)
        )
    detail = f"{long.peak_gb * 1e3:.0f} against {short.peak_gb * 1e3:.0f} MB"
    show_ratio("peak memory at 10,000 steps over 1,000", long.peak_gb / short.peak_gb, detail, at_most=1.05)


if __name__ == "__main__":
    beside_simgrid()
    growth()
