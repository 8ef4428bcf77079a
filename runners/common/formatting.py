"""How settings and quantities are written for people, on the console and in figures."""


def setting_label(value: object) -> str:
    """A scenario's value much as it was written, without quotes."""
    if isinstance(value, dict):
        return " ".join(f"{key}={setting_label(each)}" for key, each in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(setting_label, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_bytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB" if count >= 1e5 else f"{count:,.0f} bytes"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 1000 else f"{seconds:.4g} s"


def format_spread(counts: list[int]) -> str:
    """One count for each node, or their range where there are many."""
    if len(counts) <= 16:
        return " ".join(map(str, counts))
    return f"{min(counts):,} to {max(counts):,}, median {sorted(counts)[len(counts) // 2]:,}"
