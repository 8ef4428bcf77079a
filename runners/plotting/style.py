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
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogFormatter, LogLocator, NullFormatter

from netsim.errors import InputError
from runners.common.formatting import full_size_notes
from runners.storage.saving import replacing
from runners.studies.appearance import Appearance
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
    # TrueType, since publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    # Any label may hold a user's text.
    "text.parse_math": False,
}
COLUMN_INCHES, PAGE_INCHES, PANEL_HEIGHT_INCHES, LINE_INCHES = 3.4, 7.0, 2.3, 0.15
LOWEST_PANEL_INCHES, RANKING_SQUEEZE = 0.9, 0.85
CHARACTERS_AN_INCH, HANDLE_CHARACTERS = 15, 6
NAME_END = 14
NOTE_SHARE = 0.06
"""Of a figure's height."""
LOWEST_POWER = -200
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
DASHES = ["-", "--", ":", "-."]
MARKERS = "osD^vPh<>*p"
PAPER_STYLE = STYLE | {"font.size": 8, "lines.linewidth": 1.3, "savefig.dpi": 220}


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
        _write_powers(figure)
        save(figure, path)


class PowerFormatter(LogFormatter):
    """Labels the ticks that matplotlib would, but needs no mathematics to write a power of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if x == 0 or not super().__call__(abs(x), pos):
            return "0" * bool(x == 0)
        factor, power = f"{x:.3e}".split("e")
        label = f"{float(factor):g}\N{MULTIPLICATION SIGN}10{str(int(power)).translate(SUPERSCRIPTS)}"
        return self.fix_minus(re.sub("^(-?)1\N{MULTIPLICATION SIGN}", r"\1", label))


def _write_powers(figure: Figure) -> None:
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter(PowerFormatter())
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(PowerFormatter())


def save(figure: Figure, path: Path) -> None:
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


def keep_in_view(panel: Axes, values: np.ndarray) -> None:
    """Limits the y axis to these values, so that lines which blow up leave the figure instead of flattening it."""
    transform = panel.yaxis.get_transform()
    places = transform.transform(values)
    if len(places := places[np.isfinite(places)]) and (margin := 0.1 * np.ptp(places)):
        panel.set_ylim(*transform.inverted().transform([places.min() - margin, places.max() + margin]))
        if panel.get_yscale() == "log":
            use_log_scale(panel, "y")


class PaperFigure(Figure):
    """Keeps its style in a user's hands, as matplotlib makes ticks and embeds fonts only when it saves."""

    def savefig(self, *args: Any, **options: Any) -> None:
        _write_powers(self)
        with matplotlib.rc_context(PAPER_STYLE):  # type: ignore[arg-type]
            super().savefig(*args, **options)


@dataclass
class Frame:
    figure: Figure
    axes: list[Axes]
    legend: dict[str, Artist] = field(default_factory=dict)


@contextmanager
def frame(
    title: str, study: Study, panels: int = 1, height: float = PANEL_HEIGHT_INCHES, named_axes: str = ""
) -> Iterator[Frame]:
    """`height` is that of the panels, with their labels. `named_axes` have names at their ticks, and no numbers."""
    appearance = study.appearance
    for which in named_axes:
        appearance.refuse([f"{which}lim", f"{which}scale"], f"this figure's {which} axis has names; remove it")
    if panels > 1:
        appearance.refuse(["xlim", "xlabel"], f"this figure has {panels} x axes; choose one with --x")
    width = appearance.size[0] if appearance.size else COLUMN_INCHES if panels == 1 else PAGE_INCHES
    with matplotlib.rc_context(PAPER_STYLE):  # type: ignore[arg-type]
        figure = PaperFigure(layout="constrained")
        drawn = Frame(figure, list(figure.subplots(1, panels, sharey=True, squeeze=False)[0]))
        yield drawn
        for panel in drawn.axes:
            _set_axis(panel, "x", appearance)
        _set_axis(drawn.axes[0], "y", appearance)
        _write_powers(figure)
        characters = int(width * CHARACTERS_AN_INCH)
        text_inches = LINE_INCHES * (_add_title(figure, title, study, characters) + _add_legend(drawn, characters))
        # A ranking needs a line for each name.
        least = text_inches + (RANKING_SQUEEZE * height if named_axes == "y" else LOWEST_PANEL_INCHES)
        if appearance.size and appearance.size[1] < least:
            raise InputError(
                f"size: at this width, the title, the legend and the axes need {least:.2f} inches of height"
            )
        figure.set_size_inches(appearance.size or (width, height + text_inches))
        # Without the x axis's ticks and label.
        panel_inches = figure.get_figheight() - text_inches - 2 * LINE_INCHES
        for panel in drawn.axes:
            for axis, inches in (panel.xaxis, width / panels), (panel.yaxis, panel_inches):
                lines = axis.get_label_text().split("\n")
                axis.set_label_text("\n".join(wrapped(line, int(inches * CHARACTERS_AN_INCH)) for line in lines))


