"""The figures of a one-versus-all run."""

from typing import Any

import numpy as np

from runners.common.formatting import format_bytes, format_seconds
from runners.plotting.chart import use_log_scale
from runners.plotting.style import COLOURS, panels
from runners.storage.results import CONVERGENCE_FIGURE, LABELS, SPARSITY_FIGURE, RunFolder

FAMILIES = {"p": "precision", "ndcg": "nDCG", "psp": "propensity-scored precision"}


def draw_ranking_metrics(folder: RunFolder, summary: dict[str, Any], run: str) -> None:
    """In the place of a course of convergence, since the model exists only after the final gather."""
    title = f"{run}: trained in {format_seconds(summary['time_s'])}, {format_bytes(summary['bytes_sent'])} sent"
    with panels(folder.path / CONVERGENCE_FIGURE, len(FAMILIES), title) as axes:
        for panel, (family, label) in zip(axes, FAMILIES.items(), strict=True):
            scores = {
                "top " + name.removeprefix(f"{family}_at_"): np.nan if value is None else value
                for name, value in summary["metrics"].items()
                if name.startswith(f"{family}_at_")
            }
            panel.bar_label(panel.bar(list(scores), list(scores.values()), width=0.6), fmt="%.3f")
            panel.set(xlabel=label, ylim=(0, 1.08))
            panel.grid(False, axis="x")
        axes[0].set_ylabel("on the test rows")


def draw_sparsity(folder: RunFolder, run: str) -> None:
    """A label's weights and active rows follow its positives, and not the size of the data."""
    labels = folder.read_table(LABELS)
    shown = labels["positives"] > 0
    positives = labels["positives"][shown]
    columns = {"nonzero_weights": "non-zero weights", "active_rows": "active rows"}
    with panels(folder.path / SPARSITY_FIGURE, 2, f"{run}: a point for each label", share_y=False) as axes:
        for panel, (column, label) in zip(axes, columns.items(), strict=True):
            counts = np.maximum(labels[column][shown], 1)
            panel.plot(positives, counts, ".", markersize=3, alpha=float(np.clip(500 / len(counts), 0.1, 1)))
            if np.ptp(positives) > 0 and np.ptp(counts) > 0:
                power, scale = np.polyfit(np.log(positives), np.log(counts), 1)
                ends = np.array([positives.min(), positives.max()])
                panel.plot(ends, np.exp(scale) * ends**power, color=COLOURS[1], label=f"fit: power {power:.2f}")
                panel.legend(loc="upper left")
            panel.set(xlabel="positive training rows", ylabel=label)
            for which in "xy":
                use_log_scale(panel, which)
