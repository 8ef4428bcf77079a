"""How metrics and quantities are written for people, on the console and in figures."""

_WORDS = {"ap": "AP", "auroc": "AUROC", "val": "validation"}
_UNITS = {
    "step": "steps",
    "time_s": "time (s)",
    "bytes_sent": "sent by all nodes (MB)",
    "seconds_to_target": "time to target (s)",
    "mb_to_target": "sent to target (MB)",
}
# These shrink by orders of magnitude; all other metrics lie between 0 and 1.
LOG_SCALED = ("consensus_distance", "gradient_norm")


def setting_label(value: object) -> str:
    """A scenario's value much as it was written, without quotes."""
    if isinstance(value, dict):
        return " ".join(f"{key}={setting_label(each)}" for key, each in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(setting_label, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def metric_label(name: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in name.split("_"))


def number_label(name: str) -> str:
    """A column of sweep.csv or metrics.csv, with the unit in which it is shown."""
    return _UNITS.get(name) or metric_label(name)


def unit_of(name: str) -> float:
    """What to divide a column by, to fit its label."""
    return 1e6 if name == "bytes_sent" else 1


def format_metric(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3g}" if name in LOG_SCALED else f"{value:.4f}"


def format_bytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB" if count >= 1e5 else f"{count:,.0f} bytes"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 1000 else f"{seconds:.4g} s"


def format_spread(counts: list[int]) -> str:
    """One count for each node, or their range where there are many."""
    if len(counts) <= 16:
        return " ".join(map(str, counts))
    return f"{min(counts):,} to {max(counts):,}, median {sorted(counts)[len(counts) // 2]:,}"
