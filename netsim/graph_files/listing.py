"""What every graph format is read into."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_WHOLE_NUMBER = re.compile(r"\+?(-?\d{1,18})(?:[.,]0+)?", re.ASCII)


class Edge(NamedTuple):
    source: int | str
    target: int | str
    attributes: dict[str, Any]
    place: str
    """Where the file has it, for a message."""


@dataclass
class Listing:
    """A graph as its file lists it: nodes by their ids, and edges that may repeat."""

    nodes: dict[int | str, dict[str, Any]]
    edges: list[Edge]
    directed: bool = False
    notes: list[str] = field(default_factory=list)


def node_id(written: object) -> int | str:
    """A whole number however it is spelt, so that 7, 07 and 7.0 are one node."""
    text = str(written).strip()
    return int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(text)) else text
