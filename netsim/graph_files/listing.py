"""What every graph format is read into, and what the readers share: a file's bytes, its text and its lines."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from netsim.delimited import SEPARATORS
from netsim.errors import InputError
from netsim.limits import MAX_EDGES, MAX_GRAPH_FILE_BYTES, MAX_NODES, require_memory
from netsim.text_files import decode, read_up_to

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,18}", re.ASCII)
# As NumPy and spreadsheets write numbers. With three decimals, 1.000 may be a thousand.
_DECIMAL = re.compile(r"[+-]?\d{1,15}(?!\.\d{3}$)(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)

MISSING = "", "-", "na", "n/a", "#n/a", "nan", "null", "none"
MOST_TITLE_ROWS = 10
MEMORY_A_BYTE = 4
# What is in quotes or braces is no comment.
_COMMENT = re.compile(r'("[^"]*"|\{.*\})|\s#(\s.*)?$')
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NUM!|NULL!|NAME\?)")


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
    directed: bool | None = None
    """None for an edge list, which does not say."""
    has_semicolons: bool = False
    notes: list[str] = field(default_factory=list)


def check_counts(path: Path, nodes: int, edges: int) -> None:
    for count, limit, what in (nodes, MAX_NODES, "nodes"), (edges, MAX_EDGES, "edges"):
        if count > limit:
            raise InputError(f"{path}: past the limit of {limit:,} {what}")


def node_id(written: object) -> int | str:
    """A whole number however it is spelt, so that 7, 07 and 7.0 are one node."""
    text = unicodedata.normalize("NFKC", str(written)).strip()
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return int(float(text)) if _DECIMAL.fullmatch(text) and float(text).is_integer() else text


def is_missing(value: object) -> bool:
    return str(value).strip().lower() in MISSING


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    raw = read_up_to(path, MAX_GRAPH_FILE_BYTES, "a graph or a matrix")
    require_memory(MEMORY_A_BYTE * len(raw), f"reading {path}", "use a smaller graph")
    return raw


def decode_text(path: Path, raw: bytes, encoding: str | None, notes: list[str]) -> str:
    text = decode(path, raw, encoding, notes)
    if "\0" in text or raw.startswith(b"\x80"):
        raise InputError(f"{path}: not a text file. Unpack an archive, and save a workbook as CSV; no pickle is read")
    return text


def plain_scalars(text: str) -> str:
    """networkx writes a NumPy number as it prints: np.float64(0.5), and in GML in capitals."""
    return re.sub(r"(?i)\bnp\.\w+\(([^()]*)\)", r"\1", text)


def content_lines(text: str, path: Path, limit: int, what: str) -> dict[int, str]:
    """The lines that hold something, by number and without comments."""
    filled = ((number, line) for number, line in _numbered_lines(text) if _holds_cells(line))
    lines = dict(itertools.islice(filled, limit + MOST_TITLE_ROWS))
    if beyond := next(filled, None):
        raise InputError(f"{path}, line {beyond[0]}: past the limit of {limit:,} {what}")
    return {number: _COMMENT.sub(r"\1", line) if "#" in line else line for number, line in lines.items()}


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not empty, one at a time."""
    number, counted = 1, 0
    for line in re.finditer(r".+", text):
        number, counted = number + text.count("\n", counted, line.start()), line.start()
        yield number, line[0]


def _holds_cells(line: str) -> bool:
    line = line.strip().strip(SEPARATORS + '" ')
    return bool(line) and (not line.startswith(("#", "%", "sep=", "```")) or _SPREADSHEET_ERROR.match(line) is not None)
