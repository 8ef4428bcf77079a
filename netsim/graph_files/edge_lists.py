"""A line for each edge: two nodes, then attributes under a header, or in braces as networkx writes them."""

import ast
import re
from pathlib import Path
from typing import Any

from netsim.errors import InputError
from netsim.graph_files.listing import Edge, Listing, node_id
from netsim.graph_files.text import Row, split_rows

# What a header may call an edge's two ends, in lower case and without spaces or underscores.
END_NAMES = [
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("from", "to"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
]
HEADER_EXAMPLE = "source,target,latency,bandwidth"
MOST_TITLE_ROWS = 10
MISSING = "", "-", "na", "n/a", "#n/a", "nan", "null", "none"


def read_edge_list(text: str, path: Path) -> Listing:
    rows, listing = split_rows(text, path), Listing({}, [])
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if ends := _find_ends(row):
            if index:
                listing.notes.append(f"the lines above the header on line {row.line} are skipped")
            names, rows = row.cells, rows[index + 1 :]
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{path}, line {row.line}: two columns are named {repeated[0]!r}")
            break
    else:
        _check_headerless(rows, path)
        names, ends = ["source", "target", "weight"], (0, 1)
    listing.edges = [_edge(row, names, ends, path) for row in rows]
    listing.nodes = {node: {} for edge in listing.edges for node in (edge.source, edge.target)}
    _check_ids(listing, path)
    return listing


def _find_ends(row: Row) -> tuple[int, int] | None:
    words = [re.sub(r"[\s_]", "", cell.lower()) for cell in row.cells]
    return next(((words.index(a), words.index(b)) for a, b in END_NAMES if a in words and b in words), None)


def _check_headerless(rows: list[Row], path: Path) -> None:
    if len(rows) > 1 and all(len(row.cells) == len(rows) and _are_numbers(row.cells) for row in rows):
        # Two edges between whole numbers are square too, but rarely all 0 and 1.
        cells = {node_id(cell) for row in rows for cell in row.cells}
        if len(rows) > 2 or cells <= {0, 1} or not all(isinstance(cell, int) for cell in cells):
            raise InputError(
                f'{path}: a square table of numbers. If it is a mixing matrix, set topology.kind = "matrix"; '
                "if it lists edges, add the header source,target,weight"
            )
    for row in rows:
        if len(row.cells) > 2 and not (
            len(row.cells) == 3 and (row.cells[2][:1] == "{" or _are_numbers(row.cells[2:]))
        ):
            raise InputError(
                f"{path}, line {row.line}: expected two nodes, found {len(row.cells)} cells. "
                f"To give more, name the columns in a header, such as {HEADER_EXAMPLE}"
            )


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.,/]+([eE][-+]?\d+)?", cell) for cell in cells)


def _edge(row: Row, names: list[str], ends: tuple[int, int], path: Path) -> Edge:
    cells, place = row.cells, f"line {row.line}"
    attributes: dict[str, Any] = {}
    if cells and cells[-1].startswith("{"):
        try:
            attributes, cells = dict(ast.literal_eval(cells[-1])), cells[:-1]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(f"{path}, {place}: cannot read the attributes {cells[-1][:60]}") from None
    if len(cells) > len(names):
        raise InputError(f"{path}, {place}: {len(cells)} cells under {len(names)} columns; quote a cell with spaces")
    if len(cells) <= max(ends) or not all(cells[end] for end in ends):
        raise InputError(f"{path}, {place}: expected two nodes, such as `0 1`, found `{' '.join(cells)[:60]}`")
    for column, cell in enumerate(cells):
        if column not in ends and cell.lower() not in MISSING:
            attributes[names[column]] = cell
    return Edge(node_id(cells[ends[0]]), node_id(cells[ends[1]]), attributes, place)


def _check_ids(listing: Listing, path: Path) -> None:
    """A stray line or a slip of the keyboard would add a node."""
    numbered = 2 * sum(isinstance(node, int) for node in listing.nodes) >= len(listing.nodes)
    spellings: dict[str, int | str] = {}
    for edge in listing.edges:
        for node in edge.source, edge.target:
            if numbered and isinstance(node, str):
                raise InputError(
                    f"{path}, {edge.place}: {node!r} is not a plain whole number, as the other nodes are. "
                    f"Start a comment with #, and write a header like {HEADER_EXAMPLE}"
                )
            if (first := spellings.setdefault(str(node).casefold().rstrip("."), node)) != node:
                raise InputError(f"{path}, {edge.place}: {node!r} was {first!r} before; spell a node one way")
