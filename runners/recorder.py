"""Turns what is observed of a run into its result folder."""

import math
import platform
import sys
from importlib.metadata import version
from typing import Any, NamedTuple

from netsim.backends import Observation
from runners import console
from runners.cli import FAILURE, SUCCESS
from runners.experiment import Experiment
from runners.progress import Progress
from runners.results import FORMAT_VERSION, RunFolder
from runners.workloads.base import Evaluation

VERSIONED_LIBRARIES = ("numpy", "scipy", "networkx", "simpy", "mpi4py", "torch", "torchvision", "numba")


class Milestone(NamedTuple):
    step: int
    costs: dict[str, float]
    evaluation: Evaluation


class Recorder:
    def __init__(self, experiment: Experiment, folder: RunFolder, backend: str, versions: dict[str, str]) -> None:
        self.progress = Progress(experiment.scenario.steps)
        self._experiment = experiment
        self._folder = folder
        self._backend = backend
        self._versions = versions
        self._latest: Milestone | None = None
        self._diverged_at: int | None = None
        folder.write_scenario(experiment.scenario.to_toml())

    def record(self, step: int, observation: Observation, finite_steps: int) -> bool:
        """Evaluate the nodes' states of one step. Returns whether the run should go on."""
        if finite_steps < step:
            self._diverged_at = finite_steps + 1
            return False
        evaluation = self._experiment.workload.evaluate(observation.shown)
        if not all(value is None or math.isfinite(value) for value in evaluation.metrics.values()):
            self._diverged_at = step
            return False
        costs = {"time_s": observation.time_s, "bytes_sent": observation.bytes_sent}
        self._folder.append_metrics({"step": step, **costs, **evaluation.metrics})
        self._latest = Milestone(step, costs | {"messages_sent": observation.messages_sent}, evaluation)
        self.progress.show_metrics(evaluation.metrics)
        return True

    def finish(self) -> int:
        """Write and show the results of the last sound evaluation. Returns the exit status."""
        from runners.plotting.run_figures import draw_run

        if self._latest is None:
            console.show_error("the model's scores are not finite before any training; check the model and its weights")
            return FAILURE
        evaluation = self._latest.evaluation
        for name, text in evaluation.files().items():
            self._folder.write_text(name, text)
        summary = self._summarise(self._latest, self._folder.write_model(evaluation.weights))
        self._folder.write_summary(summary)
        draw_run(self._folder)
        console.show_summary(summary, self._folder.path)
        if self._diverged_at is None:
            return SUCCESS
        console.show_error(
            f"the run diverged at step {self._diverged_at}; try a smaller algorithm.lr. "
            f"The results up to step {self._latest.step} are kept in {self._folder.path}"
        )
        return FAILURE

    def _summarise(self, milestone: Milestone, model_sha256: str) -> dict[str, Any]:
        scenario, workload = self._experiment.scenario, self._experiment.workload
        loaded = [library for library in VERSIONED_LIBRARIES if library in sys.modules]
        versions = {"python": platform.python_version()} | {name: version(name) for name in ["gossiplab", *loaded]}
        return {
            "format_version": FORMAT_VERSION,
            "status": "finished" if self._diverged_at is None else "diverged",
            "diverged_at_step": self._diverged_at,
            "backend": self._backend,
            "device": workload.device,
            "algorithm": scenario.algorithm.name,
            "topology": scenario.topology.name,
            "nodes": scenario.topology.nodes,
            "spectral_gap": self._experiment.mixing.spectral_gap,
            "steps": milestone.step,
            **milestone.costs,
            "model_sha256": model_sha256,
            "metrics": milestone.evaluation.metrics,
            "notes": workload.notes,
            "warnings": workload.warnings,
            "versions": versions | self._versions,
        }
