"""A metric over the course of the runs, against steps, time or MB sent."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from runners.plotting.run_figures import cost_label
from runners.plotting.style import Frame, frame, legend_entry, looks, plain, use_log_scale
from runners.studies.study import Group, Study
from runners.tasks.base import Curve

# Where the runs' costs differ by more than this factor, a linear axis would hide the cheap ones.
WIDEST_LINEAR = 4
BAND: dict[str, Any] = {"linewidth": 3, "alpha": 0.25, "zorder": 1}


def draw_curves(path: Path, study: Study, costs: Sequence[str], metric: str, keys: list[str]) -> None:
    groups = study.groups(keys)
    seeds = max(len(group.runs) for group in groups)
    backends = {summary["backend"] for summary in study.summaries}
    title = f"Mean and range of {seeds} seeds" if seeds > 1 else ""
    with frame(path, title, study, panels=len(costs)) as drawn:
        for panel, cost in zip(drawn.axes, costs, strict=True):
            ends = []
            for group, look in zip(groups, looks(groups, keys), strict=True):
                del look["marker"]
                ends += _draw_group(panel, study, group, cost, metric, look)
                if entry := legend_entry(group.name(keys), group.trouble(), "zero" * _is_zero(study, group, metric)):
                    drawn.legend[entry] = Line2D([], [], **look)
            panel.set_xlabel(cost_label(cost, backends))
            spent = [end for end in ends if end > 0]
            if spent and max(spent) > WIDEST_LINEAR * min(spent):
                use_log_scale(panel, "x")
        _finish(drawn, study, metric)
        if "step" in costs:
            _draw_guides(drawn, drawn.axes[list(costs).index("step")], groups, metric, keys)


def _draw_guides(drawn: Frame, panel: Axes, groups: list[Group], metric: str, keys: list[str]) -> None:
    limits, dashes = panel.get_ylim(), itertools.cycle(["--", ":"])
    for task in dict.fromkeys(run.outcome.task for group in groups for run in group.runs):
        outcomes = [[run.outcome for run in group.runs if run.outcome.task is task] for group in groups]
        for guide in task.guides(metric, [[Curve(each.summary, each.table) for each in own] for own in outcomes]):
            if guide.group is None:
                use_log_scale(panel, "x")
                (drawn.legend[guide.label],) = panel.plot(guide.steps, guide.values, next(dashes), color="0.3", lw=1)
            else:
                panel.plot(guide.steps, guide.values, color=looks(groups, keys)[guide.group]["color"], **BAND)
                drawn.legend[guide.label] = Line2D([], [], color="k", **BAND)
    panel.set_ylim(limits)


def _is_zero(study: Study, group: Group, metric: str) -> bool:
    vanishes = study.definitions[metric].vanishes
    return vanishes and all((run.outcome.table.get(metric, np.ones(1)) == 0).all() for run in group.runs)


def _draw_group(panel: Axes, study: Study, group: Group, cost: str, metric: str, look: dict[str, Any]) -> list[float]:
    """Returns the costs at which its curves end."""
    whole: list[tuple[np.ndarray, np.ndarray]] = []
    cut: list[tuple[np.ndarray, np.ndarray]] = []
    for run in group.runs:
        if metric in (table := run.outcome.table):
            values = table[metric]
            if study.definitions[metric].vanishes:
                # Nodes start in agreement, and all-reduce keeps them so, but a logarithmic axis has no zero.
                values = np.where(values.cumsum() > 0, values, np.nan)
            curve = table[cost] / study.definitions[cost].divisor, values
            (whole if run.outcome.status == "finished" else cut).append(curve)
    # A diverged run would drag the mean about, so it is drawn on its own, ending in a cross.
    for x, y in cut:
        panel.plot(x, y, **look, marker="x", markevery=[-1], linewidth=0.7)
    if whole:
        rows = min(len(x) for x, _ in whole)
        xs, ys = (np.array([curve[part][:rows] for curve in whole]) for part in (0, 1))
        panel.plot(xs.mean(0), ys.mean(0), **look, marker="o" * (rows == 1))
        if len(whole) > 1:
            panel.fill_between(xs.mean(0), ys.min(0), ys.max(0), color=look["color"], alpha=0.15, linewidth=0)
    return [x[-1] for x, _ in whole]


def _finish(drawn: Frame, study: Study, metric: str) -> None:
    first = drawn.axes[0]
    first.set_ylabel(plain(study.definitions[metric].label))
    target = study.target.value if study.target is not None and study.target.metric == metric else None
    curves = [np.asarray(line.get_ydata()) for line in first.lines if np.isfinite(line.get_ydata()).any()]
    if study.definitions[metric].vanishes:
        if curves:
            use_log_scale(first, "y")
    elif later := [curve[1 + len(curve) // 25 :].min() for curve in curves if len(curve) > 5]:
        # The barely trained model lies far below the rest, and would squeeze the differences out of sight.
        top = max([curve.max() for curve in curves] + [target] * (target is not None))
        if (span := top - min(later)) > 0:
            first.set_ylim(min(later) - 0.1 * span, top + 0.15 * span)
    if target is not None:
        for panel in drawn.axes:
            drawn.legend["target"] = panel.axhline(target, color="0.6", linewidth=0.7, zorder=1)
