"""How settings and quantities are written for people, on the console and in figures."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class DisplayUnit(NamedTuple):
    name: str
    size: float = 1
    used_from: float = 0


DISPLAY_UNITS = {
    "s": [DisplayUnit("s"), DisplayUnit("min", 60, 600), DisplayUnit("h", 3600, 7200)],
    "bytes": [DisplayUnit("MB", 1e6), DisplayUnit("GB", 1e9, 1e9), DisplayUnit("TB", 1e12, 1e12)],
}
"""By the unit in which values are stored."""
NUMBER_WORDS = {"trillion": 10**12, "billion": 10**9, "million": 10**6}


def display_unit(stored: str, values: Iterable[float]) -> DisplayUnit:
    """The one that suits the largest value."""
    largest = max((value for value in values if value < float("inf")), default=0)
    smallest, *others = DISPLAY_UNITS.get(stored, [DisplayUnit(stored)])
    return next((unit for unit in reversed(others) if largest >= unit.used_from), smallest)


def setting_label(value: object) -> str:
    """A scenario's value much as it was written, without quotes."""
    if isinstance(value, dict):
        return " ".join(f"{key}={setting_label(each)}" for key, each in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(setting_label, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_bytes(count: float) -> str:
    unit = display_unit("bytes", [count])
    return f"{count / unit.size:,.2f} {unit.name}" if count >= 1e5 else f"{count:,.0f} bytes"


def format_seconds(seconds: float, digits: int = 4) -> str:
    unit = display_unit("s", [seconds])
    value = seconds / unit.size
    return f"{value:,.0f} {unit.name}" if value >= 999.5 else f"{value:.{digits}g} {unit.name}"


def full_size_notes(summaries: Iterable[Mapping[str, Any]]) -> list[str]:
    """What a figure or table must say of runs whose costs are not those of the model that they trained."""
    sizes = {(summary.get("full_size") or {}).get("parameters") for summary in summaries}
    if not (counts := " or ".join(map(_in_words, sorted(filter(None, sizes))))):
        return []
    return [f"Time and bytes are charged as for {counts} parameters{' where full_size is set' * (None in sizes)}."]


def _in_words(count: int) -> str:
    return next((f"{count / size:.4g} {word}" for word, size in NUMBER_WORDS.items() if count >= size), f"{count:,}")


def format_spread(counts: list[int]) -> str:
    """One count for each node, or their range where there are many."""
    if len(counts) <= 16:
        return " ".join(map(str, counts))
    return f"{min(counts):,} to {max(counts):,}, median {sorted(counts)[len(counts) // 2]:,}"
