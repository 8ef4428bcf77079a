"""A map over two keys, on which each cell has the colour of the setting that wins there."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from runners.common.formatting import format_seconds
from runners.plotting.style import (
    CHARACTERS_AN_INCH,
    COLOURS,
    colour_of,
    frame,
    legend_entry,
    wrapped,
)
from runners.studies.study import Group, Study, chosen_values, describe

UNDECIDED, TIE = "some runs failed or are missing", "a tie"
HATCHES = ["", "///", "...", "xxx"]
MOST_LABELLED_COLUMNS = 6
TICK_CHARACTERS = 20


def draw_winner_map(study: Study, x: str, y: str, keys: list[str]) -> Figure:
    number = study.criterion()
    metric, goal = study.definitions[number], f"reach {study.goal}" if study.target else "finish its steps"
    is_metric, best = number in study.metrics, max if metric.direction == "max" else min
    title = f"The best {metric.label}" if is_metric else f"First to {goal}, and its time"
    nobody = "none reached the target" if study.target else "none has a result"
    columns, rows = study.in_order(x), study.in_order(y)
    values: dict[tuple[str, str], dict[str, float]] = {(column, row): {} for column in columns for row in rows}
    undecided = {
        (run.labels[x], run.labels[y]): UNDECIDED for run in study.runs if run.outcome.status in ("failed", "not run")
    }

    def name_of(group: Group) -> str:
        return group.name(keys) or metric.label

    def name_at(key: str, label: str) -> str:
        return study.appearance.labels.get(describe({key: label}), label)

    groups = study.groups(keys)
    for group in groups:
        # A setting that fell short or was unpaid with any seed has a mean of NaN, and cannot win.
        if not np.isnan(mean := group.competing_values(number).mean()):
            values[group.labels[x], group.labels[y]][name_of(group)] = mean

    def winner_of(field: dict[str, float]) -> str:
        first, *equals = [name for name, mean in field.items() if math.isclose(mean, best(field.values()))] or [nobody]
        return TIE if equals else first

    winners = {cell: winner_of(field) for cell, field in values.items()} | undecided
    names = [name for name in dict.fromkeys(winners.values()) if name not in (nobody, UNDECIDED, TIE)]
    colours = {name_of(group): partial(colour_of, group) for group in groups}
    fills: dict[str, dict[str, Any]] = {
        nobody: {"facecolor": "0.92"},
        TIE: {"facecolor": "0.6"},
        UNDECIDED: {"facecolor": "0.75", "hatch": "\\\\\\"},
    } | {
        name: {
            "facecolor": _lighten(colours[name](COLOURS[index % len(COLOURS)])),
            "hatch": HATCHES[index // len(COLOURS) % len(HATCHES)],
        }
        for index, name in enumerate(names)
    }
    ticks = [name_at(x, column) for column in columns]
    longest = max(map(len, ticks))
    turned: dict[str, Any] = {
        "rotation": 40 if longest <= TICK_CHARACTERS else 90,
        "ha": "right",
        "rotation_mode": "anchor",
    }
    height = 2.7 + max(0, longest - TICK_CHARACTERS) / CHARACTERS_AN_INCH
    with frame(". ".join(filter(None, [title, study.budget_note])), study, height=height, named_axes="xy") as drawn:
        (panel,) = drawn.axes
        for (column, row), winner in winners.items():
            centre = columns.index(column), rows.index(row)
            panel.add_patch(Rectangle((centre[0] - 0.5, centre[1] - 0.5), 1, 1, edgecolor="white", **fills[winner]))
            if winner in names and max(len(columns), len(rows) - 4) <= MOST_LABELLED_COLUMNS:
                value = values[column, row][winner]
                text = metric.format(value) if is_metric else format_seconds(value, 3)
                panel.text(*centre, text, ha="center", va="center", size="small")
        for name in dict.fromkeys(winners.values()):
            won = [each for each in groups if winners[each.labels[x], each.labels[y]] == name == name_of(each)]
            drawn.legend[legend_entry(name, chosen_values(won) if won else "")] = Patch(
                edgecolor="white", **fills[name]
            )
        panel.set_xticks(range(len(columns)), ticks, **turned if len("".join(ticks)) > 30 else {})
        panel.set_yticks(range(len(rows)), [wrapped(name_at(y, row), TICK_CHARACTERS) for row in rows])
        panel.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
        panel.set(xlabel=x.rpartition(".")[2], ylabel=y.rpartition(".")[2])
        panel.grid(False)
    return drawn.figure


def _lighten(colour: str) -> tuple[float, ...]:
    """So that black text can be read on it."""
    return tuple(0.35 + 0.65 * part for part in to_rgb(colour))
