"""A sweep's reference runs, as lines beside the settings in any figure."""

import itertools
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from runners.plotting.style import (
    Frame,
    colour_of,
    legend_entry,
)
from runners.studies.outcomes import ALONE, REFERENCE
from runners.studies.study import Group, Study, chosen_values

REFERENCE_DASHES = [(0, (5, 2)), (0, (5, 1.5, 1, 1.5)), (0, (2, 2)), (0, (8, 2))]


def draw_references(drawn: Frame, study: Study, number: str, along: str = "", upright: bool = False) -> None:
    """Their final values, as level lines. Those that differ in the key `along` the x axis make a curve."""
    lines: dict[str, list[Group]] = {}
    for group in study.reference_groups():
        if not np.isnan(group.values(number)).all():
            lines.setdefault(group.name(key for key in reversed(group.labels) if key != along), []).append(group)
    for (name, groups), dashes in zip(lines.items(), itertools.cycle(REFERENCE_DASHES)):
        shade = "0.45" if groups[0].labels[REFERENCE] == ALONE else "k"
        look: dict[str, Any] = {"color": colour_of(groups[0], shade), "linestyle": dashes, "linewidth": 0.9}
        values = [study.spread(group, number)[0] for group in groups]
        for panel in drawn.axes:
            if along in groups[0].labels:
                xs = np.array([(study.positions(along) or {})[group.labels[along]] for group in groups])
                panel.plot(np.sort(xs), np.array(values)[np.argsort(xs)], **look)
            else:
                (panel.axvline if upright else panel.axhline)(values[0], **look)
        drawn.legend[legend_entry(name, chosen_values(groups), groups[0].trouble())] = Line2D([], [], **look)
