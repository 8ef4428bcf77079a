"""What the name of a column or of an attribute says: which measure it holds, and in which unit."""

import re
from typing import Literal, TypeAlias

from netsim.graph_files.listing import node_id
from netsim.units import BANDWIDTH, TIME, Dimension

Measure: TypeAlias = Literal["latency", "bandwidth"]

DIMENSIONS: dict[Measure, Dimension] = {"latency": TIME, "bandwidth": BANDWIDTH}
ROUND_TRIP = re.compile(r"\b(rtts?|ping|round ?trips?)\b")
ONE_WAY = re.compile(r"\b(owd|one ?way)\b")
TIME_WORD = re.compile(rf"\b(latency|delay|ms)\b|{ROUND_TRIP.pattern}|{ONE_WAY.pattern}")
RATE_WORD = re.compile(r"\b(bandwidth|throughput|bw)\b")
TYPICAL = re.compile(r"\b(avg|average|mean|median|p50)\b")
SCATTER = re.compile(r"\b(mdev|sd|std|stdev|stddev|jitter)\b")
TIME_UNITS = {
    "ns": r"ns|nanoseconds",
    "us": r"[u\N{GREEK SMALL LETTER MU}]s(ec)?|microseconds",
    "ms": r"ms(ec)?|milliseconds",
    "s": r"s|sec|seconds",
}
RATE_UNIT = re.compile(r"(?<![a-z])([kmgt]?)(bits?|bytes?|b)(ps|[/_ -](?:per[_ -])?s(?:ec|econd)?)(?![a-z])", re.I)


def measure_in(heading: str) -> Measure | None:
    words = words_in(heading)
    if SCATTER.search(words):
        return None
    if RATE_WORD.search(words) or RATE_UNIT.search(_spaced(heading)):
        return "bandwidth"
    return "latency" if TIME_WORD.search(words) else None


def unit_in(heading: str, measure: Measure) -> str | None:
    if measure == "latency":
        return next((unit for unit, word in TIME_UNITS.items() if re.search(rf"\b({word})\b", words_in(heading))), None)
    if (match := RATE_UNIT.search(_spaced(heading))) is None:
        return None
    prefix, size, per_second = match.groups()
    if len(size) > 1:
        is_bytes = size.lower().startswith("byte")
    elif per_second.lower() == "ps":
        is_bytes = size + per_second == "Bps"
    elif match[0].islower() or match[0].isupper():
        return None  # mb/s and MB/S have lost the case that tells bits from bytes
    else:
        is_bytes = size == "B"
    return prefix.upper().replace("K", "k") + ("B/s" if is_bytes else "bit/s")


def words_in(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", plain(_spaced(heading))))


def plain(name: str) -> str:
    return " ".join(str(node_id(name)).casefold().split())


def _spaced(heading: str) -> str:
    """rttMs as rtt Ms. Not at every capital, which would take kBps apart."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
