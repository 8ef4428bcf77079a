"""Runs to compare, and the settings in which they differ."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from netsim.errors import InputError, suggest
from netsim.units import BANDWIDTH, SPEED, TIME
from runners.common.formatting import full_size_notes
from runners.common.metrics import BUSIEST, Metrics
from runners.studies.appearance import Appearance
from runners.studies.outcomes import (
    NOT_SET,
    REFERENCE,
    SEED,
    TO_TARGET,
    LabelledRun,
    RunOutcome,
    Target,
    Tuning,
)

NODES, TASK, GAP = "topology.nodes", "task", "spectral_gap"
SHORT_NAMES = {"steps": "steps", "time": "time_s", "mb": "bytes_sent", "busiest": BUSIEST, "gap": GAP}
BUDGET_WORDS = {"time_s": "", "bytes_sent": " in all", BUSIEST: " from the busiest node"}
FULL_SIZE = "full_size.parameters"
# Values of these keys speak for themselves in a legend.
SELF_EXPLAINING = (
    "case",
    REFERENCE,
    TASK,
    "algorithm",
    "topology",
    "model",
    "data",
    "backend",
    "run",
    "name",
    "kind",
    "preset",
)


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone."""

    labels: dict[str, str]
    runs: list[LabelledRun]
    appearance: Appearance

    @property
    def outcomes(self) -> list[RunOutcome]:
        return [run.outcome for run in self.runs]

    def names(self, keys: Iterable[str]) -> list[str]:
        """Those by which a user speaks of it."""
        return [name for key in keys if (name := describe({key: self.labels[key]}))]

    def name(self, keys: Iterable[str]) -> str:
        return ", ".join(self.appearance.labels.get(name, name) for name in self.names(keys))

    def cell(self, key: str) -> str:
        return self.appearance.labels.get(describe({key: self.labels[key]}), self.labels[key])

    def values(self, number: str) -> np.ndarray:
        """One for each run, NaN where it has none. A diverged run has only its graph's numbers."""
        about_graph = number in ("nodes", GAP)
        found = [
            run.outcome.compared.get(number) if about_graph or run.outcome.status == "finished" else None
            for run in self.runs
        ]
        return np.array(found, dtype=float)

    def competing_values(self, number: str) -> np.ndarray:
        """Also NaN for a run that may not win by this number."""
        competes = [run.outcome.competes_in(number) and not run.is_reference for run in self.runs]
        return np.where(competes, self.values(number), np.nan)

    def trouble(self) -> str:
        """Such as "1 of 3 diverged"; empty if all are sound."""
        statuses = [each.trouble for each in self.outcomes]
        return ", ".join(
            status if len(statuses) == 1 else f"{statuses.count(status)} of {len(statuses)} {status}"
            for status in dict.fromkeys(statuses)
            if status
        )


