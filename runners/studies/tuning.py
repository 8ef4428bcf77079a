"""Choosing, for each setting of a sweep, the values of the keys in its [tune] table."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from netsim.errors import first_few
from runners.studies.outcomes import NOT_SET, SEED, TO_TARGET, LabelledRun, Tuning
from runners.studies.study import Study, describe


class Candidate(NamedTuple):
    """The runs of one setting with one value for each tuned key. They differ in their seed alone."""

    values: dict[str, str]
    runs: list[LabelledRun]
    scores: list[float]
    """Lower is better. A run that diverged, failed, was unpaid, or left the metric undefined has none."""

    @property
    def rank(self) -> tuple[int, float]:
        return len(self.runs) - len(self.scores), fmean(self.scores) if self.scores else math.inf


def rank_candidates(runs: Sequence[LabelledRun], metric: str, keys: Collection[str]) -> list[list[Candidate]]:
    """For each setting, the best first. Equals keep the order of the lists."""
    settings: dict[tuple[str, ...], dict[tuple[str, ...], Candidate]] = {}
    for run in runs:
        setting = tuple(label for key, label in run.labels.items() if key not in keys and key != SEED)
        values = {key: run.labels[key] for key in keys}
        candidate = settings.setdefault(setting, {}).setdefault(tuple(values.values()), Candidate(values, [], []))
        candidate.runs.append(run)
        # A reference has no other cost.
        number = "steps_to_target" if run.is_reference and metric in TO_TARGET else metric
        if run.outcome.competes_in(number) and (value := run.outcome.compared.get(number)) is not None:
            candidate.scores.append(value if run.outcome.metrics[number].direction == "min" else -value)
    return [sorted(candidates.values(), key=lambda each: each.rank) for candidates in settings.values()]


def mark_chosen(runs: Sequence[LabelledRun], tuning: Tuning | None) -> None:
    """Adds the column `chosen` to their details. Nothing is chosen for a setting of which no run has a score."""
    for candidates in rank_candidates(runs, tuning.metric, tuning.keys) if tuning else ():
        for place, candidate in enumerate(candidates):
            for run in candidate.runs:
                run.outcome.details["chosen"] = "true" if place == 0 and candidate.scores else "false"


def keep_chosen(study: Study, compared: Collection[str] = ()) -> Study:
    """Only the best candidate of each setting. Tuned keys that are `compared` count as swept ones."""
    if study.tuning is None or not (keys := [key for key in study.tuning.keys if key not in compared]):
        return study
    runs, troubles, untried = [], defaultdict(list), 0
    for candidates in rank_candidates(study.runs, study.tuning.metric, keys):
        best, metric = candidates[0], study.tuning.metric
        found = [] if best.scores else [f"no run has a {metric} to choose by"]
        missing = sum(not run.outcome.summary for each in candidates for run in each.runs)
        if missing:
            found.append("some runs failed or are missing, so the choice may change; finish them with --resume")
        untried += missing
        if not best.scores and metric in TO_TARGET and study.target:
            # Or a rival that misses the target would be shown at whichever value its list begins with.
            metric, all_runs = study.target.metric, [run for each in candidates for run in each.runs]
            best = rank_candidates(all_runs, metric, keys)[0][0]
            found[0] += f", so the candidate with the best {metric} is shown" * bool(best.scores)
        elif best.scores and not missing:
            equals = [each.values for each in candidates if each.rank == best.rank]
            found += [_edge(study, key, best.values[key]) for key in keys if len({each[key] for each in equals}) == 1]
        if sum(any(run.outcome.summary.get("ended_by") == metric for run in each.runs) for each in candidates) > 1:
            found.append(
                f"[stop] ended several candidates at the same {metric}, so the choice among them is chance; "
                "tune on time_s_to_target"
            )
        setting = {key: label for key, label in best.runs[0].labels.items() if key not in keys}
        # A setting without any result stays in sight, by its first candidate.
        tuned = best.values if best.scores else dict.fromkeys(keys, NOT_SET)
        for run in best.runs:
            runs.append(LabelledRun({key: run.labels[key] for key in setting}, run.outcome, tuned))
        for trouble in filter(None, found):
            troubles[trouble].append(describe({key: setting[key] for key in setting if key in study.factors}))
    warnings = [trouble + _for_settings(names) for trouble, names in troubles.items()]
    axes = {key: labels for key, labels in study.axes.items() if key not in keys}
    return replace(study, axes=axes, runs=runs, warnings=warnings, untried=untried)


def _edge(study: Study, key: str, label: str) -> str:
    """Nothing lies below zero, so that is no edge."""
    positions = study.positions(key) or {}
    if len(positions) < 2 or not positions.get(label):
        return ""
    side = {min(positions.values()): "smaller", max(positions.values()): "larger"}.get(positions[label])
    advice = f"if the key allows it, add a {side} value and --resume"
    return f"the best {key}, {label}, is at the edge of its list; {advice}" if side else ""


def _for_settings(names: list[str]) -> str:
    return f" (for {first_few(names, '; ')})" if any(names) else ""
