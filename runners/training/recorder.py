"""Turns what is observed of a run into its result folder: metrics, checkpoints, the summary and a trace."""

import json
import math
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from typing import Any, NamedTuple

from netsim.backends import Account, Observation
from netsim.backends.timeline import ACTIVITIES, COMPUTING
from netsim.errors import InputError
from runners.checkpoints.files import Checkpoint, newest_first
from runners.checkpoints.resuming import Saver
from runners.common.file_log import input_at
from runners.common.metrics import BUSIEST, Metrics
from runners.common.user_code import short_name
from runners.scenario.fingerprints import Fingerprints
from runners.storage.records import versioned
from runners.storage.results import (
    BY_CALLBACK,
    CONVERGENCE_FIGURE,
    DIVERGED,
    METRICS,
    MODEL,
    NODES,
    NODES_FIGURE,
    SCENARIO,
    SUMMARY,
    TRACE,
    RunFolder,
    write_model,
)
from runners.storage.saving import save_text
from runners.tasks.base import Evaluation
from runners.tasks.registry import define_metrics
from runners.training.experiment import Experiment
from runners.training.node import NodeSnapshot, SavedNode
from runners.training.node_results import Handout, NodeScores, describe_unscored, nodes_csv
from runners.training.reporter import Reporter, RunResult
from runners.training.runtimes import Runtime
from runners.training.unpaid import check_payment

VERSIONED_LIBRARIES = ("numpy", "scipy", "networkx", "simpy", "mpi4py", "torch", "torchvision", "numba")
# Trace viewers grow sluggish beyond this.
MOST_SPANS = 500_000
MOST_NODES_LISTED = 64


class Milestone(NamedTuple):
    step: int
    costs: dict[str, float]
    evaluation: Evaluation
    node_scores: NodeScores | None


