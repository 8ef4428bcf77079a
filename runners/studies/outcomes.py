"""What came of each run, read from its folder; and sweep.json, which says which folder holds which point."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from netsim.backends.timeline import ACTIVITIES
from netsim.options import Options
from runners.common.metrics import BUSIEST, LONE, MEAN_NODE, Metric, Metrics
from runners.storage.records import Record, decoding, parse
from runners.storage.results import BY_CALLBACK, METRICS, SCENARIO, SUMMARY, RunFolder
from runners.tasks.base import TaskDefinition, is_paid_for
from runners.tasks.registry import metrics_of, task_of

INDEX, TABLE = "sweep.json", "sweep.csv"
SEED = "seed"
CASE = "case"
"""The list whose tables each set several keys together."""
REFERENCE, ALONE, POOLED = "reference", "each site alone", "all data pooled"
"""The key that marks a sweep's reference runs, and its labels."""
NOT_SET = "-"
"""The label of a key that a run does not have."""
SUMMARY_NUMBERS = "nodes", "spectral_gap", "steps", "time_s", "bytes_sent", "messages_sent"
COSTS_TO_TARGET = "steps_to_target", "time_s_to_target", "bytes_to_target"
"""Those that a table shows unasked."""
TO_TARGET = dict(
    zip([*COSTS_TO_TARGET, f"{BUSIEST}_to_target"], ["step", "time_s", "bytes_sent", BUSIEST], strict=True)
)
"""Each with the cost that it reads."""


class Target(Options):
    """The quality at which a sweep's runs are compared."""

    metric: str
    """A metric that training improves, such as `test_ap`."""
    value: float
    """The target is met at or above this value, or at or below it for a metric that should fall, such as a loss."""

    def describe(self, metric: Metric) -> str:
        sign = "\N{LESS-THAN OR EQUAL TO}" if metric.direction == "min" else "\N{GREATER-THAN OR EQUAL TO}"
        return f"{metric.label} {sign} {self.value:g}"


class Criterion(Options):
    """What chooses among the values of the tuned keys. All other keys of the table are dotted keys with lists."""

    metric: str
    """The metric, such as `val_loss`, whose final value chooses the best candidate, as a mean over seeds. With a
    [target], it may also be a cost such as `time_s_to_target`."""
    allow_test: bool = False
    """Accept a metric on the test data, although the chosen runs' test results are then optimistic."""


class Tuning(Record):
    metric: str
    keys: list[str]


class Entry(Record):
    folder: Annotated[str, Field(pattern=r"^[\w-][\w.-]*$", max_length=255)]
    labels: dict[str, str]
    error: str | None


class Index(Record):
    axes: dict[str, list[str]]
    target: Target | None
    runs: list[Entry]
    tune: Tuning | None = None

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        axes = {key: set(labels) for key, labels in self.axes.items()}
        if self.tune and not axes.keys() >= set(self.tune.keys):
            raise ValueError("a tuned key is no axis")
        for run in self.runs:
            if run.labels.keys() != axes.keys() or any(label not in axes[key] for key, label in run.labels.items()):
                raise ValueError("a run is no point of the axes")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / INDEX
        with decoding(path, "run the sweep again with --resume, which rewrites it"):
            return cls.model_validate(parse(path, path.read_bytes(), Record))


@dataclass(frozen=True)
class RunOutcome:
    status: str
    """finished, diverged, failed, or not run. Like `worsened` and `unpaid`, it is as of the end of the budget."""
    details: dict[str, Any]
    numbers: dict[str, float | None] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    table: dict[str, np.ndarray] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=Metrics)
    task: type[TaskDefinition] = TaskDefinition
    worsened: bool = False
    """Whether it finished far worse than it began."""
    unpaid: bool = False
    """Whether its final model is a mean that its messages could not have made."""
    budget: Mapping[str, float] = field(default_factory=dict)
    at_budget: dict[str, float | None] = field(default_factory=dict)
    """The steps, costs and metrics of its last evaluation within the budget."""
    folder: RunFolder = field(kw_only=True)

    @property
    def compared(self) -> dict[str, float | None]:
        """The numbers by which it is compared with others. Messages and shares of time are of the whole run only."""
        is_cut = bool(self.at_budget) and self.at_budget["steps"] != self.numbers["steps"]
        of_whole = ["messages_sent", *(f"share_{activity}" for activity in ACTIVITIES)]
        return self.numbers | self.at_budget | dict.fromkeys(of_whole if is_cut else ())

    @property
    def compared_curves(self) -> dict[str, np.ndarray]:
        """As far as they lie within the budget."""
        rows = _rows_within(self.table, self.budget) if self.budget else slice(None)
        return {name: values[rows] for name, values in self.table.items()}

    @property
    def ended_early(self) -> bool:
        """By a script's own decision, which no setting tells of."""
        return self.summary.get("ended_by") == BY_CALLBACK

    @property
    def blew_up(self) -> bool:
        """At any time, even after the budget."""
        if not self.summary:
            return False
        headline = next(iter(self.summary["metrics"]))
        return (
            self.worsened or self.summary["status"] == "diverged" or bool(self.metrics.worsened(headline, self.table))
        )

    def competes_in(self, number: str) -> bool:
        """An unpaid run does so only with what its nodes have themselves."""
        is_own = number in self.metrics and not self.task.is_of_mean(number)
        return self.status == "finished" and (not self.unpaid or is_own or number in TO_TARGET)

    def read_scenario(self) -> dict[str, Any]:
        """Empty if it has not begun."""
        return self.folder.read_scenario() if (self.folder.path / SCENARIO).exists() else {}

    @property
    def trouble(self) -> str:
        """What a table or a legend must say of it, if anything."""
        if self.verdict != "finished":
            return self.verdict
        return "unpaid" if self.unpaid else "ended early" * self.ended_early

    @property
    def verdict(self) -> str:
        """The status as a sweep's tables give it."""
        return "worsened" if self.worsened else self.status


