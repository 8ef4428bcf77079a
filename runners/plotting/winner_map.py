"""Which setting is quickest at each pair of values of two keys, such as latency and bandwidth."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Rectangle

from runners.plotting.chart import frame, plain
from runners.plotting.style import COLOURS
from runners.studies.study import Study

NOBODY, UNDECIDED = "none reached the target", "some runs failed or are missing"
HATCHES = ["", "///", "...", "xxx"]
MOST_LABELLED_COLUMNS = 6


def draw_winner_map(path: Path, study: Study, x: str, y: str, keys: list[str]) -> None:
    number, goal = ("time_s_to_target", f"reach {study.goal}") if study.target else ("time_s", "finish its steps")
    columns, rows = study.in_order(x), study.in_order(y)
    times: dict[tuple[str, str], dict[str, float]] = {(column, row): {} for column in columns for row in rows}
    undecided = {
        (run.labels[x], run.labels[y]): UNDECIDED for run in study.runs if run.outcome.status in ("failed", "not run")
    }
    for group in study.groups(keys):
        # A setting that fell short with any seed has a mean of NaN, and cannot win.
        if not np.isnan(mean := group.values(number).mean()):
            times[group.labels[x], group.labels[y]][group.name(keys) or "time"] = mean
    winners = {cell: min(field, key=field.__getitem__, default=NOBODY) for cell, field in times.items()} | undecided
    names = [name for name in dict.fromkeys(winners.values()) if name not in (NOBODY, UNDECIDED)]
    fills: dict[str, dict[str, Any]] = {
        NOBODY: {"facecolor": "0.92"},
        UNDECIDED: {"facecolor": "0.75", "hatch": "\\\\\\"},
    } | {
        name: {
            "facecolor": _lighten(COLOURS[index % len(COLOURS)]),
            "hatch": HATCHES[index // len(COLOURS) % len(HATCHES)],
        }
        for index, name in enumerate(names)
    }
    with frame(path, f"First to {goal}, and its time", study, height=2.7) as drawn:
        (panel,) = drawn.axes
        for (column, row), winner in winners.items():
            centre = columns.index(column), rows.index(row)
            panel.add_patch(Rectangle((centre[0] - 0.5, centre[1] - 0.5), 1, 1, edgecolor="white", **fills[winner]))
            if winner in names and max(len(columns), len(rows) - 4) <= MOST_LABELLED_COLUMNS:
                panel.text(*centre, f"{times[column, row][winner]:.3g} s", ha="center", va="center", size="small")
        drawn.legend |= {name: Patch(edgecolor="white", **fills[name]) for name in dict.fromkeys(winners.values())}
        slanted: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len("".join(columns)) > 30 else {}
        )
        panel.set_xticks(range(len(columns)), list(map(plain, columns)), **slanted)
        panel.set_yticks(range(len(rows)), list(map(plain, rows)))
        panel.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
        panel.set(xlabel=x.rpartition(".")[2], ylabel=y.rpartition(".")[2])
        panel.grid(False)


def _lighten(colour: str) -> tuple[float, ...]:
    """So that black text can be read on it."""
    return tuple(0.35 + 0.65 * part for part in to_rgb(colour))
