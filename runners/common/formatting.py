"""How metrics and quantities are written for people, on the console and in figures."""

_WORDS = {"ap": "AP", "auroc": "AUROC", "val": "validation", "p": "P", "ndcg": "nDCG", "psp": "PSP"}
_NAMES = {"nonzero_weights": "non-zero weights", "model_bytes": "model size", "prediction_s_per_row": "prediction time"}
_UNITS = {
    "step": "steps",
    "time_s": "time (s)",
    "bytes_sent": "sent by all nodes (MB)",
    "model_bytes": "model size (MB)",
    "prediction_s_per_row": "prediction time (s a row)",
    "time_s_to_target": "time to target (s)",
    "bytes_to_target": "sent to target (MB)",
}
# These should shrink, and are drawn on logarithmic axes.
VANISHING = ("consensus_distance", "mean_error", "gradient_norm", "suboptimality", "test_loss", "val_loss")
# All other metrics should grow.
SHRINKING = (*VANISHING, "staleness")


def setting_label(value: object) -> str:
    """A scenario's value much as it was written, without quotes."""
    if isinstance(value, dict):
        return " ".join(f"{key}={setting_label(each)}" for key, each in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(setting_label, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def metric_label(name: str) -> str:
    return _NAMES.get(name) or " ".join(_WORDS.get(word, word) for word in name.split("_")).replace(" at ", "@")


def number_label(name: str) -> str:
    """A column of sweep.csv or metrics.csv, with the unit in which it is shown."""
    return _UNITS.get(name) or metric_label(name)


def unit_of(name: str) -> float:
    """What to divide a column by, to fit its label."""
    return 1e6 if name in ("bytes_sent", "bytes_to_target", "model_bytes") else 1


def format_metric(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if name == "model_bytes":
        return format_bytes(value)
    if name == "prediction_s_per_row":
        return f"{value * 1e3:.3g} ms a row"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3g}" if name in VANISHING else f"{value:.4f}"


def format_bytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB" if count >= 1e5 else f"{count:,.0f} bytes"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 1000 else f"{seconds:.4g} s"


def format_spread(counts: list[int]) -> str:
    """One count for each node, or their range where there are many."""
    if len(counts) <= 16:
        return " ".join(map(str, counts))
    return f"{min(counts):,} to {max(counts):,}, median {sorted(counts)[len(counts) // 2]:,}"
