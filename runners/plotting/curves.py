"""The course of a metric against steps, time or bytes, with a line for each setting."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from runners.plotting.reference_lines import draw_references
from runners.plotting.run_figures import cost_label
from runners.plotting.style import (
    Frame,
    frame,
    from_first_nonzero,
    keep_in_view,
    legend_entry,
    looks,
    use_log_scale,
    use_log_scale_for,
)
from runners.studies.study import Group, Study, chosen_values

# Where the runs' costs differ by more than this factor, a linear axis would hide the cheap ones.
WIDEST_LINEAR_COST = 4
BAND: dict[str, Any] = {"linewidth": 3, "alpha": 0.25, "zorder": 1}


def draw_curves(study: Study, costs: Sequence[str], metric: str, keys: list[str]) -> Figure:
    """Against steps, time or bytes sent."""
    groups = study.groups(keys)
    seeds = max(len(group.runs) for group in groups)
    backends = {summary["backend"] for summary in study.summaries}
    title = f"Mean and range of {seeds} seeds" if seeds > 1 else ""
    if reach := study.appearance.smooth:
        title = (f"{title}, smoothed" if title else "Smoothed") + f" over {2 * reach + 1} evaluations"
    with frame(title, study, panels=len(costs)) as drawn:
        for panel, cost in zip(drawn.axes, costs, strict=True):
            ends = []
            for group, look in zip(groups, looks(groups, keys), strict=True):
                del look["marker"]
                ends += _draw_group(panel, study, group, cost, metric, look)
                if entry := legend_entry(group.name(keys), chosen_values([group]), group.trouble()):
                    drawn.legend[entry] = Line2D([], [], **look)
            panel.set_xlabel(cost_label(cost, study.label_of(cost), backends))
            # A run that costs nothing would vanish from a logarithmic axis.
            if ends and max(ends) > WIDEST_LINEAR_COST * min(ends) > 0:
                use_log_scale(panel, "x")
        draw_references(drawn, study, metric)
        _scale_curves(drawn, study, metric)
        if "step" in costs:
            _draw_guides(drawn, drawn.axes[list(costs).index("step")], groups, metric, keys)
    return drawn.figure


def _draw_guides(drawn: Frame, panel: Axes, groups: list[Group], metric: str, keys: list[str]) -> None:
    limits, dashes = panel.get_ylim(), itertools.cycle(["--", ":"])
    for task in dict.fromkeys(run.outcome.task for group in groups for run in group.runs):
        outcomes = [[run.outcome for run in group.runs if run.outcome.task is task] for group in groups]
        for guide in task.guides(metric, [[(each.summary, each.table) for each in own] for own in outcomes]):
            if guide.group is None:
                use_log_scale(panel, "x")
                (drawn.legend[guide.label],) = panel.plot(guide.steps, guide.values, next(dashes), color="0.3", lw=1)
            else:
                panel.plot(guide.steps, guide.values, color=looks(groups, keys)[guide.group]["color"], **BAND)
                drawn.legend[guide.label] = Line2D([], [], color="k", **BAND)
    panel.set_ylim(limits)


def _draw_group(panel: Axes, study: Study, group: Group, cost: str, metric: str, look: dict[str, Any]) -> list[float]:
    """Returns the costs at which its curves end."""
    whole: list[tuple[np.ndarray, np.ndarray]] = []
    cut: list[tuple[np.ndarray, np.ndarray]] = []
    for run in group.runs:
        if {cost, metric} <= (table := run.outcome.table).keys():
            values = table[metric]
            if vanishes := study.definitions[metric].vanishes:
                values = from_first_nonzero(values)
            curve = table[cost] / study.divisor_of(cost), _smoothed(values, study.appearance.smooth, vanishes)
            (whole if run.outcome.summary["status"] == "finished" else cut).append(curve)
    # A diverged run would drag the mean about, so it is drawn on its own, ending in a cross.
    for x, y in cut:
        panel.plot(x, y, **look, marker="x", markevery=[-1], linewidth=0.7)
    if whole:
        rows = min(len(x) for x, _ in whole)
        xs, ys = (np.array([curve[part][:rows] for curve in whole]) for part in (0, 1))
        panel.plot(xs.mean(0), ys.mean(0), **look, marker="o" * (rows == 1))
        # Seeds that [stop] ended at different steps have no mean past the first of them.
        for x, y in (curve for curve in whole if len(curve[0]) > rows):
            panel.plot(x[rows - 1 :], y[rows - 1 :], **look, linewidth=0.5)
        if len(whole) > 1:
            # Many bands on top of each other would hide their lines.
            shade = min(0.15, 0.6 * len(group.runs) / len(study.runs))
            panel.fill_between(xs.mean(0), ys.min(0), ys.max(0), color=look["color"], alpha=shade, linewidth=0)
    return [x[-1] for x, _ in whole]


def _smoothed(values: np.ndarray, reach: int, logarithmic: bool) -> np.ndarray:
    """The window narrows towards the ends, so that the curve is not shifted, and starts and ends where it did."""
    if not reach:
        return values
    smoothed = values.copy()
    known = np.flatnonzero(~np.isnan(values))
    for place, row in enumerate(known):
        each = min(reach, place, len(known) - 1 - place)
        window = values[known[place - each : place + each + 1]]
        # The plain mean of values that fall geometrically is near their largest, and would move the curve.
        smoothed[row] = np.exp(np.log(window).mean()) if each and logarithmic and window.min() > 0 else window.mean()
    return smoothed


def _scale_curves(drawn: Frame, study: Study, metric: str) -> None:
    first = drawn.axes[0]
    first.set_ylabel(study.definitions[metric].label)
    target = study.target.value if study.target is not None and study.target.metric == metric else None
    curves = [np.asarray(line.get_ydata()) for line in first.lines if np.isfinite(line.get_ydata()).any()]
    if study.definitions[metric].vanishes:
        # With every seed's own values, which bound the bands.
        seeds = [from_first_nonzero(run.outcome.table.get(metric, np.empty(0))) for run in study.runs]
        use_log_scale_for(first, np.concatenate([*seeds, [target] * (target is not None)]))
    elif later := [curve[1 + len(curve) // 25 :].min() for curve in curves if len(curve) > 5]:
        # The barely trained model lies far below the rest, and would squeeze the differences out of sight.
        later += [level for group in study.reference_groups() if not np.isnan(level := study.spread(group, metric)[0])]
        later += [target] * (target is not None)
        top = max([curve.max() for curve in curves] + [target] * (target is not None))
        if (span := top - min(later)) > 0:
            first.set_ylim(min(later) - 0.1 * span, top + 0.15 * span)
    sound = [run.outcome.table.get(metric, np.empty(0)) for run in study.runs if not run.outcome.blew_up]
    if 0 < len(sound) < len(study.runs) and study.definitions[metric].direction == "min":
        keep_in_view(first, np.concatenate([*sound, [target] * (target is not None)]))
    if target is not None:
        for panel in drawn.axes:
            drawn.legend["target"] = panel.axhline(target, color="0.6", linewidth=0.7, zorder=1)
