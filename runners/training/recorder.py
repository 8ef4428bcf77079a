"""Turns what is observed of a run into its result folder."""

import math
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, NamedTuple

from netsim.backends import Account, Observation
from netsim.errors import InputError
from runners.checkpoints.saver import Saver
from runners.cli import console
from runners.cli.command import FAILURE, SIGNALLED, SUCCESS
from runners.cli.progress import Progress
from runners.common.user_code import short_name
from runners.storage.results import METRICS, RunFolder
from runners.tasks.base import Evaluation
from runners.training.accounting import summarise_account, write_trace
from runners.training.experiment import Experiment
from runners.training.node import NodeSnapshot
from runners.training.request import Request

MOST_STEPS_A_LATENCY = 20
VERSIONED_LIBRARIES = ("numpy", "scipy", "networkx", "simpy", "mpi4py", "torch", "torchvision", "numba")


class Milestone(NamedTuple):
    step: int
    costs: dict[str, float]
    evaluation: Evaluation


class Recorder:
    def __init__(
        self, experiment: Experiment, request: Request, folder: RunFolder, about_backend: dict[str, Any]
    ) -> None:
        """`about_backend` goes into the summary."""
        self.progress = Progress()
        self._experiment = experiment
        self._folder = folder
        self._about_backend = about_backend
        self._latest: Milestone | None = None
        self.diverged_at: int | None = None
        self.stopped_by = 0
        """The signal for which the run has been stopped."""
        self.signal = 0
        """Also one that came too late to stop it. That still decides the exit status, so that a script ends too."""
        checkpoint = request.checkpoint
        start = None if checkpoint is None else checkpoint.about
        self.saver = Saver(experiment.scenario, request.fingerprints, folder, about_backend["backend"], start)
        folder.write_scenario(experiment.scenario.to_toml(), request.fingerprints.of(experiment.scenario))
        folder.rewind(b"" if checkpoint is None else checkpoint.metrics)

    @property
    def ran_to_its_end(self) -> bool:
        return self.diverged_at is None and not self.stopped_by

    @contextmanager
    def advising(self) -> Iterator[None]:
        """A failure such as a full disk also says what can still be used."""
        try:
            yield
        except InputError as error:
            if self.saver.saved_step is None:
                raise
            raise InputError(f"{error}; {self.saver.advice}") from None

    def record(self, observation: Observation) -> bool:
        """Evaluate the nodes' states. Returns whether the run should go on."""
        nodes: list[NodeSnapshot] = observation.records
        step = max(node.steps for node in nodes)
        self.diverged_at = min((node.diverged_at for node in nodes if node.diverged_at), default=None)
        if self.diverged_at is not None:
            return False
        nodes = [node for node in nodes if not node.is_down] or nodes
        evaluation = self._experiment.workload.evaluate([node.arrays for node in nodes])
        if not all(value is None or math.isfinite(value) for value in evaluation.metrics.values()):
            self.diverged_at = step
            return False
        costs = {"time_s": float(observation.time_s), "bytes_sent": observation.bytes_sent}
        for name in nodes[0].reported:
            if name in ("step", *costs, *evaluation.metrics):
                raise InputError(f"`report` gives {name!r}, which is a column of {METRICS} already; rename it")
            mean = sum(node.reported[name] for node in nodes) / len(nodes)
            evaluation.metrics[name] = mean if math.isfinite(mean) else None
        self._folder.append_metrics({"step": step, **costs, **evaluation.metrics})
        self.saver.evaluated_step = step
        self._latest = Milestone(step, costs | {"messages_sent": observation.messages_sent}, evaluation)
        self.progress.status = " ".join(next(iter(console.metric_rows(evaluation.metrics).items())))
        return True

    def finish(self, account: Account) -> int:
        """Write and show the results of the last sound evaluation. Returns the exit status."""
        from runners.plotting.run_figures import draw_run

        if self.stopped_by:
            console.show_remarks([f"stopped by {signal.Signals(self.stopped_by).name}; {self.saver.advice}"], [])
            return SIGNALLED + self.stopped_by
        if self._latest is None and self.saver.resumed:
            console.show_error(f"the run diverged at step {self.diverged_at}; try a smaller algorithm.lr")
            return FAILURE
        if self._latest is None:
            console.show_error("the model's scores are not finite before any training; check the model and its weights")
            return FAILURE
        evaluation = self._latest.evaluation
        for name, text in evaluation.files().items():
            self._folder.write_text(name, text)
        evaluation = evaluation._replace(warnings=[*evaluation.warnings, *self._warn_of_idle_links(self._latest)])
        self._latest = self._latest._replace(evaluation=evaluation)
        summary = self._summarise(self._latest, self._folder.write_model(evaluation.weights), account)
        if any(timeline.spans for timeline in account.timelines):
            write_trace(self._folder, account)
        draw_run(self._folder, summary)
        # Last, as it marks the run as complete.
        self._folder.write_summary(summary)
        if self._experiment.scenario.algorithm.ends_by_itself:
            self._folder.remove_checkpoints()
        console.show_remarks([], list(evaluation.warnings))
        console.show_summary(summary, self._folder.path)
        if self.diverged_at is None:
            return SIGNALLED + self.signal if self.signal else SUCCESS
        console.show_error(
            f"the run diverged at step {self.diverged_at}; try a smaller algorithm.lr. "
            f"The results up to step {self._latest.step} are kept in {self._folder.path}"
        )
        return FAILURE

    def _warn_of_idle_links(self, last: Milestone) -> list[str]:
        scenario, seconds = self._experiment.scenario, last.costs["time_s"]
        free_running = scenario.algorithm.asynchronous and not scenario.algorithm.ends_by_itself
        hurried = seconds * MOST_STEPS_A_LATENCY < scenario.network.latency * last.step
        if not (free_running and hurried and self._about_backend["backend"] == "sim"):
            return []
        return [
            f"a node takes over {MOST_STEPS_A_LATENCY} steps while one message is on its way, so the nodes have "
            'mostly worked alone; if that is not meant, set compute.step_time, such as "1 ms"'
        ]

    def _summarise(self, milestone: Milestone, model_sha256: str, account: Account) -> dict[str, Any]:
        scenario, workload = self._experiment.scenario, self._experiment.workload
        loaded = [library for library in VERSIONED_LIBRARIES if library in sys.modules]
        versions = {"python": platform.python_version()} | {name: version(name) for name in ["gossiplab", *loaded]}
        return {
            "status": "finished" if self.diverged_at is None else "diverged",
            "diverged_at_step": self.diverged_at,
            **self._about_backend,
            "device": workload.device,
            "algorithm": short_name(scenario.algorithm.name),
            "topology": scenario.topology.name,
            "nodes": scenario.topology.nodes,
            "spectral_gap": self._experiment.mixing.spectral_gap,
            "contraction": self._experiment.mixing.contraction,
            "steps": milestone.step,
            **milestone.costs,
            **summarise_account(account),
            "resumed": [resumption.model_dump() for resumption in self.saver.resumed],
            "model_sha256": model_sha256,
            "metrics": milestone.evaluation.metrics,
            "extras": dict(milestone.evaluation.extras),
            "notes": self._experiment.notes,
            "warnings": [*self._experiment.warnings, *milestone.evaluation.warnings],
            "versions": versions,
        }
