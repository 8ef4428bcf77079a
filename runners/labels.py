"""How metrics and quantities are written for people, on the console and in figures."""

_WORDS = {"ap": "AP", "auroc": "AUROC", "val": "validation"}
# These shrink by orders of magnitude; all other metrics lie between 0 and 1.
LOG_SCALED = ("consensus_distance", "gradient_norm")


def metric_label(name: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in name.split("_"))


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
