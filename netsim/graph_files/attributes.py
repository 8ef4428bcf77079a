"""Which attributes of a graph file's edges and nodes mean something here. All others may hold anything."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from netsim.graph_files.headings import DIMENSIONS, ONE_WAY, SCATTER, TYPICAL, Measure, unit_in, words_in
from netsim.graph_files.listing import is_missing

# The Internet Topology Zoo's attribute, in bit/s.
ZOO_SPEED = "LinkSpeedRaw"
_BOOKKEEPING = "", "id", "key", "label", "LinkSpeed", "LinkSpeedUnits", "LinkLabel", "LinkNote", "LinkType"
_MEASURE_FIRST = re.compile(r"(latency|bandwidth)(?:[\s_(\[]+(.*?)[)\]]?)?", re.IGNORECASE)
# What may be meant as a unit, whether or not it says enough: bandwidth_mbit is a bandwidth, and bandwidth_cost is not.
_UNIT_WORD = re.compile(
    r"\b(([kmgt]i?)?(b|bits?|bytes?)(ps)?"
    r"|[num\N{GREEK SMALL LETTER MU}]?s(ec)?s?|(milli|micro|nano|second)\w*|per|in)\b"
)


class LinkAttribute(NamedTuple):
    precedence: int
    """Of an edge's attributes for one measure, the lowest counts."""
    measure: Measure
    unit: str | None
    needs_unit: bool = False
    """Whether it counts only where its value has a unit, since its name may mean something else: bandwidth_used."""


@lru_cache(maxsize=1024)
def link_attribute(name: str) -> LinkAttribute | None:
    if name == ZOO_SPEED:
        return LinkAttribute(3, "bandwidth", "bit/s")
    if (match := _MEASURE_FIRST.fullmatch(name.strip())) is None or SCATTER.search(words_in(name)):
        return None
    measure: Measure = "latency" if match[1].lower() == "latency" else "bandwidth"
    rest = match[2] or ""
    unit = rest if measure == "bandwidth" and DIMENSIONS[measure].knows(rest) else unit_in(rest, measure)
    if not (others := _UNIT_WORD.sub("", rest.casefold().replace("_", " ")).strip(" /()[]")):
        return LinkAttribute(0, measure, unit)
    if TYPICAL.search(others) or ONE_WAY.search(others):
        return LinkAttribute(1, measure, unit)
    return LinkAttribute(2, measure, None, needs_unit=True)


def link_values(attributes: dict[str, Any]) -> dict[str, Any]:
    """Those that give an edge its latency and its bandwidth. Several for one measure have equal claims."""
    claims = {
        name: claim
        for name, value in attributes.items()
        if (claim := link_attribute(str(name))) and not is_missing(value) and (value or name != ZOO_SPEED)
        if not claim.needs_unit or DIMENSIONS[claim.measure].knows(str(value).lstrip("0123456789.,+- "))
    }
    return {
        name: attributes[name]
        for name, claim in claims.items()
        if all(claim.precedence <= other.precedence for other in claims.values() if other.measure == claim.measure)
    }


def unread_names(attributes: dict[str, Any], read: dict[str, Any]) -> set[str]:
    """Those that somebody might expect to count."""
    others = attributes.keys() - read.keys() - {*_BOOKKEEPING, ZOO_SPEED}
    return {str(name) for name in others if not is_missing(attributes[name])}


def coordinates(attributes: dict[str, Any]) -> tuple[Any, Any] | None:
    """A node's longitude and latitude as they are written, if it has both."""
    by_name = {str(name).lower(): value for name, value in attributes.items()}
    longitude, latitude = (by_name.get(name, by_name.get(name[:3])) for name in ("longitude", "latitude"))
    return None if is_missing(longitude) or is_missing(latitude) else (longitude, latitude)


def in_degrees(written: tuple[Any, Any]) -> tuple[float, float] | None:
    try:
        longitude, latitude = (float(str(value).replace(",", ".")) for value in written)
    except ValueError:
        longitude = latitude = math.nan
    return (longitude, latitude) if abs(longitude) <= 360 and abs(latitude) <= 90 else None
