"""All that a run prints. Results go to standard output; progress, notes and warnings to standard error."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from runners.experiment import Experiment
from runners.labels import format_bytes, format_metric, format_seconds, metric_label

QUIET_FOR_S = 15


def show_rows(rows: Mapping[str, str]) -> None:
    width = max(map(len, rows))
    print("".join(f"{label:<{width}}  {text}\n" for label, text in rows.items()), flush=True)


def show_remarks(notes: list[str], warnings: list[str]) -> None:
    for kind, remarks in ("note", notes), ("warning", warnings):
        for remark in remarks:
            print(f"{kind}: {remark}", file=sys.stderr, flush=True)


def show_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


def show_plan(experiment: Experiment, setting: Mapping[str, str]) -> None:
    scenario, workload = experiment.scenario, experiment.workload
    round_bytes = scenario.algorithm.bytes_per_round(experiment.mixing, workload.model_bytes)
    show_rows(
        {
            "algorithm": f"{scenario.algorithm.name}, {scenario.steps:,} steps",
            "nodes": f"{scenario.topology.nodes:,} ({scenario.topology.name})",
            "spectral gap": f"{experiment.mixing.spectral_gap:.5g}",
            "bytes a round": f"{round_bytes:,.0f}",
            **workload.describe(),
            **setting,
        }
    )
    show_remarks(workload.notes, workload.warnings)


def show_summary(summary: Mapping[str, Any], folder: Path) -> None:
    show_rows(
        {
            **{metric_label(name): format_metric(name, value) for name, value in summary["metrics"].items()},
            "steps": f"{summary['steps']:,}",
            "simulated time" if summary["backend"] == "sim" else "wall time": format_seconds(summary["time_s"]),
            "sent": f"{format_bytes(summary['bytes_sent'])} in {summary['messages_sent']:,} messages",
            "model sha256": summary["model_sha256"],
            "results": str(folder),
        }
    )


class Progress:
    """A bar on a terminal. Elsewhere, as in a log or under mpirun, a line now and then."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._status = ""
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("", total=total)
        self._on_terminal = sys.stderr.isatty()

    def __enter__(self) -> None:
        if self._on_terminal:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def advance_to(self, done: int) -> None:
        if self._on_terminal:
            self._bar.update(self._task, completed=done, description=self._status)
        elif time.monotonic() - self._last_line > QUIET_FOR_S:
            self._last_line = time.monotonic()
            print(f"{done:,}/{self._total:,}  {self._status}", file=sys.stderr, flush=True)

    def show_metrics(self, metrics: Mapping[str, float | None]) -> None:
        name, value = next(iter(metrics.items()))
        self._status = f"{metric_label(name)} {format_metric(name, value)}"
