"""The part of a study that `--x`, `--y`, `--by` and `--where` ask for."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from netsim.errors import InputError
from runners.common.metrics import BUSIEST
from runners.scenario.stopping import Budget
from runners.studies.appearance import Appearance
from runners.studies.formulas import is_formula, with_formula
from runners.studies.inner_keys import with_inner_key
from runners.studies.loading import load_study
from runners.studies.outcomes import NOT_SET
from runners.studies.study import SHORT_NAMES, Study
from runners.studies.tuning import keep_chosen


class Query(NamedTuple):
    folders: list[Path]
    xs: Sequence[str] = ()
    ys: Sequence[str] = ()
    by: Sequence[str] = ()
    where: Sequence[str] = ()
    all_candidates: bool = False
    appearance: Appearance = Appearance()
    budget: Budget = Budget()


class Selection(NamedTuple):
    study: Study
    x: str | None
    ys: list[str]
    by: list[str]
    """Whole keys."""


def select(query: Query) -> Selection:
    study = load_study(query.folders, query.budget.limits)
    if len(query.xs) > 1:
        raise InputError(f"--x {query.xs[1]}: a figure has one --x; name a second key with --y or --by")
    if query.all_candidates and study.tuning is None:
        raise InputError(
            f"--all: {query.folders[0]} is no sweep with a [tune] table, so all its runs are shown; remove it"
        )
    ys = [name for names in query.ys for name in ([names] if names in study.numbers else names.split(","))]
    on_axes = [*(("--x", name) for name in query.xs), *(("--y", name) for name in ys)]
    by = [name for names in query.by for name in names.split(",")]
    conditions = list(map(_condition, query.where))
    for option, name in [*on_axes, *(("--by", name) for name in by), *(("--where", name) for name, _ in conditions)]:
        study = _knowing(study, name, option)

    wanted: dict[str, list[str]] = {}
    for name, label in conditions:
        wanted.setdefault(study.key(name, "--where"), []).append(label)
    by = [study.key(name, "--by") for name in by]
    along = [study.key(name, option) for option, name in on_axes if _is_tuned(study, name)]
    study = study if query.all_candidates else keep_chosen(study, compared=[*wanted, *by, *along])
    study = study.shown_as(query.appearance)
    for key, labels in ({key: [each for each in study.axes[key] if each != NOT_SET] for key in along} | wanted).items():
        study = study.where(key, labels)
    named = {*query.xs, *ys, *query.budget.limits} & {"busiest", BUSIEST, f"{BUSIEST}_to_target"}
    if named and (earlier := [run for run in study.runs if run.outcome.summary and BUSIEST not in run.outcome.table]):
        raise InputError(
            f"{min(named)}: {earlier[0].outcome.folder.path} is from a release that did not count each node's bytes; "
            "run it again"
        )
    if not study.summaries:
        raise InputError(f"{query.folders[0]} holds no finished run to plot")
    return Selection(study, next(iter(query.xs), None), ys, by)


def _knowing(study: Study, name: str, option: str) -> Study:
    """With the key or the number of that name, if it has to be made first."""
    is_axis = option in ("--x", "--y")
    if study.has_key(name) or (is_axis and name.lower() in SHORT_NAMES) or (option == "--y" and name in study.numbers):
        return study
    if is_axis and name not in study.numbers and is_formula(name):
        return with_formula(study, name, option)
    return with_inner_key(study, name, option)


def _is_tuned(study: Study, name: str) -> bool:
    return study.tuning is not None and any(name in (key, *key.split(".")) for key in study.tuning.keys)


def _condition(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise InputError(f"--where {text}: expected KEY=VALUE, such as topology.kind=ring")
    return name.strip(), label.strip()
