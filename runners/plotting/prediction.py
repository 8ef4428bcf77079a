"""Predicted beside measured time."""

from pathlib import Path

from matplotlib.ticker import MaxNLocator

from runners.common.formatting import display_unit, format_seconds, full_size_notes
from runners.plotting.style import COLOURS, panels
from runners.storage.results import METRICS, RunFolder

SIDES = "predicted", "measured"


def draw_comparison(path: Path, runs: list[RunFolder], splits: list[dict[str, float]], error: float) -> None:
    """How each run's time splits, and how its clock advanced, if it was read along the way."""
    summary, tables = runs[1].read_summary(), [run.read_table(METRICS) for run in runs]
    has_curves = all(len(table["step"]) > 1 for table in tables)
    title = f"{summary['algorithm']}, {summary['topology']} of {summary['nodes']}: error {error:+.1%}"
    unit = display_unit("s", [split["total"] for split in splits])
    notes = full_size_notes(run.read_summary() for run in runs)
    with panels(path, 1 + has_curves, title, width=1.15, notes=notes) as axes:
        below = [0.0, 0.0]
        for part, colour in ("compute", COLOURS[2]), ("communication", COLOURS[4]):
            seconds = [split[part] / unit.size for split in splits]
            bars = axes[0].bar(SIDES, seconds, width=0.6, bottom=below, color=colour, label=part)
            below = seconds
        axes[0].bar_label(bars, [format_seconds(split["total"], 3) for split in splits], padding=2)
        axes[0].set(ylabel=f"time ({unit.name})", ylim=(0, 1.3 * max(split["total"] for split in splits) / unit.size))
        axes[0].grid(visible=False, axis="x")
        axes[0].legend(loc="upper center", ncols=2)
        if has_curves:
            for side, table, style in zip(SIDES, tables, ("--", "-"), strict=True):
                axes[1].plot(table["step"], table["time_s"] / unit.size, style, label=side)
            axes[1].set_xlabel("steps")
            axes[1].xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes[1].legend(loc="upper left")
