"""The figures in a run's own folder."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from runners.common.formatting import VANISHING, format_metric, metric_label, number_label, unit_of
from runners.plotting.label_figures import draw_ranking_metrics, draw_sparsity
from runners.plotting.style import panels
from runners.storage.results import (
    CONVERGENCE_FIGURE,
    LABELS,
    METRICS,
    PRECISION_RECALL,
    PRECISION_RECALL_FIGURE,
    RunFolder,
)

COST_COLUMNS = ("step", "time_s", "bytes_sent")
MOST_MARKERS = 30
# Fixed, because a sweep draws this figure for every replay, and fitting the layout would take longer than that.
MARGINS = {"left": 0.085, "right": 0.985, "bottom": 0.16, "top": 0.9, "wspace": 0.08}


def draw_run(folder: RunFolder, summary: dict[str, Any]) -> None:
    draw_convergence(folder, summary)
    if (folder.path / PRECISION_RECALL).exists():
        draw_precision_recall(folder, summary)
    if (folder.path / LABELS).exists():
        draw_sparsity(folder, _describe(summary))


def cost_label(cost: str, backends: set[str]) -> str:
    clock = {frozenset({"sim"}): "simulated ", frozenset({"mpi"}): "wall "}.get(frozenset(backends), "")
    return clock * (cost == "time_s") + number_label(cost)


def draw_convergence(folder: RunFolder, summary: dict[str, Any]) -> None:
    """The run's first metric against steps, time and MB sent."""
    if "p_at_1" in summary["metrics"]:
        draw_ranking_metrics(folder, summary, _describe(summary))
        return
    table = folder.read_table(METRICS)
    metric = next(column for column in table if column not in COST_COLUMNS)
    values = table[metric]
    title = f"{_describe(summary)}: {metric_label(metric)} {format_metric(metric, summary['metrics'][metric])}"
    if summary["status"] == "diverged":
        title += f", then diverged at step {summary['diverged_at_step']}"
    with panels(folder.path / CONVERGENCE_FIGURE, 3, title, margins=MARGINS) as axes:
        for panel, cost in zip(axes, COST_COLUMNS, strict=True):
            costs = table[cost] / unit_of(cost)
            panel.set_xlabel(cost_label(cost, {summary["backend"]}))
            if np.isnan(values).all():
                _say(panel, "undefined: the test set has no positive")
            elif len(costs) > 1 and not costs.any():
                _say(panel, "none")
            else:
                panel.plot(costs, values, marker="o" if len(values) <= MOST_MARKERS else "", markersize=3)
        axes[0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes[0].set_ylabel(metric_label(metric))
        if metric in VANISHING and (values > 0).any():
            axes[0].set_yscale("log")


def draw_precision_recall(folder: RunFolder, summary: dict[str, Any]) -> None:
    curve = folder.read_table(PRECISION_RECALL)
    recall, precision = curve["recall"], curve["precision"]
    with panels(folder.path / PRECISION_RECALL_FIGURE, 1, _describe(summary), width=1.3) as (panel,):
        label = f"test set, AP {format_metric('test_ap', summary['metrics']['test_ap'])}"
        # Drawn as steps, so that the area under the curve is the average precision.
        panel.step([0, *recall], [precision[0], *precision], where="pre", label=label)
        panel.axhline(precision[-1], color="0.5", linestyle=":", linewidth=1, label="random scores")
        panel.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.03))
        panel.legend(loc="best")


def _describe(summary: dict[str, Any]) -> str:
    return f"{summary['algorithm']}, {summary['topology']} of {summary['nodes']}"


def _say(panel: Axes, text: str) -> None:
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", color="0.4")
    panel.set_xticks([])
