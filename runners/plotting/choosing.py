"""Which figures suit a study, and which one `--x`, `--y` and `--by` ask for.

Runs are averaged over seeds and nothing else. Where other keys would make too many lines, each is held at
its middle value, and the figure says so.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from netsim.errors import InputError, suggest
from runners.common.metrics import BUSIEST
from runners.plotting.comparisons import draw_against_number, draw_against_setting, draw_power_law, draw_ranking
from runners.plotting.curves import draw_curves
from runners.plotting.run_figures import COST_COLUMNS
from runners.plotting.style import COLOURS
from runners.plotting.winner_map import draw_winner_map
from runners.studies.outcomes import NOT_SET
from runners.studies.study import GAP, NODES, SHORT_NAMES, TASK, Study, is_hardware

COST_NAMES = {"steps": "step", "time": "time_s", "mb": "bytes_sent", "busiest": BUSIEST}
LATENCY, BANDWIDTH = "network.latency", "network.bandwidth"
COMFORTABLE_LINES, MOST_LINES, MOST_RANKED = 12, 28, 200


class Chart(NamedTuple):
    name: str
    caption: str
    draw: Callable[[], Figure]


def chosen_chart(study: Study, x: str | None, ys: Sequence[str], by: list[str]) -> Chart:
    if len(ys) > 1:
        raise InputError(f"--y {ys[1]}: a figure has one --y; only a table (-o table.md) takes several")
    study, y = study.with_references_apart(), next(iter(ys), None)
    if x is None and y is None and study.factors and not _has_curves(study):
        x = study.factors[-1]
    is_ranking = x is None and y is not None and y not in study.metrics
    if not is_ranking and (x is None or COST_NAMES.get(x.lower(), x) in COST_NAMES.values()):
        if y is not None and y not in study.metrics:
            raise InputError(f"--y {y}: not a metric of these runs, as --x {x} needs; {suggest(y, study.metrics)}")
        costs = COST_COLUMNS if x is None else [COST_NAMES.get(x.lower(), x)]
        return _curves(study, costs, y or study.metrics[0], by)
    study.appearance.refuse(["smooth"], "this figure has no curves; choose --x steps, time or mb, or remove it")
    if x is None:
        return _ranking(study, study.number(y or "", "--y"), by)
    if not study.has_key(x):
        x_number = study.number(x, "--x")
        return _against_number(study, x_number, study.number(y or study.criterion(), "--y"), by)
    if y is not None and y not in study.numbers and y.lower() not in SHORT_NAMES and study.has_key(y):
        return _winner_map(study, study.key(x, "--x"), study.key(y, "--y"), by)
    key, number = study.key(x, "--x"), study.number(y or study.criterion(), "--y")
    if study.positions(key) is None:
        return _ranking(study, number, [key, *(other for other in by if other != key)])
    return _against_setting(study, key, number, by)


def sensible_charts(study: Study, by: list[str]) -> list[Chart]:
    study = study.with_references_apart()
    if TASK in study.factors and TASK not in by:
        # One task's numbers say nothing of another's.
        parts = {task: study.where(TASK, [task]) for task in study.axes[TASK]}
        return [
            chart._replace(name=f"{task}_{chart.name}", caption=f"{task}: {chart.caption}")
            for task, part in parts.items()
            if part.summaries
            for chart in sensible_charts(part, by)
        ]
    charts = []
    # The costs of a target that no run met would make empty figures.
    has_costs = study.target and any(run.outcome.numbers.get("time_s_to_target") is not None for run in study.runs)
    if {LATENCY, BANDWIDTH} < set(study.factors):
        charts.append(_winner_map(study, LATENCY, BANDWIDTH, [key for key in by if key not in (LATENCY, BANDWIDTH)]))
    if study.factors:
        charts.append(_ranking(study, study.criterion() if has_costs else study.metrics[0], by))
    if _has_curves(study) or not study.factors:
        charts += [_curves(study, [cost], study.metrics[0], by) for cost in COST_COLUMNS]
    charts += [
        _curves(study, ["step"], metric, by) for metric in study.metrics[1:] if study.definitions[metric].vanishes
    ]
    if len({summary["spectral_gap"] for summary in study.summaries}) > 1 and _has_curves(study):
        numbers = ["time_s_to_target", "bytes_to_target"] if has_costs else study.metrics[:1]
        charts += [_against_number(study, GAP, number, by) for number in numbers]
    for key in study.factors:
        if study.positions(key) is not None:
            plain_number = study.criterion(by_target=False) if key == NODES or is_hardware(key) else study.metrics[0]
            others = [other for other in by if other != key]
            charts.append(_against_setting(study, key, study.criterion() if has_costs else plain_number, others))
    return charts


def _curves(study: Study, costs: Sequence[str], metric: str, by: list[str]) -> Chart:
    study, keys = _narrow(study, by)
    names = [name for name, cost in COST_NAMES.items() if cost in costs]
    draw = partial(draw_curves, study=study, costs=costs, metric=metric, keys=keys)
    return Chart(f"{metric}_by_{'_'.join(names)}", f"{study.label_of(metric)} against {study.label_of(costs[0])}", draw)


def _ranking(study: Study, number: str, by: list[str]) -> Chart:
    # Settings are ranked on the same hardware, unless there are no others.
    if not all(map(is_hardware, study.factors)):
        for key in filter(is_hardware, study.factors):
            study = study if key in by else _hold(study, key)
    study, keys = _narrow(study, by, lines=MOST_LINES, most=MOST_RANKED)
    caption = f"{study.label_of(number)}, {'lowest' if number in study.formulas else 'best'} first"
    return Chart(number, caption, partial(draw_ranking, study=study, number=number, keys=keys))


def _against_number(study: Study, x: str, number: str, by: list[str]) -> Chart:
    along = _keys_that_move(study, x, by)
    is_curve = x in study.formulas or (x == GAP and bool(along) and all(map(study.positions, along)))
    study, keys = _narrow(study, by, along=along if is_curve else ())
    draw = partial(draw_power_law if is_curve else draw_against_number, study=study, x=x, number=number, keys=keys)
    return Chart(f"{number}_by_{x}", f"{study.label_of(number)} against {study.label_of(x)}", draw)


def _keys_that_move(study: Study, x: str, by: list[str]) -> list[str]:
    """Those that a curve against x runs along. Any other can tell curves apart, and those with names do so first."""
    points = [(group.labels, float(f"{group.values(x).mean():.9g}")) for group in study.groups(by)]
    held = list(by)
    for key in sorted(study.factors, key=lambda key: study.positions(key) is not None):
        places = {(*(labels[each] for each in (*held, key)), value) for labels, value in points if value == value}
        if len(places) > len({place[:-1] for place in places}):
            held.append(key)
    return [key for key in study.factors if key not in held]


def _against_setting(study: Study, key: str, number: str, by: list[str]) -> Chart:
    if key not in study.factors:
        raise InputError(
            f"--x {key}: needs a key other than the seed that varies; choose from {', '.join(study.factors)}"
        )
    study, keys = _narrow(study, by, along=[key])
    draw = partial(draw_against_setting, study=study, x=key, number=number, keys=keys)
    return Chart(f"{number}_by_{key.replace('.', '_')}", f"{study.label_of(number)} against {key}", draw)


def _winner_map(study: Study, x: str, y: str, by: list[str]) -> Chart:
    if x == y or not {x, y} <= set(study.factors):
        raise InputError(
            f"a map needs two different keys that vary; choose --x and --y from {', '.join(study.factors)}"
        )
    # Settings compete with each other; other hardware is a condition, not a competitor.
    rivals = by or [key for key in study.factors if not is_hardware(key) and key not in (NODES, x, y)]
    study, keys = _narrow(study, rivals, along=[x, y], lines=0, most=math.inf)
    return Chart("winner", f"the best for each {x} and {y}", partial(draw_winner_map, study=study, x=x, y=y, keys=keys))


def _narrow(
    study: Study, by: list[str], along: Sequence[str] = (), lines: int = COMFORTABLE_LINES, most: float = MOST_LINES
) -> tuple[Study, list[str]]:
    """The runs to draw, and the keys that tell their lines apart."""
    if taken := [key for key in by if key in along]:
        raise InputError(f"--by {taken[0]}: that key lies along an axis of this figure; name another")
    free = sorted((key for key in study.factors if key not in along), key=is_hardware)
    keys = list(by) or (free[:1] if lines else [])

    def count(keys: list[str]) -> int:
        return len({tuple(run.labels[key] for key in keys) for run in study.runs})

    if count(keys) > most:
        if by:
            raise InputError(f"--by {' '.join(by)} makes {count(keys)} lines, and {most} fit; choose some with --where")
        labels = study.axes[keys[0]]
        shown = labels[:: math.ceil(len(labels) / len(COLOURS))]
        study = study.where(keys[0], shown)
        study = replace(study, fixed=study.fixed | {f"only {len(shown)} of the values of": keys[0]})
    for key in free:
        if key not in keys and key in study.factors:
            if count([*keys, key]) <= max(lines, count(keys)):
                keys.append(key)
            else:
                study = _hold(study, key)
    return study, [key for key in keys if len(study.axes[key]) > 1]


def _hold(study: Study, key: str) -> Study:
    """Settings that lack the key stay."""
    lacking = [NOT_SET] * (NOT_SET in study.axes[key])
    labels = [label for label in study.axes[key] if label not in lacking]
    middle = labels[len(labels) // 2]
    return replace(study.where(key, [middle, *lacking]), fixed=study.fixed | {key: middle})


def _has_curves(study: Study) -> bool:
    """Runs that are evaluated only at their end have none."""
    return any(len(run.outcome.table.get("step", ())) > 1 for run in study.runs)
