"""What the commands print. Results go to standard output; notes, warnings and errors to standard error."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from runners.common.formatting import format_bytes, format_metric, format_seconds, metric_label
from runners.common.user_code import short_name

if TYPE_CHECKING:
    from runners.training.experiment import Experiment


def show_rows(rows: Mapping[str, str], file: TextIO | None = None) -> None:
    if rows:
        width = max(map(len, rows))
        print("".join(f"{label:<{width}}  {text}\n" for label, text in rows.items()), file=file, flush=True)


def metric_rows(metrics: Mapping[str, float | None]) -> dict[str, str]:
    return {metric_label(name): format_metric(name, value) for name, value in metrics.items()}


def show_remarks(notes: list[str], warnings: list[str]) -> None:
    for kind, remarks in ("note", notes), ("warning", warnings):
        for remark in remarks:
            print(f"{kind}: {remark}", file=sys.stderr, flush=True)


def show_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


def show_plan(experiment: Experiment, setting: Mapping[str, str]) -> None:
    scenario, workload = experiment.scenario, experiment.workload
    round_bytes, steps = experiment.bytes_per_round, f", {scenario.steps:,} steps" if scenario.steps else ""
    conditions = {"compression": scenario.compression.name, "faults": ", ".join(scenario.faults.asked()) or "none"}
    show_rows(
        {
            "algorithm": short_name(scenario.algorithm.name) + steps,
            "nodes": f"{scenario.topology.nodes:,} ({scenario.topology.name})",
            **({} if round_bytes is None else _round_rows(experiment.mixing.spectral_gap, round_bytes)),
            **{label: text for label, text in conditions.items() if text != "none"},
            **workload.describe(),
            **setting,
        }
    )
    show_remarks(experiment.notes, experiment.warnings)


def show_summary(summary: Mapping[str, Any], folder: Path) -> None:
    show_rows(
        {
            **metric_rows(summary["metrics"]),
            **metric_rows(summary["extras"]),
            "steps": f"{summary['steps']:,}",
            "simulated time" if summary["backend"] == "sim" else "wall time": format_seconds(summary["time_s"]),
            "sent": f"{format_bytes(summary['bytes_sent'])} in {summary['messages_sent']:,} messages",
            **_account_rows(summary),
            "model sha256": summary["model_sha256"],
            "results": str(folder),
        }
    )


def _round_rows(gap: float, round_bytes: float) -> dict[str, str]:
    return {"spectral gap": f"{gap:.5g}", "bytes a round": f"{round_bytes:,.0f}"}


def _account_rows(summary: Mapping[str, Any]) -> dict[str, str]:
    rows = {}
    if shares := summary["time_shares"]:
        rows["nodes' time"] = ", ".join(f"{share:.0%} {activity}" for activity, share in shares.items())
    if link := summary["busiest_link"]:
        use = "" if link["utilisation"] is None else f", {link['utilisation']:.0%} of its capacity"
        rows["busiest link"] = f"{link['name']}: {format_bytes(link['bytes'])}{use}"
    if summary["bytes_resent"]:
        rows["lost and sent again"] = format_bytes(summary["bytes_resent"])
    return rows