class Recorder:
    def __init__(
        self,
        experiment: Experiment,
        runtime: Runtime,
        folder: RunFolder,
        fingerprints: Fingerprints,
        checkpoint: Checkpoint | None,
        reporter: Reporter,
    ) -> None:
        self.reporter = reporter
        self.stopped_by = 0
        """The signal for which the run has been stopped."""
        self.signal = 0
        """Also one that came too late to stop it."""
        self._experiment, self._scenario = experiment, experiment.scenario
        self._runtime, self._fingerprints, self._home = runtime, fingerprints, folder
        earlier = folder.read_summary() if (folder.path / SUMMARY).exists() else None
        self._folder = folder if earlier is None else folder.new_extension()
        """An earlier result stays as it is, until the new one is whole."""
        finished_step = earlier["steps"] if earlier and earlier["status"] == "finished" else None
        self._has_sound_result = earlier is not None and finished_step is not None and not earlier.get("worsened")
        self._latest: Milestone | None = None
        self._diverged_at: int | None = None
        self._summary: dict[str, Any] | None = None
        self._ended_by: str | None = None
        self._held: list[SavedNode] = []
        start = checkpoint and checkpoint.header
        self._saver = Saver(self._scenario, fingerprints, folder, runtime.name, start, finished_step)
        self._folder.write_fingerprint(fingerprints.of(self._scenario))
        if not input_at(self._folder.path / SCENARIO):
            self._folder.write_scenario(self._scenario.to_toml(), moves_with=folder.path)
        self._folder.rewind(b"" if checkpoint is None else checkpoint.metrics)

    @contextmanager
    def advising(self) -> Iterator[None]:
        """A failure such as a full disk also says what can still be used."""
        try:
            yield
        except InputError as error:
            if self._saver.saved_step is None:
                raise
            raise InputError(f"{error}; {self._saver.advice}") from None

    def record(self, observation: Observation) -> bool:
        """Evaluate the nodes' states. Returns whether the run should go on."""
        nodes: list[NodeSnapshot] = observation.records
        step = max(node.steps for node in nodes)
        self._diverged_at = min((node.diverged_at for node in nodes if node.diverged_at), default=None)
        if self._diverged_at is not None:
            return False
        if not (evaluated := [node for node in nodes if node.is_evaluated]):
            raise InputError(f"`evaluated_state` gave None on every node at step {step}; give a state on one at least")
        nodes, evaluated = ([node for node in each if not node.is_down] or each for each in (nodes, evaluated))
        evaluation = self._experiment.task.evaluate([node.arrays for node in evaluated])
        if not all(value is None or math.isfinite(value) for value in evaluation.metrics.values()):
            self._diverged_at = step
            return False
        costs = {"time_s": float(observation.time_s), "bytes_sent": observation.bytes_sent}
        if any(node.reported.keys() != nodes[0].reported.keys() for node in nodes):
            raise InputError("`report` gave other names on other nodes; give the same every time, on every node")
        scores = NodeScores.of(observation, evaluation.metrics) if self._scenario.evaluate_nodes else None
        if scores is not None:
            evaluation.metrics.update(self._define(evaluation).over_nodes(evaluation.of_pooled_sites or scores.metrics))
        for name in nodes[0].reported:
            if name in ("step", *costs, *evaluation.metrics):
                raise InputError(f"`report` gives {name!r}, which is a column of {METRICS} already; rename it")
            mean = sum(node.reported[name] for node in nodes) / len(nodes)
            evaluation.metrics[name] = mean if math.isfinite(mean) else None
        row, metrics = {"step": step, **costs, **evaluation.metrics}, self._define(evaluation)
        costs[BUSIEST] = max(observation.bytes_by_node)
        ended_by = self._scenario.stop.reached_by(row | costs, metrics, self._scenario.definition)
        if ended_by and self._held and max(node.steps for node in self._held) == step:
            self.save(self._held, stopping_for=0)
        self._folder.append_metrics(row)
        self._saver.evaluated_step, self._held = step, []
        self._saver.busiest_bytes_by_step[str(step)] = max(observation.bytes_by_node)
        self._latest = Milestone(step, costs | {"messages_sent": observation.messages_sent}, evaluation, scores)
        if self.reporter.evaluated(row | costs, metrics):
            ended_by = ended_by or BY_CALLBACK
        self._ended_by = None if step == self._scenario.steps or self._scenario.steps is None else ended_by
        return self._ended_by is None

    def hold(self, observation: Observation) -> bool:
        """Keeps a checkpoint, to be saved if the evaluation of its step turns out to be the last."""
        self._held = observation.records
        return True

    def recording(self) -> AbstractContextManager[object]:
        return self.reporter.recording(self._home.path, self._folder)

    def retime(self, times: list[float]) -> None:
        self._folder.retime_metrics(times)

    def save(self, nodes: list[SavedNode], stopping_for: int) -> bool:
        """A checkpoint that cannot be written costs a warning, and never the run. Returns whether to go on."""
        self.stopped_by = stopping_for
        step = max(node.steps for node in nodes)
        try:
            if problem := max(node.problem for node in nodes):
                raise InputError(problem)
            time_s, states = max(node.time_s for node in nodes), [node.arrays[0] for node in nodes]
            self._saver.save(step, time_s, states, self._folder.path / METRICS)
        except InputError as error:
            self.reporter.remark(warnings=[f"step {step:,} was not saved: {error}; {self._saver.advice}"])
        return not stopping_for

    def write_results(self, account: Account) -> Handout | None:
        """Those of the last sound evaluation, but for the summary. Returns what the nodes need, if they save models."""
        if self.stopped_by or self._latest is None:
            return None
        summary = self._summary = self._write_results(self._latest, account)
        if NODES not in summary["files"] or self._is_set_aside(summary) or self._latest.node_scores is None:
            return None
        return Handout(self._home, summary, self._fingerprints.of(self._scenario), self._latest.node_scores.metrics)

    def finish(self) -> RunResult:
        if self.stopped_by:
            self.reporter.remark([f"stopped by {signal.Signals(self.stopped_by).name}; {self._saver.advice}"])
            return RunResult(self._home.path, signal=self.stopped_by)
        if (summary := self._summary) is not None:
            # Last, as it marks the run as complete.
            self._folder.write_summary(summary)
        if summary is None or self._diverged_at is not None:
            return self._failure(summary)
        if self._is_set_aside(summary):
            self._saver.hand_over(self._folder)
            aside = self._folder.set_aside(DIVERGED).path
            self.reporter.remark([f"the earlier result stays in {self._home.path}, and this one is in {aside}"])
            return RunResult(aside, summary, signal=self.signal)
        if self._folder != self._home:
            self._home.take_results(self._folder, self._scenario.to_toml())
            self._saver.forget_finished()
        if self._scenario.algorithm.ends_by_itself:
            self._home.remove_checkpoints()
        return RunResult(self._home.path, summary, signal=self.signal)

    def _is_set_aside(self, summary: dict[str, Any]) -> bool:
        return bool(summary["worsened"]) and self._has_sound_result

    def _failure(self, summary: dict[str, Any] | None) -> RunResult:
        folder = self._folder
        words = [f"the run diverged at step {self._diverged_at}; {self._scenario.algorithm.divergence_mend}"]
        if summary is None and not self._saver.resumed:
            words = ["the model's scores are not finite before any training; check the model and its weights"]
        if folder != self._home:
            words.append(f"The earlier result stays in {self._home.path}")
            self._saver.hand_over(folder)
            if summary is None and not newest_first(folder.path):
                folder.discard()
                return RunResult(self._home.path, failure=". ".join(words))
            folder = folder.set_aside(DIVERGED)
        if summary is not None:
            words.append(f"The results up to step {summary['steps']} are kept in {folder.path}")
        return RunResult(folder.path, summary, ". ".join(words))

    def _write_results(self, last: Milestone, account: Account) -> dict[str, Any]:
        folder, files = self._folder, self._experiment.task.model_files() | last.evaluation.files()
        warnings = list(last.evaluation.warnings)
        # The account of a run that diverged goes on past its last sound evaluation.
        is_whole = self._diverged_at is None
        if is_whole and last.node_scores is not None:
            names = self._experiment.names or list(map(str, range(self._scenario.topology.nodes)))
            files[NODES] = nodes_csv(names, last.node_scores, account)
            warnings += describe_unscored(names, last.node_scores)
        for name, text in files.items():
            save_text(folder.path / name, text)
        summary = self._summarise(last, write_model(folder.path / MODEL, last.evaluation.weights), account)
        warnings += self._runtime.conclude(self._scenario, folder, summary)
        curves = folder.read_table(METRICS)
        payment = check_payment(account, curves, self._scenario.algorithm.get_period())
        worsening = self._worsening(last.evaluation, curves) if is_whole else []
        judged_alone = self._scenario.alone and self._scenario.evaluate_nodes
        warnings += payment.warnings * (is_whole and not judged_alone) + worsening
        summary |= {"worsened": bool(worsening), "unpaid": payment.unpaid, "warnings": summary["warnings"] + warnings}
        notes = [note for note in self._fingerprints.notes(self._scenario) if note not in summary["notes"]]
        summary["notes"] = [*summary["notes"], *notes]
        figures = [figure.file for figure in self._experiment.task.figures(folder, summary)]
        figures += [NODES_FIGURE] * (NODES in files)
        summary["files"] = [MODEL, *files, *(name for name in figures if name != CONVERGENCE_FIGURE)]
        if any(timeline.spans for timeline in account.timelines):
            self.reporter.remark(write_trace(folder, account))
        self.reporter.draw(folder, summary)
        folder.write_fingerprint(self._fingerprints.of(self._scenario))
        self.reporter.remark(notes, warnings)
        return summary

    def _worsening(self, evaluation: Evaluation, curves: dict[str, Any]) -> list[str]:
        """A warning, if the run has finished far worse than it began."""
        metrics = self._define(evaluation)
        if not (name := metrics.worsened(next(iter(evaluation.metrics)), curves)):
            return []
        metric, (first, last) = metrics[name], curves[name][[0, -1]]
        change = f"{metric.label} went from {metric.format(first)} to {metric.format(last)}"
        mend = self._scenario.algorithm.divergence_mend
        return [f"the run ended far worse than it began, and may be diverging: {change}; {mend}"]

    def _define(self, evaluation: Evaluation) -> Metrics:
        names = [*evaluation.metrics, *evaluation.extras]
        return define_metrics(type(self._experiment.task), type(self._scenario.algorithm), names)

    def _summarise(self, last: Milestone, model_sha256: str, account: Account) -> dict[str, Any]:
        scenario, experiment = self._scenario, self._experiment
        loaded = [library for library in VERSIONED_LIBRARIES if library in sys.modules]
        versions = {"python": platform.python_version()} | {name: version(name) for name in ["gossiplab", *loaded]}
        return {
            "status": "finished" if self._diverged_at is None else "diverged",
            "diverged_at_step": self._diverged_at,
            "ended_by": self._ended_by,
            "budget": scenario.stop.limits,
            **self._runtime.summary,
            "device": experiment.task.device,
            "task": scenario.task,
            "algorithm": short_name(scenario.algorithm.name),
            "asynchronous": scenario.algorithm.asynchronous,
            "topology": scenario.topology.name,
            "nodes": scenario.topology.nodes,
            "spectral_gap": experiment.mixing.spectral_gap,
            "contraction": experiment.mixing.contraction,
            "steps": last.step,
            **last.costs,
            **summarise_account(account),
            "resumed": [resumption.model_dump() for resumption in self._saver.resumed],
            "model_sha256": model_sha256,
            "metrics": last.evaluation.metrics,
            "extras": dict(last.evaluation.extras),
            "definitions": {name: metric._asdict() for name, metric in self._define(last.evaluation).items()},
            "notes": experiment.notes,
            "warnings": list(experiment.warnings),
            "versions": versions,
            "busiest_bytes_by_step": self._saver.busiest_bytes_by_step,
        }


