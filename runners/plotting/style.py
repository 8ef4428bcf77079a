"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from runners.storage.saving import replacing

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
}


@contextmanager
def panels(
    path: Path, count: int, title: str, share_y: bool = True, width: float = 1, margins: dict[str, float] | None = None
) -> Iterator[list[Axes]]:
    """A row of panels, saved to `path` once they have been drawn. `margins` spare the slow automatic layout."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(
            figsize=(PANEL_INCHES[0] * count * width, PANEL_INCHES[1]), layout=None if margins else "constrained"
        )
        figure.suptitle(title, parse_math=False)
        yield list(figure.subplots(1, count, sharey=share_y, squeeze=False, gridspec_kw=margins)[0])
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