@dataclass(frozen=True)
class LabelledRun:
    labels: dict[str, str]
    outcome: RunOutcome
    tuned: dict[str, str] = field(default_factory=dict)
    """The values that were chosen for its setting, once its rivals have been left out."""

    @property
    def is_reference(self) -> bool:
        return self.labels.get(REFERENCE, NOT_SET) != NOT_SET

    @classmethod
    def read(
        cls,
        labels: dict[str, str],
        folder: RunFolder,
        error: str | None,
        target: Target | None,
        budget: Mapping[str, float] | None = None,
    ) -> Self:
        if (reference := labels.get(REFERENCE, NOT_SET)) == NOT_SET:
            return cls(labels, outcome_of(folder, error, target, budget))
        return cls(labels, _as_reference(outcome_of(folder, error, None), reference, target))


def outcome_of(
    folder: RunFolder, error: str | None, target: Target | None, budget: Mapping[str, float] | None = None
) -> RunOutcome:
    """The `budget` is the run's own, unless one is given."""
    details: dict[str, Any] = {"error": error, "folder": folder.path.name}
    if not (folder.path / SUMMARY).exists():
        return RunOutcome("not run" if error is None else "failed", details, folder=folder)
    summary, table = folder.read_summary(), folder.read_table(METRICS)
    metrics, task = metrics_of(folder, summary), task_of(folder, summary)
    numbers = {name: summary[name] for name in SUMMARY_NUMBERS} | summary["metrics"] | summary["extras"]
    numbers |= {f"share_{activity}": share for activity, share in (summary["time_shares"] or {}).items()}
    if by_step := summary.get("busiest_bytes_by_step"):
        numbers[BUSIEST] = summary.get(BUSIEST)
        table[BUSIEST] = np.array([by_step.get(f"{step:.0f}", np.nan) for step in table["step"]], dtype=float)
    details |= {name: summary.get(name) for name in ("diverged_at_step", "model_sha256", "replayed_from")}
    if summary.get("full_size"):
        details["charged_parameters"] = summary["full_size"]["parameters"]
    budget = budget or summary.get("budget", {})
    within, paid = _rows_within(table, budget), is_paid_for(table, not summary.get("unpaid"))
    last = np.flatnonzero(within)[-1:]
    if unpaid := not paid[last].all():
        details["unpaid"] = "true"
    if target is not None:
        values = table.get(target.metric, np.full(len(within), np.nan))
        counted = within & paid if task.is_of_mean(target.metric) else within
        met = np.flatnonzero(metrics[target.metric].meets(values, target.value) & counted)
        numbers |= {name: _first(table, cost, met) for name, cost in TO_TARGET.items() if cost in table and len(met)}
        details["reached_target"] = "true" if len(met) else "false"
    at_budget = {"steps" if name == "step" else name: _first(table, name, last) for name in (table if budget else ())}
    details |= {f"{name}_at_budget": value for name, value in at_budget.items()}
    # What becomes of a run after it has spent the budget does not count against it.
    status = summary["status"] if within[-1] else "finished"
    # From the curve, since the first release's summaries do not say.
    headline, curves = next(iter(summary["metrics"])), {name: values[within] for name, values in table.items()}
    worsened = status == "finished" and bool(within.any()) and metrics.worsened(headline, curves) is not None
    marks = worsened, unpaid, budget, at_budget
    return RunOutcome(status, details, numbers, summary, table, metrics, task, *marks, folder=folder)


def _as_reference(outcome: RunOutcome, reference: str, target: Target | None) -> RunOutcome:
    """It has metrics and steps, but no costs to compare. A site that is alone has no model but its own."""
    prefixes = (LONE, MEAN_NODE) if reference == ALONE else ()
    names = {
        name: next((prefix + name for prefix in prefixes if prefix + name in outcome.table), name)
        for name in outcome.summary.get("metrics", ())
        if not name.startswith(LONE)
    }
    table = outcome.table | {name: outcome.table[source] for name, source in names.items()}
    numbers = {name: outcome.numbers[source] for name, source in names.items()}
    numbers |= {name: outcome.numbers[name] for name in ("nodes", "steps") if name in outcome.numbers}
    if target is not None and target.metric in table:
        met = np.flatnonzero(outcome.metrics[target.metric].meets(table[target.metric], target.value))
        numbers["steps_to_target"] = _first(table, "step", met)
    details = {name: value for name, value in outcome.details.items() if name != "unpaid"}
    return replace(outcome, numbers=numbers, table=table, details=details, unpaid=False)


def _rows_within(table: Mapping[str, np.ndarray], budget: Mapping[str, float]) -> np.ndarray:
    within = np.ones(len(table["step"]), bool)
    for cost, limit in budget.items():
        # Simulated times are long sums, which may pass a round limit in their last bits.
        within &= table.get(cost, np.nan) <= limit * (1 + 1e-12)
    return within


def _first(table: Mapping[str, np.ndarray], column: str, rows: np.ndarray) -> float | None:
    if len(rows) == 0 or np.isnan(value := table[column][rows[0]]):
        return None
    return int(value) if column in ("step", "bytes_sent", BUSIEST) else float(value)
