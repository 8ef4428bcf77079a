"""Keys that vary between runs without being swept themselves, as those within listed tables and cases do."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from netsim.errors import InputError
from runners.common.formatting import setting_label
from runners.common.user_code import short_name
from runners.studies.outcomes import CASE, NOT_SET
from runners.studies.study import Study, axes_of


def with_inner_key(study: Study, name: str, option: str) -> Study:
    """Makes the key of that name one of the study's, if it differs between the runs' scenarios."""
    scenarios = [{} if run.is_reference else run.outcome.read_scenario() for run in study.runs]
    called = dict.fromkeys(key for each in scenarios for key in each if name in (key, key.rpartition(".")[2]))
    varying = [key for key in called if len({repr(each.get(key)) for each in scenarios if each}) > 1]
    if len(varying) > 1:
        raise InputError(f"{option} {name}: several keys of that name vary; choose from {', '.join(varying)}")
    if not varying:
        return study
    (key,) = varying
    table, _, inner = key.rpartition(".")
    cases = _merged_cases(study, scenarios, key) if CASE in study.axes else {}
    runs = []
    for run, scenario in zip(study.runs, scenarios, strict=True):
        labels = run.labels | {key: short_name(setting_label(scenario.get(key, NOT_SET)))}
        # Tables that differ in this key alone become one, so that a line joins them.
        # A reference has no such key to tell it apart by, so it keeps its label.
        if table in labels and not run.is_reference:
            labels[table] = re.sub(rf"(^| ){re.escape(inner)}=.*?(?= \w+=|$)", "", labels[table]).strip() or NOT_SET
        if cases and not run.is_reference:
            labels[CASE] = cases[labels[CASE]]
        runs.append(replace(run, labels=labels))
    return replace(study, axes=axes_of(runs, [*study.axes, key]), runs=runs)


def _merged_cases(study: Study, scenarios: list[dict[str, Any]], key: str) -> dict[str, str]:
    """Likewise for cases, which are then called by all their names."""
    others: dict[str, list[str]] = defaultdict(list)
    for run, scenario in zip(study.runs, scenarios, strict=True):
        if not run.is_reference:
            others[run.labels[CASE]].append(repr(sorted((scenario | {key: None}).items())))
    return {name: " / ".join(each for each in others if others[each] == others[name]) for name in others}
