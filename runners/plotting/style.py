"""The look that all figures share: a row of panels, or the frame of a comparison with its legend below."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, NullFormatter

from runners.storage.saving import replacing
from runners.studies.study import Group, Study, describe

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
PANEL_INCHES = 3.3, 2.9
STYLE = {
    "axes.prop_cycle": matplotlib.cycler(color=COLOURS),  # type: ignore[attr-defined]
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "grid.color": "0.9",
    "font.size": 9,
    "figure.titlesize": "medium",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "savefig.dpi": 150,
    # Any label may hold a user's text.
    "text.parse_math": False,
}
COLUMN_INCHES, PAGE_INCHES, PANEL_HEIGHT_INCHES, LINE_INCHES = 3.4, 7.0, 2.3, 0.15
CHARACTERS_AN_INCH = 15
NOTE_SHARE = 0.06
"""Of a figure's height."""
LOWEST_POWER = -200
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
DASHES = ["-", "--", ":", "-."]
MARKERS = "osD^vPh<>*p"
PAPER_STYLE = STYLE | {"font.size": 8, "lines.linewidth": 1.3, "savefig.dpi": 220, "pdf.fonttype": 42}


@contextmanager
def panels(
    path: Path,
    count: int,
    title: str,
    share_y: bool = True,
    width: float = 1,
    margins: dict[str, float] | None = None,
    notes: Sequence[str] = (),
) -> Iterator[list[Axes]]:
    """A row of panels, saved to `path` once they have been drawn. `margins` spare the slow automatic layout."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(
            figsize=(PANEL_INCHES[0] * count * width, PANEL_INCHES[1]), layout=None if margins else "constrained"
        )
        figure.suptitle(title)
        if notes:
            figure.supxlabel(" ".join(notes), size="small")
            margins = margins and margins | {"bottom": margins["bottom"] + NOTE_SHARE}
        yield list(figure.subplots(1, count, sharey=share_y, squeeze=False, gridspec_kw=margins)[0])
        _save(figure, path)


class PowerFormatter(LogFormatter):
    """Labels the ticks that matplotlib would, but needs no mathematics to write a power of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if x == 0 or not super().__call__(abs(x), pos):
            return "0" * bool(x == 0)
        factor, power = f"{x:.3e}".split("e")
        label = f"{float(factor):g}\N{MULTIPLICATION SIGN}10{str(int(power)).translate(SUPERSCRIPTS)}"
        return self.fix_minus(re.sub("^(-?)1\N{MULTIPLICATION SIGN}", r"\1", label))


def _save(figure: Figure, path: Path) -> None:
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter(PowerFormatter())
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(PowerFormatter())
    with replacing(path) as temporary:
        figure.savefig(temporary)


def use_log_scale(panel: Axes, which: str) -> None:
    """With plain numbers at the ticks, and enough of them where the range is narrow."""
    # Masked, or the line from a start at zero would run flat across the whole axis.
    (panel.set_xscale if which == "x" else panel.set_yscale)("log", nonpositive="mask")
    axis = panel.xaxis if which == "x" else panel.yaxis
    low, high = axis.get_view_interval()
    if high / low < 1e5:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())


def from_first_nonzero(values: np.ndarray) -> np.ndarray:
    """Nodes start in agreement. That zero is left out, or most logarithmic axes would have to make room for it."""
    begun = np.logical_or.accumulate(np.nan_to_num(values) != 0)
    return np.where(begun, values, np.nan) if begun.any() else values


def use_log_scale_for(panel: Axes, values: np.ndarray) -> None:
    """On the y axis. If the values reach zero, it turns linear below the smallest of the others, to show that too."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(sizes) and (values <= 0).any():
        lowest = max(math.floor(math.log10(sizes.min())), LOWEST_POWER)
        room = max(1, (math.log10(sizes.max()) - lowest) / 8)
        panel.set_yscale("symlog", linthresh=10.0**lowest, linscale=room)
        panel.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        panel.set_ylim(min(2 * np.nanmin(values), -0.3 * 10.0**lowest), 2 * max(np.nanmax(values), 10.0**lowest))
    elif len(sizes):
        use_log_scale(panel, "y")


@dataclass
class Frame:
    axes: list[Axes]
    legend: dict[str, Artist] = field(default_factory=dict)


@contextmanager
def frame(
    path: Path, title: str, study: Study, panels: int = 1, height: float = PANEL_HEIGHT_INCHES
) -> Iterator[Frame]:
    width = COLUMN_INCHES if panels == 1 else PAGE_INCHES
    characters = int(width * CHARACTERS_AN_INCH)
    # Notes make a long title, which is then set smaller.
    size, room = ("small", int(characters * 1.2)) if study.notes else ("medium", characters)
    lines = [line for text in (title, describe(study.fixed), *study.notes) for line in textwrap.wrap(text, room)]
    with matplotlib.rc_context(PAPER_STYLE):  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        drawn = Frame(list(figure.subplots(1, panels, sharey=True, squeeze=False)[0]))
        yield drawn
        figure.suptitle("\n".join(lines), size=size)
        labels = [textwrap.fill(label, characters - 6) for label in drawn.legend]
        columns = max(1, min(len(labels), characters // (7 + max(map(len, labels), default=0))))
        if labels:
            figure.legend(
                list(drawn.legend.values()),
                labels,
                loc="outside lower center",
                ncols=columns,
                columnspacing=1.2,
                labelspacing=0.3,
            )
        legend_lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
        figure.set_size_inches(width, height + LINE_INCHES * (len(lines) + legend_lines))
        _save(figure, path)


def looks(groups: list[Group], keys: list[str]) -> list[dict[str, Any]]:
    """Colour tells the first key's values apart, and dashes the other keys', or the first's once colours run out."""
    firsts = [tuple(group.labels[key] for key in keys[:1]) for group in groups]
    others = [tuple(group.labels[key] for key in keys[1:]) for group in groups]
    colours, dashes = ([list(dict.fromkeys(labels)).index(label) for label in labels] for labels in (firsts, others))
    if max(colours) >= len(COLOURS) or max(dashes) >= len(DASHES):
        colours = list(range(len(groups)))
        dashes = [index // len(COLOURS) for index in colours]
    return [
        {
            "color": COLOURS[colour % len(COLOURS)],
            "linestyle": DASHES[dash % len(DASHES)],
            "marker": MARKERS[index % len(MARKERS)],
        }
        for index, (colour, dash) in enumerate(zip(colours, dashes, strict=True))
    ]


def legend_entry(name: str, *remarks: str) -> str:
    said = ", ".join(filter(None, remarks))
    return f"{name} ({said})" if name and said else name or said
