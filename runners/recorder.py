"""Turns what is observed of a run into its result folder."""

import math
import platform
import sys
from importlib.metadata import version
from typing import Any, NamedTuple

from netsim.backends import Account, Observation
from runners import console
from runners.accounting import summarise_account, write_trace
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
    def __init__(self, experiment: Experiment, folder: RunFolder, about_backend: dict[str, Any]) -> None:
        """`about_backend` goes into the summary."""
        self.progress = Progress()
        self._experiment = experiment
        self._folder = folder
        self._about_backend = about_backend
        self._latest: Milestone | None = None
        self.diverged_at: int | None = None
        folder.write_scenario(experiment.scenario.to_toml())

    def record(self, step: int, observation: Observation, diverged_at: int | None) -> bool:
        """Evaluate the nodes' states of one step. Returns whether the run should go on."""
        if diverged_at is not None:
            self.diverged_at = diverged_at
            return False
        evaluation = self._experiment.workload.evaluate(observation.shown)
        if not all(value is None or math.isfinite(value) for value in evaluation.metrics.values()):
            self.diverged_at = step
            return False
        costs = {"time_s": float(observation.time_s), "bytes_sent": observation.bytes_sent}
        self._folder.append_metrics({"step": step, **costs, **evaluation.metrics})
        self._latest = Milestone(step, costs | {"messages_sent": observation.messages_sent}, evaluation)
        self.progress.status = " ".join(next(iter(console.metric_rows(evaluation.metrics).items())))
        return True

    def finish(self, account: Account) -> int:
        """Write and show the results of the last sound evaluation. Returns the exit status."""
        from runners.plotting.run_figures import draw_run

        if self._latest is None:
            console.show_error("the model's scores are not finite before any training; check the model and its weights")
            return FAILURE
        evaluation = self._latest.evaluation
        for name, text in evaluation.files().items():
            self._folder.write_text(name, text)
        summary = self._summarise(self._latest, self._folder.write_model(evaluation.weights), account)
        if any(timeline.spans for timeline in account.timelines):
            write_trace(self._folder, account)
        draw_run(self._folder, summary)
        # Last, as it marks the run as complete.
        self._folder.write_summary(summary)
        console.show_remarks([], list(evaluation.warnings))
        console.show_summary(summary, self._folder.path)
        if self.diverged_at is None:
            return SUCCESS
        console.show_error(
            f"the run diverged at step {self.diverged_at}; try a smaller algorithm.lr. "
            f"The results up to step {self._latest.step} are kept in {self._folder.path}"
        )
        return FAILURE

    def _summarise(self, milestone: Milestone, model_sha256: str, account: Account) -> dict[str, Any]:
        scenario, workload = self._experiment.scenario, self._experiment.workload
        loaded = [library for library in VERSIONED_LIBRARIES if library in sys.modules]
        versions = {"python": platform.python_version()} | {name: version(name) for name in ["gossiplab", *loaded]}
        return {
            "format_version": FORMAT_VERSION,
            "status": "finished" if self.diverged_at is None else "diverged",
            "diverged_at_step": self.diverged_at,
            **self._about_backend,
            "device": workload.device,
            "algorithm": scenario.algorithm.name,
            "topology": scenario.topology.name,
            "nodes": scenario.topology.nodes,
            "spectral_gap": self._experiment.mixing.spectral_gap,
            "contraction": self._experiment.mixing.contraction,
            "steps": milestone.step,
            **milestone.costs,
            **summarise_account(account),
            "model_sha256": model_sha256,
            "metrics": milestone.evaluation.metrics,
            "extras": dict(milestone.evaluation.extras),
            "notes": self._experiment.notes,
            "warnings": [*workload.warnings, *milestone.evaluation.warnings],
            "versions": versions,
        }