@dataclass(frozen=True)
class Study:
    name: str
    axes: dict[str, list[str]]
    runs: list[LabelledRun]
    target: Target | None
    fixed: dict[str, str]
    """Keys that vary in the folders, of which only one value was kept."""
    tuning: Tuning | None = None
    warnings: Sequence[str] = ()
    formulas: Sequence[str] = ()
    """Those of its numbers that the user has defined."""
    appearance: Appearance = field(default_factory=Appearance)
    references: Sequence[LabelledRun] = ()
    """Once they have been set apart from the runs."""
    untried: int = 0
    """The runs that tuning had to choose without, as they failed or have not been made."""

    @property
    def factors(self) -> list[str]:
        return [key for key, labels in self.axes.items() if len(labels) > 1 and key != SEED]

    @property
    def numbers(self) -> list[str]:
        found = [name for run in self.runs for name in run.outcome.numbers]
        return list(dict.fromkeys([*found, *(TO_TARGET if self.target else ())]))

    @property
    def tuned_keys(self) -> list[str]:
        """Those whose values have been chosen."""
        return list(self.runs[0].tuned)

    @property
    def notes(self) -> list[str]:
        """What every figure and table of these runs must say."""
        notes = full_size_notes(self.summaries)
        if self.tuning is not None and self.tuned_keys:
            names = ", ".join(key.rpartition(".")[2] for key in self.tuned_keys)
            when = " within the budget" * bool(self.budget_note)
            notes.append(f"Tuned on {self.definitions[self.tuning.metric].label}{when}: {names}.")
        if self.untried:
            notes.append(f"The tuning is incomplete: it lacks {self.untried:,} run{'s' * (self.untried > 1)}.")
        return notes

    @property
    def budget_note(self) -> str:
        """Empty unless its numbers are those at a budget."""
        outcomes = [run.outcome for run in self.runs if run.outcome.budget]
        if not outcomes:
            return ""
        limits = {
            tuple(run.outcome.budget.items()) for run in self.runs if run.outcome.summary and not run.is_reference
        }
        words = (f"{self.definitions[cost].format(limit)}{BUDGET_WORDS[cost]}" for cost, limit in min(limits))
        within = " and ".join(words) if len(limits) == 1 else "each run's own budget, if it has one"
        note = f"At the last evaluation within {within}."
        short = sum(all((each.numbers.get(cost) or 0) < each.budget[cost] for cost in each.budget) for each in outcomes)
        untrained = sum(each.at_budget["steps"] == 0 for each in outcomes)
        counts = {"ended before using it up": short, "have no evaluation within it but that of step 0": untrained}
        return note + "".join(f" {count} of {len(outcomes)} runs {what}." for what, count in counts.items() if count)

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [run.outcome.summary for run in self.runs if run.outcome.summary]

    @property
    def metrics(self) -> list[str]:
        """The target's first, or else the headline one."""
        found = list(dict.fromkeys(name for summary in self.summaries for name in summary["metrics"]))
        return sorted(found, key=lambda name: self.target is None or name != self.target.metric)

    @cached_property
    def definitions(self) -> Metrics:
        return Metrics({name: metric for run in self.runs for name, metric in run.outcome.metrics.items()})

    @property
    def goal(self) -> str:
        """The target, in words."""
        return "" if self.target is None else self.target.describe(self.definitions[self.target.metric])

    def criterion(self, by_target: bool = True) -> str:
        """The number by which settings compete unasked. Under a budget, less time only means an earlier cut."""
        if self.target and by_target:
            return "time_s_to_target"
        return self.metrics[0] if self.budget_note else "time_s"

    @property
    def headlines(self) -> list[str]:
        """The target's metric, or else the first of each task; and the one that tuning goes by."""
        firsts = (name for summary in self.summaries for name in list(summary["metrics"])[:1])
        deciding = [self.tuning.metric] if self.tuning else []
        return list(dict.fromkeys([*(self.metrics[:1] if self.target else firsts), *deciding]))

    def label_of(self, number: str) -> str:
        return self._axes_of_numbers[number][0]

    def divisor_of(self, number: str) -> float:
        """What makes its values fit its label."""
        return self._axes_of_numbers[number][1]

    @cached_property
    def _axes_of_numbers(self) -> dict[str, tuple[str, float]]:
        return {
            name: self.definitions[name].axis(run.outcome.compared.get(name) or 0 for run in self.runs)
            for name in ["step", "time_s", "bytes_sent", BUSIEST, *self.headlines, *self.numbers]
        }

    def number(self, name: str, option: str) -> str:
        """The column of sweep.csv that has this name, or this short one."""
        if (number := name if name in self.numbers else SHORT_NAMES.get(name.lower())) is None:
            hint = suggest(name, [*self.numbers, *self.axes])
            raise InputError(f"{option} {name}: these runs have no such number or key; {hint}")
        return number

    def groups(self, by: Sequence[str] = ()) -> list[Group]:
        """In the user's order, and else in that of the sweep's lists. Seeds are pooled unless `by` names them."""
        keys = list(dict.fromkeys([*self.factors, *by]))
        groups: dict[tuple[str, ...], Group] = {}
        for run in self.runs:
            labels = {key: run.labels[key] for key in keys}
            groups.setdefault(tuple(labels.values()), Group(labels, [], self.appearance)).runs.append(run)
        return sorted(groups.values(), key=lambda group: [self.place(*each) for each in group.labels.items()])

    def spread(self, group: Group, number: str) -> tuple[float, np.ndarray]:
        """The mean over the seeds that have the number, and how far their range reaches below and above it."""
        values = group.values(number) / self.divisor_of(number)
        known = values[~np.isnan(values)]
        if len(known) == 0:
            return np.nan, np.zeros((2, 1))
        return known.mean(), np.abs([[known.mean() - known.min()], [known.max() - known.mean()]])

    def place(self, key: str, label: str) -> int:
        """In the user's order, of which the last is shared by all that it leaves out."""
        order, name = self.appearance.order, describe({key: label})
        return order.index(name) if name in order else len(order)

    def shown_as(self, appearance: Appearance) -> "Study":
        appearance.check_names(
            [[describe({key: each}) for each in labels if each != NOT_SET] for key, labels in self.axes.items()]
        )
        return replace(self, appearance=appearance)

    def positions(self, key: str) -> dict[str, float] | None:
        """The number that each value of the key stands for, if all are numbers or quantities of one kind."""
        return _positions([label for label in self.axes[key] if label != NOT_SET])

    def in_order(self, key: str) -> list[str]:
        positions = self.positions(key)
        if positions is None:
            return sorted(self.axes[key], key=lambda label: self.place(key, label))
        return sorted(positions, key=positions.__getitem__) + [NOT_SET] * (NOT_SET in self.axes[key])

    def has_key(self, name: str) -> bool:
        return bool(self._keys_called(name))

    def key(self, name: str, option: str) -> str:
        """The swept key of that name, of which one part will do."""
        if len(matches := self._keys_called(name)) != 1:
            hint = suggest(name, self.axes) if self.axes else "no setting differs between these runs"
            raise InputError(f"{option} {name}: not one of the keys that vary; {hint}")
        return matches[0]

    def where(self, key: str, labels: Sequence[str]) -> "Study":
        for label in labels:
            if label not in self.axes[key]:
                raise InputError(f"--where {key}={label}: no run has that value; {suggest(label, self.axes[key])}")
        runs, references = (
            [run for run in each if run.labels[key] in labels or (run.is_reference and run.labels[key] == NOT_SET)]
            for each in (self.runs, self.references)
        )
        fixed = self.fixed | ({key: labels[0]} if len(labels) == 1 < len(self.axes[key]) else {})
        return replace(self, axes=axes_of(runs, self.axes), runs=runs, fixed=fixed, references=references)

    def with_references_apart(self) -> "Study":
        """A figure draws them beside the settings, and not as further ones."""
        if not (runs := [run for run in self.runs if not run.is_reference]) or len(runs) == len(self.runs):
            return self
        references = [run for run in self.runs if run.is_reference]
        return replace(self, axes=axes_of(runs, self.axes), runs=runs, references=references)

    def reference_groups(self) -> list[Group]:
        """Each is labelled by its kind, and by the keys in which those of a kind differ."""
        axes = axes_of(list(self.references), self.axes)
        return replace(self, axes=axes, runs=list(self.references)).groups([REFERENCE])

    def _keys_called(self, name: str) -> list[str]:
        return [name] if name in self.axes else [key for key in self.axes if name in key.split(".")]