def spans_to_keep(tracing: bool, nodes: int) -> int:
    return MOST_SPANS // nodes if tracing else 0


def summarise_account(account: Account) -> dict[str, Any]:
    seconds = {activity: sum(timeline.seconds[activity] for timeline in account.timelines) for activity in ACTIVITIES}
    total = sum(seconds.values())
    return {
        "time_shares": {activity: spent / total for activity, spent in seconds.items()} if total else None,
        "busiest_link": account.busiest_link and account.busiest_link._asdict(),
        "bytes_resent": account.bytes_resent,
        "by_node": _by_node(account) if len(account.timelines) <= MOST_NODES_LISTED else [],
    }


def _by_node(account: Account) -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = [
        {"computing_s": each.seconds[COMPUTING], "transit_s": {}} for each in account.timelines
    ]
    for (source, target), seconds in sorted(account.transit_s.items()):
        nodes[source]["transit_s"][str(target)] = float(f"{seconds:.4g}")
    return nodes


def write_trace(folder: RunFolder, account: Account) -> list[str]:
    """Returns a note if it is cut short."""
    events: list[dict[str, Any]] = []
    for node, timeline in enumerate(account.timelines):
        track = {"pid": 0, "tid": node}
        events.append({**track, "ph": "M", "name": "thread_name", "args": {"name": f"node {node}"}})
        events.append({**track, "ph": "M", "name": "thread_sort_index", "args": {"sort_index": node}})
        for activity, *times in timeline.spans:
            # Whole nanoseconds, or rounding makes neighbours overlap, which viewers reject.
            start, end = (round(time * 1e9) for time in times)
            span = {"ph": "X", "name": activity, "ts": start / 1e3, "dur": (end - start) / 1e3}
            events.append({**track, **span})
    trace = {"traceEvents": events, "otherData": versioned({})}
    save_text(folder.path / TRACE, json.dumps(trace, separators=(",", ":")))
    most = spans_to_keep(True, len(account.timelines))
    ends = [timeline.spans[-1].end for timeline in account.timelines if len(timeline.spans) == most]
    return [f"{TRACE} is whole up to {min(ends):.4g} s: it keeps {most:,} stretches for each node"] if ends else []
