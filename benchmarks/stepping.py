"""Times the steps of a simulated run in this process: all that the runner does, less start-up and evaluation."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from netsim.backends import Observation
from netsim.backends.simulated import Simulation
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


class Stepped(NamedTuple):
    seconds: float
    """A node's step, in the median stretch of `eval_every` steps."""
    models: torch.Tensor
    """Each node's last x."""
    simulated_s: float


def prepare(*overrides: str, device: str = "cpu") -> Experiment:
    """The scenario ring_k8, with the default compute model and these changes."""
    scenario = load_scenario(Path(__file__).parents[1] / "scenarios/ring_k8.toml", ["compute={}", *overrides])
    return Experiment(scenario, DeviceRequest(device))


def simulation_of(experiment: Experiment) -> Simulation:
    return Simulation(*Hardware.of(experiment.scenario, experiment.mixing), taping="this")


def step_through(experiment: Experiment, clock: Callable[[], float] = time.process_time) -> Stepped:
    scenario, times, latest = experiment.scenario, [], list[Any]()

    class Stopwatch(Recorder):
        def record(self, observation: Observation) -> bool:
            times.append(clock())
            latest[:] = [node.arrays[0] for node in observation.records], observation.time_s
            return True

    with tempfile.TemporaryDirectory() as folder:
        simulator = Simulator(DeviceRequest("cpu"))
        stopwatch = Stopwatch(experiment, simulator, RunFolder(Path(folder)), Fingerprints(), None, Reporter())
        if scenario.batch_nodes:
            train_stacked(experiment, simulator, stopwatch, None, 0)
        else:
            train(experiment, simulation_of(experiment), stopwatch, None)
    assert scenario.eval_every is not None
    seconds = median_stretch(times) / (scenario.eval_every * scenario.topology.nodes)
    return Stepped(seconds, torch.stack(latest[0]), latest[1])


def median_stretch(times: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))


def check_same(what: str, ours: torch.Tensor, theirs: torch.Tensor, start: torch.Tensor, within: float) -> None:
    """Ends the program unless both have gone the same way from the start, to within a share of its length."""
    gap = float((ours - theirs).norm() / (theirs - start).norm())
    if not gap < within:
        raise SystemExit(f"{what}: the models differ by {gap:.1e} of the way that they have moved")
    print(f"{what}: the models agree to {gap:.0e} of the way that they have moved", flush=True)