def is_hardware(key: str) -> bool:
    return key.partition(".")[0] in ("network", "compute")


def _positions(labels: list[str]) -> dict[str, float] | None:
    for parse in float, TIME.parse, BANDWIDTH.parse, SPEED.parse:
        with suppress(ValueError):
            return {label: float(parse(label)) for label in labels}
    return None


def chosen_values(groups: Sequence[Group]) -> str:
    """Such as "lr 0.1", or "lr 0.1 / 0.3" where the groups differ. A user's label is left as it is."""
    if any(name in group.appearance.labels for group in groups for name in group.names(group.labels)):
        return ""
    tuned = [group.runs[0].tuned for group in groups]
    labels = {key: dict.fromkeys(each[key] for each in tuned if each[key] != NOT_SET) for key in tuned[0]}
    return describe({key: " / ".join(found) or NOT_SET for key, found in labels.items()})


def describe(labels: Mapping[str, str]) -> str:
    words = []
    for key, label in labels.items():
        short = key.rpartition(".")[2]
        short = "full size" if key == FULL_SIZE else short
        if label != NOT_SET:
            words.append(
                label if short in SELF_EXPLAINING else f"{label} nodes" if short == "nodes" else f"{short} {label}"
            )
    return ", ".join(words)


def axes_of(runs: list[LabelledRun], keys: Iterable[str]) -> dict[str, list[str]]:
    return {key: list(dict.fromkeys(run.labels[key] for run in runs)) for key in keys}
