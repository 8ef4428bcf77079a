"""Reads a finished run's metrics.csv, which somebody may have opened in a spreadsheet and saved again."""

import math
from pathlib import Path

from netsim.delimited import split
from netsim.errors import InputError
from runners.data.files import read_lines
from runners.data.tables.cells import find_decimal, is_gap, parse_number

COSTS = "step", "time_s", "bytes_sent"
MEND = "restore the file, and work on a copy"

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_metrics(path: Path, metrics: list[str], last_step: int) -> dict[str, list[str]]:
    """The run's own columns in the order of their steps, spelt for `float`, and empty where undefined."""
    names = [*COSTS, *metrics]
    if not path.is_file():
        raise InputError(f"{path} is missing; copy the run's folder again, whole")
    text, records = split(path, read_lines(path, None, []))
    rows = _own_columns(path, [(record.line, text.cells(record)) for record in records if not record.blank], names)
    try:
        decimal = find_decimal(path, ((line, cell) for line, row in rows for cell in row), text.separator, None, [])
    except InputError:
        raise InputError(f"{path}: its numbers may have decimal or thousands marks; {MEND}") from None
    table = [
        [_respell(f"{path}, line {line}", name, cell, decimal) for name, cell in zip(names, row, strict=True)]
        for line, row in rows
    ]
    table.sort(key=lambda row: float(row[0]))
    if not table or float(table[-1][0]) != last_step:
        raise InputError(f"{path} does not end at step {last_step:,}, as its run did; {MEND}")
    return {name: cells for name, *cells in zip(names, *table, strict=True)}


def _own_columns(path: Path, rows: list[Row], names: list[str]) -> list[Row]:
    """Without a title above the header, or columns that were added."""
    start = next((at for at, (_, row) in enumerate(rows) if COSTS[0] in map(_plain, row)), None)
    header = [] if start is None else rows[start][1]
    places = []
    for name in names:
        found = [at for at, cell in enumerate(header) if cell == name]
        found = found or [at for at, cell in enumerate(header) if _plain(cell) == _plain(name)]
        if len(found) != 1:
            raise InputError(f"{path} has {'several columns' if found else 'no column'} called {name}; {MEND}")
        places += found
    body = [(line, row) for line, row in rows[(start or 0) + 1 :] if row != header]
    for line, row in body:
        if len(row) <= max(places) or any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(row)} cells under {len(header)} columns; {MEND}")
    return [(line, [row[place] for place in places]) for line, row in body]


def _plain(name: str) -> str:
    return "_".join(name.lstrip("'").lower().replace("-", " ").replace("_", " ").split())


def _respell(where: str, name: str, cell: str, decimal: str) -> str:
    if is_gap(cell) and name not in COSTS:
        return ""
    number = parse_number(cell, decimal)
    if number is None or not math.isfinite(number) or (name in COSTS and number < 0):
        raise InputError(f"{where}: {cell[:40]!r} is no value of {name}; {MEND}")
    # A spreadsheet saves a number as it shows it.
    number /= 100 if cell.endswith("%") else 1
    return str(int(number) if name in ("step", "bytes_sent") and number.is_integer() else number)
