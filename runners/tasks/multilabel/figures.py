"""The figures of a multilabel run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from runners.common.formatting import format_bytes, format_seconds
from runners.common.metrics import Metrics
from runners.storage.results import CONVERGENCE_FIGURE, LABELS, SPARSITY_FIGURE, RunFolder
from runners.tasks.base import TaskFigure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FAMILIES = {"p": "precision", "ndcg": "nDCG", "psp": "propensity-scored precision"}


def label_figures(run: RunFolder, summary: dict[str, Any], metrics: Metrics) -> list[TaskFigure]:
    def draw_scores(axes: list[Axes]) -> None:
        """In the place of a course of convergence, since the model exists only after the final gather."""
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

    def draw_sparsity(axes: list[Axes]) -> None:
        """What a label costs follows its positives, and not the size of the data."""
        shown = table["positives"] > 0
        positives = table["positives"][shown]
        for panel, column in zip(axes, columns, strict=True):
            counts = np.maximum(table[column][shown], 1)
            panel.plot(positives, counts, ".", markersize=3, alpha=float(np.clip(500 / len(counts), 0.1, 1)))
            if np.ptp(positives) > 0 and np.ptp(counts) > 0:
                power, scale = np.polyfit(np.log(positives), np.log(counts), 1)
                ends = np.array([positives.min(), positives.max()])
                panel.plot(ends, np.exp(scale) * ends**power, label=f"fit: power {power:.2f}")
                panel.legend(loc="upper left")
            panel.set(xlabel="positive training rows", ylabel=metrics[column].label)

    costs = f"trained in {format_seconds(summary['time_s'])}, {format_bytes(summary['bytes_sent'])} sent"
    figures = [TaskFigure(CONVERGENCE_FIGURE, draw_scores, len(FAMILIES), costs)]
    table = run.read_table(LABELS)
    if columns := list(table)[2:4]:
        figures.append(
            TaskFigure(SPARSITY_FIGURE, draw_sparsity, len(columns), "a point for each label", logarithmic=True)
        )
    return figures
