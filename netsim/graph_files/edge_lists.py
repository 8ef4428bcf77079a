"""A line for each edge: two nodes, then attributes under a header, or in braces as networkx writes them."""

import ast
import re
from collections import Counter
from pathlib import Path
from typing import Any

from netsim.delimited import Line, split_lines
from netsim.errors import InputError
from netsim.graph_files.listing import MOST_TITLE_ROWS, Edge, Listing, content_lines, node_id, plain_scalars
from netsim.limits import MAX_EDGES

# What a header may call an edge's two ends, in lower case and without spaces or underscores.
END_NAMES = [
    ("source", "target"),
    ("source", "destination"),
    ("origin", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("id1", "id2"),
    ("fromnodeid", "tonodeid"),
    ("from", "to"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
]
HEADER_EXAMPLE = "source,target,latency,bandwidth"
MISSING = "", "-", "na", "n/a", "#n/a", "nan", "null", "none"


def read_edge_list(text: str, path: Path) -> Listing:
    rows, listing = _split(text, path), Listing({}, [])
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if ends := _find_ends(row):
            if index:
                listing.notes.append(f"the lines above the header on line {row.number} are skipped")
            names, rows = row.cells, rows[index + 1 :]
            if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
                raise InputError(f"{path}, line {row.number}: two columns are named {repeated[0]!r}")
            break
    else:
        _check_headerless(rows, path)
        names, ends = ["source", "target", "weight"], (0, 1)
    listing.edges = [_edge(row, names, ends, path) for row in rows]
    listing.nodes = {node: {} for edge in listing.edges for node in (edge.source, edge.target)}
    _check_ids(listing, path)
    return listing


def _split(text: str, path: Path) -> list[Line]:
    """Attributes in braces stay whole, as the last cell."""
    lines, braces = content_lines(text, path, MAX_EDGES, "edges"), {}
    for number, line in lines.items():
        if line.rstrip().endswith("}") and (found := re.search(r"(?<=[\s,;|])\{.*", line)):
            lines[number], braces[number] = line[: found.start()], [found[0].strip()]
    rows = split_lines(path, lines)
    for row in rows:
        row.cells.extend(braces.get(row.number, ()))
    return rows


def _find_ends(row: Line) -> tuple[int, int] | None:
    words = [re.sub(r"[\s_]", "", cell.lower()) for cell in row.cells]
    return next(((words.index(a), words.index(b)) for a, b in END_NAMES if a in words and b in words), None)


def _check_headerless(rows: list[Line], path: Path) -> None:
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
                f"{path}, line {row.number}: expected two nodes, found {len(row.cells)} cells. "
                f"To give more, name the columns in a header, such as {HEADER_EXAMPLE}"
            )
    _refuse_look_alikes(rows, path)


def _refuse_look_alikes(rows: list[Line], path: Path) -> None:
    """Two other ways to write a graph would read as a list of different edges."""
    mend = "if each line is an edge, add the header source,target,weight"
    if len(rows) > 3 and len(rows[0].cells) == 2 and rows[0].cells[1] == str(len(rows) - 1):
        nodes = {node_id(cell) for row in rows[1:] for cell in row.cells[:2]}
        if rows[0].cells[0] == str(len(nodes)):
            raise InputError(f"{path}, line {rows[0].number}: if this counts the nodes and edges, remove it; {mend}")
    longer = [row for row in rows if len(row.cells) == 3]
    if 0 < len(longer) < len(rows) and all(row.cells[2].isdigit() for row in longer):
        raise InputError(
            f"{path}, line {longer[0].number}: if this lists a node's neighbours, give each a line; {mend}"
        )


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.,/]+([eE][-+]?\d+)?", cell) for cell in cells)


def _edge(row: Line, names: list[str], ends: tuple[int, int], path: Path) -> Edge:
    cells, place = row.cells, f"line {row.number}"
    attributes: dict[str, Any] = {}
    if cells and cells[-1].startswith("{"):
        try:
            attributes, cells = dict(ast.literal_eval(plain_scalars(cells[-1]))), cells[:-1]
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