def _set_axis(panel: Axes, which: str, appearance: Appearance) -> None:
    label, limits, scale = (getattr(appearance, which + option) for option in ("label", "lim", "scale"))
    axis = panel.xaxis if which == "x" else panel.yaxis
    if label is not None:
        axis.set_label_text(label)
    rescaled = scale not in (None, axis.get_scale())
    if scale == "log" and axis.get_data_interval()[1] <= 0:
        raise InputError(f"{which}scale: no value on this axis is above 0; remove it")
    if rescaled:
        panel.set(**{f"{which}scale": scale})
        panel.autoscale(axis=which)  # type: ignore[arg-type]
    is_logarithmic = axis.get_scale() == "log"
    if limits is not None:
        if is_logarithmic and any(limit is not None and limit <= 0 for limit in limits):
            raise InputError(f"{which}lim: a logarithmic axis lies above 0; raise it, or set {which}scale to linear")
        panel.set(**{f"{which}lim": limits})
        if axis.get_inverted():
            raise InputError(f"{which}lim: all that the figure shows lies beyond that limit; change it, or give both")
    if is_logarithmic and (rescaled or limits) and not isinstance(axis.get_major_locator(), FixedLocator):
        use_log_scale(panel, which)


def _add_title(figure: Figure, title: str, study: Study, characters: int) -> int:
    """Returns how many lines it takes. A user's title leaves only the note without which costs would mislead."""
    labels, own = study.appearance.labels, study.appearance.title
    fixed = ", ".join(labels.get(name, name) for key in study.fixed if (name := describe({key: study.fixed[key]})))
    headings, notes = ([title, fixed], study.notes) if own is None else ([own], full_size_notes(study.summaries))
    # Notes make a long title, which is then set smaller.
    size, room = ("small", int(characters * 1.2)) if notes else ("medium", characters)
    if lines := [line for text in (*headings, *notes) for line in textwrap.wrap(text, room)]:
        figure.suptitle("\n".join(lines), size=size)
    return len(lines)


def _add_legend(drawn: Frame, characters: int) -> int:
    """Returns how many lines it takes."""
    if not (labels := [wrapped(label, characters - HANDLE_CHARACTERS) for label in drawn.legend]):
        return 0

    def columns_of(count: int) -> list[list[str]]:
        return [list(column) for column in np.array_split(labels, count)]

    def fits(count: int) -> bool:
        return sum(HANDLE_CHARACTERS + max(map(len, column)) for column in columns_of(count)) <= characters

    count = max(filter(fits, range(1, len(labels) + 1)), default=1)
    # As few columns as give the same number of rows.
    count = math.ceil(len(labels) / math.ceil(len(labels) / count))
    drawn.figure.legend(
        list(drawn.legend.values()),
        labels,
        loc="outside lower center",
        ncols=count,
        columnspacing=1.2,
        labelspacing=0.3,
    )
    return max(sum(label.count("\n") + 1 for label in column) for column in columns_of(count))


def looks(groups: list[Group], keys: list[str]) -> list[dict[str, Any]]:
    """Colour tells the first key's values apart, and dashes the other keys', or the first's once colours run out."""
    firsts = [tuple(group.labels[key] for key in keys[:1]) for group in groups]
    others = [tuple(group.labels[key] for key in keys[1:]) for group in groups]
    colours, dashes = ([list(dict.fromkeys(labels)).index(label) for label in labels] for labels in (firsts, others))
    if max(colours) >= len(COLOURS) or max(dashes) >= len(DASHES):
        colours = list(range(len(groups)))
        dashes = [index // len(COLOURS) for index in colours]
    found: list[dict[str, Any]] = []
    for index, (group, colour, dash) in enumerate(zip(groups, colours, dashes, strict=True)):
        own = colour_of(group, COLOURS[colour % len(COLOURS)])
        # A user may give several settings one colour.
        taken = [look["linestyle"] for look in found if look["color"] == own]
        usual = DASHES[dash % len(DASHES)]
        linestyle = next((each for each in (usual, *DASHES) if each not in taken), usual)
        found.append({"color": own, "linestyle": linestyle, "marker": MARKERS[index % len(MARKERS)]})
    return found


def colour_of(group: Group, default: str) -> Any:
    colours = group.appearance.colors
    for name, colour in colours.items():
        if not is_color_like(colour):
            raise InputError(f"colors: {colour!r}, for {name}, is no colour; write one such as 'red' or '#0072B2'")
    return next((colours[name] for name in group.names(group.labels) if name in colours), default)


def shortened(name: str) -> str:
    """A node's name. Long ones often differ only in their last word."""
    return name if len(name) <= 2 * NAME_END else f"{name[:NAME_END]}\N{HORIZONTAL ELLIPSIS}{name[1 - NAME_END :]}"


def wrapped(text: str, characters: int) -> str:
    return textwrap.fill(text, max(characters, 1), break_on_hyphens=False)


def legend_entry(name: str, *remarks: str) -> str:
    said = ", ".join(filter(None, remarks))
    return f"{name} ({said})" if name and said else name or said
