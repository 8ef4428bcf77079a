"""The figures of one number for each setting, such as its time to a target: ranked, or against a key or a number."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from netsim.errors import InputError
from runners.plotting.reference_lines import draw_references
from runners.plotting.style import (
    COLOURS,
    LINE_INCHES,
    MARKERS,
    colour_of,
    frame,
    keep_in_view,
    legend_entry,
    looks,
    use_log_scale,
    wrapped,
)
from runners.studies.outcomes import NOT_SET, TO_TARGET
from runners.studies.study import GAP, NODES, Group, Study, chosen_values

# Values that span more than this factor get a logarithmic axis.
WIDEST_LINEAR = 8
NAME_CHARACTERS = 30
FIT: dict[str, Any] = {"linestyle": ":", "linewidth": 0.9}
HOLLOW: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white"}


def draw_ranking(study: Study, number: str, keys: list[str]) -> Figure:
    """Each setting on a line of its own, the best on top, after those that the user puts first."""
    sign = -1 if study.definitions[number].direction == "max" else 1
    groups = study.groups(keys)
    groups.sort(key=lambda group: np.nan_to_num(sign * study.spread(group, number)[0], nan=np.inf))
    # The mean of the seeds that happen to have a result flatters a setting, so tuning's order holds here too.
    groups.sort(key=lambda group: np.isnan(group.competing_values(number)).mean())
    groups.sort(key=lambda group: [study.place(*each) for each in group.labels.items()])
    names = [wrapped(legend_entry(group.name(keys), chosen_values([group])), NAME_CHARACTERS) for group in groups]
    heights = LINE_INCHES * np.array([1.2 + 0.8 * name.count("\n") for name in names])
    places = np.cumsum(heights) - heights / 2
    with frame(_title(study, number), study, height=0.6 + heights.sum(), named_axes="y") as drawn:
        (panel,) = drawn.axes
        for place, group in zip(places, groups, strict=True):
            mean, error = study.spread(group, number)
            panel.errorbar(mean, place, xerr=error, color=colour_of(group, COLOURS[0]), marker="o", markersize=4)
        draw_references(drawn, study, number, upright=True)
        panel.set_yticks(places, names)
        panel.set(ylim=(heights.sum(), 0), xlabel=study.label_of(number))
        _scale(panel, "x", [study.spread(group, number)[0] for group in groups])
        low, high = panel.get_xlim()
        middle = np.sqrt(low * high) if panel.get_xscale() == "log" else (low + high) / 2
        for place, group in zip(places, groups, strict=True):
            if remark := _remarks(group, number):
                # At the side that its point leaves free.
                at, side = (0.01, "left") if study.spread(group, number)[0] > middle else (0.99, "right")
                across = panel.get_yaxis_transform()
                panel.text(at, place, remark, transform=across, ha=side, va="center", color="0.4", size="small")
    return drawn.figure


def draw_against_number(study: Study, x: str, number: str, keys: list[str]) -> Figure:
    """A point for each setting. Those without a value sit on the upper edge."""
    groups = study.groups(keys)
    with frame(_title(study, number), study) as drawn:
        (panel,) = drawn.axes
        for group, look in zip(groups, looks(groups, keys), strict=True):
            look = look | {"linestyle": "", "markersize": 5}
            _draw_points(panel, study, [study.spread(group, x)[0]], [group], number, look)
            drawn.legend[legend_entry(group.name(keys), chosen_values([group]), _remarks(group, number))] = Line2D(
                [], [], **look
            )
        draw_references(drawn, study, number)
        panel.set(xlabel=_x_label(study, x), ylabel=study.label_of(number))
        for which, name in ("x", x), ("y", number):
            _scale(panel, which, [study.spread(group, name)[0] for group in groups])
    return drawn.figure


def draw_power_law(study: Study, x: str, number: str, keys: list[str]) -> Figure:
    """A curve on logarithmic axes for each value of the keys, with the straight line that fits it best."""
    groups = sorted(study.groups(keys), key=lambda group: study.spread(group, x)[0])
    firsts = list({group.name(keys): group for group in study.groups(keys)}.values())
    # Points that differ in a name, as graphs do, have their own markers, and no line between them.
    named = [key for key in study.factors if key not in keys and study.positions(key) is None]
    markers = dict(zip(dict.fromkeys(group.name(named) for group in study.groups(keys)), itertools.cycle(MARKERS)))
    with frame(_title(study, number), study) as drawn:
        (panel,) = drawn.axes
        for first, look in zip(firsts, looks(firsts, keys), strict=True):
            line = [group for group in groups if group.name(keys) == first.name(keys)]
            xs, ys = (np.array([study.spread(group, name)[0] for group in line]) for name in (x, number))
            shown = (xs > 0) & ~(ys <= 0)
            look = look | {"markersize": 4} | ({"linestyle": "", "marker": ""} if named else {})
            for name, marker in markers.items():
                if places := [at for at in np.flatnonzero(shown) if line[at].name(named) == name]:
                    own = look | ({"marker": marker} if named else {})
                    _draw_points(panel, study, list(xs[places]), [line[at] for at in places], number, own)
            # A mean of the seeds that happened to reach a target is too low.
            fitted = shown & ~np.isnan([group.values(number).sum() for group in line])
            remarks = [chosen_values(line), _draw_fit(panel, xs[fitted], ys[fitted], look["color"])]
            if 1 < fitted.sum() < len(line):
                remarks.append(f"from {fitted.sum()} of {len(line)} points")
            drawn.legend[legend_entry(first.name(keys), *remarks)] = Line2D([], [], **look | (FIT if named else {}))
        for name, marker in markers.items() if named else ():
            drawn.legend[name] = Line2D([], [], color="0.3", linestyle="", marker=marker, markersize=4)
        if not (panel.dataLim.x1 > 0 and panel.dataLim.y1 > 0):
            raise InputError(f"no run has both {x} and {number} above 0, as logarithmic axes need")
        draw_references(drawn, study, number)
        panel.set(xlabel=_x_label(study, x), ylabel=study.label_of(number))
        use_log_scale(panel, "x")
        use_log_scale(panel, "y")
    return drawn.figure


def _draw_fit(panel: Axes, xs: np.ndarray, ys: np.ndarray, colour: Any) -> str:
    """By least squares on the logarithms. Returns what the legend says of it."""
    if len(xs) < 2 or xs.max() < xs.min() * (1 + 1e-6):
        return "too few points for a slope"
    slope, intercept = np.polyfit(np.log(xs), np.log(ys), 1)
    along = np.geomspace(xs.min(), xs.max())
    panel.plot(along, np.exp(intercept) * along**slope, color=colour, **FIT)
    return f"slope {slope:z.2f}"


def _x_label(study: Study, x: str) -> str:
    return study.label_of(x) + " (over a period, if the graph varies)" * (x == GAP)


def draw_against_setting(study: Study, x: str, number: str, keys: list[str]) -> Figure:
    """A line for each of the other settings, along a key whose values are numbers or quantities.

    A setting that lacks the key is a level line.
    """
    positions = study.positions(x)
    assert positions is not None
    lines: dict[str, list[Group]] = {}
    for group in study.groups(keys):
        lines.setdefault(group.name(keys), []).append(group)
    with frame(_title(study, number), study) as drawn:
        (panel,) = drawn.axes
        for (name, groups), look in zip(lines.items(), looks([line[0] for line in lines.values()], keys), strict=True):
            along = [group for label in study.in_order(x) for group in groups if group.labels[x] == label != NOT_SET]
            look = look | {"markersize": 4 * bool(along)}
            if along:
                _draw_points(panel, study, [positions[group.labels[x]] for group in along], along, number, look)
            for group in (group for group in groups if group.labels[x] == NOT_SET):
                panel.axhline(study.spread(group, number)[0], **look)
            if entry := legend_entry(name, chosen_values(groups), "" if along else _remarks(groups[0], number)):
                drawn.legend[entry] = Line2D([], [], **look)
        if any(np.isnan(group.values(number)).any() for group in study.groups(keys)):
            drawn.legend["not every seed has a result; on the edge, none has"] = Line2D(
                [], [], color="k", marker="o", **HOLLOW
            )
        if x == NODES and number in ("time_s", "time_s_to_target") and min(positions.values()) > 0:
            first = min(study.groups(keys), key=lambda group: positions.get(group.labels[x], np.inf))
            nodes = np.geomspace(positions[first.labels[x]], max(positions.values()))
            ideal = study.spread(first, number)[0] * nodes[0] / nodes
            (drawn.legend["linear speed-up"],) = panel.plot(nodes, ideal, ":", color="0.5", linewidth=1)
        draw_references(drawn, study, number, along=x)
        _scale(panel, "x", list(positions.values()))
        lowest, *others = sorted(positions.values())
        if others and lowest == 0 < others[0] < others[-1] / WIDEST_LINEAR:
            panel.set_xscale("symlog", linthresh=others[0])
        _scale(panel, "y", [study.spread(group, number)[0] for group in study.groups(keys)])
        if number in study.metrics and any(run.outcome.worsened for run in study.runs):
            sound = [run.outcome.compared.get(number) for run in study.runs if run.outcome.verdict == "finished"]
            keep_in_view(panel, np.array(sound, dtype=float) / study.divisor_of(number))
        ticks = [label for label in study.in_order(x) if label != NOT_SET]
        room = max(2, 44 // (2 + max(map(len, ticks))))
        ticks = ticks[:: -(-len(ticks) // room)]
        panel.set_xticks([positions[label] for label in ticks], ticks)
        panel.set_xticks([], minor=True)
        panel.set(xlabel=x.rpartition(".")[2], ylabel=study.label_of(number))
    return drawn.figure


def _draw_points(
    panel: Axes, study: Study, xs: list[float], groups: list[Group], number: str, look: dict[str, Any]
) -> None:
    means, errors = zip(*(study.spread(group, number) for group in groups), strict=True)
    panel.errorbar(xs, means, yerr=np.hstack(errors), elinewidth=0.8, **look)
    for x, mean, group in zip(xs, means, groups, strict=True):
        if np.isnan(mean):
            panel.plot(x, 1, transform=panel.get_xaxis_transform(), clip_on=False, **(look | HOLLOW))
        elif np.isnan(group.values(number)).any():
            panel.plot(x, mean, zorder=3, **(look | HOLLOW))


def _remarks(group: Group, number: str) -> str:
    finished = sum(run.outcome.status == "finished" for run in group.runs)
    missed = finished - np.count_nonzero(~np.isnan(group.values(number))) if number in TO_TARGET else 0
    shortfall = "not reached" if missed == len(group.runs) else f"{missed} of {len(group.runs)} fell short"
    return ", ".join(filter(None, [group.trouble(), shortfall * bool(missed)]))


def _title(study: Study, number: str) -> str:
    return ". ".join(filter(None, [f"Target: {study.goal}" * (number in TO_TARGET), study.budget_note]))


def _scale(panel: Axes, which: str, values: list[float]) -> None:
    known = [value for value in values if not np.isnan(value)]
    if known and min(known) > 0 and max(known) > WIDEST_LINEAR * min(known):
        use_log_scale(panel, which)
