"""Times and rates that were measured between regions: a square table, or a long one with a row for each pair."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from netsim.delimited import Line, split_lines
from netsim.errors import InputError, first_few, suggest
from netsim.graph_files.attributes import link_attribute
from netsim.graph_files.edge_lists import END_NAMES
from netsim.graph_files.headings import (
    DIMENSIONS,
    ONE_WAY,
    ROUND_TRIP,
    TYPICAL,
    Measure,
    measure_in,
    plain,
    unit_in,
    words_in,
)
from netsim.graph_files.listing import MISSING, MOST_TITLE_ROWS, content_lines, decode_text, node_id, read_bytes
from netsim.graph_files.markup import GML_START
from netsim.graph_files.quantities import Quantities
from netsim.limits import MAX_DENSE_NODES, MAX_EDGES

LINES_SAMPLED = 1000
GAPS = *MISSING, "x", "?", "--", "\N{EN DASH}", "\N{EM DASH}", "inf"
MEASURING = ROUND_TRIP, ONE_WAY, TYPICAL
LETTERS = re.compile(r"[A-Za-z]{3,}")
PLACE = re.compile(r"\b(region|zone|site|city|host|name)\b| ")


class TableKeys(NamedTuple):
    """The keys of [network] that say how to read a table."""

    times: str | None
    latency_column: str | None
    latency_unit: str | None
    bandwidth_column: str | None
    bandwidth_unit: str | None
    bandwidth_table: Path | None
    decimal: str | None


@dataclass
class Measurements:
    """One measure's cells, by source and target. Only those that a run needs have to be numbers."""

    path: Path
    measure: Measure
    heading: str
    unit: str | None
    factor: float = 1.0
    cells: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """Each with its line."""
    rivals: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """Later cells that give a pair another value."""
    quantities: Quantities = field(init=False)

    def enter(self, source: str, target: str, line: int, cell: str) -> None:
        if cell.lower() not in GAPS and self.cells.setdefault((source, target), (line, cell))[1] != cell:
            self.rivals[source, target] = line, cell

    def value(self, source: str, target: str) -> float | None:
        """In seconds one way, or in bytes a second. Tables write 0 for what was not measured, so that is None too."""
        line, text = self.cells.get((source, target), (0, "0"))
        if rival := self.rivals.get((source, target)):
            raise InputError(
                f"{self.path}, line {rival[0]}: the {self.measure} from {source} to {target} is "
                f"{rival[1][:40]} here and {text[:40]} on line {line}; keep one, or their mean"
            )
        if re.fullmatch(r"0+([.,]0*)?( ?[a-zA-Z/]+)?", text):
            return None
        try:
            value = self.factor * self.quantities.parse(text, self.measure, self.unit)
            if self.quantities.doubt:
                raise ValueError(self.quantities.doubt)
        except ValueError as error:
            raise InputError(f"{self.path}, line {line}, from {source} to {target}: {error}") from None
        return value


class PairTable:
    """What the files that were read into it hold together. Their regions are matched by name, whatever its case."""

    def __init__(self, keys: TableKeys, encoding: str | None) -> None:
        self.measures: dict[Measure, Measurements] = {}
        self.notes: list[str] = []
        self._keys, self._encoding = keys, encoding
        self._regions: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    @property
    def regions(self) -> list[str]:
        """In the order of a graph file's nodes."""
        names = list(self._regions.values())
        return sorted(names, key=int) if all(isinstance(node_id(name), int) for name in names) else names

    def read(self, path: Path, wanted: list[Measure]) -> None:
        """A square table holds the first of the wanted measures, unless its corner names the other."""
        text = decode_text(path, read_bytes(path), self._encoding, self.notes)
        lines = content_lines(text, path, MAX_EDGES, "pairs")
        header = _find_header(path, text, (self._keys.latency_column, self._keys.bandwidth_column))
        if header is None:
            raise InputError(
                f"{path} is no table of pairs. Name a square table's regions above it and in its first column, or give "
                "a long one a header such as source,target,rtt_ms,gbit_per_s"
            )
        top, is_square = header
        rows = split_lines(path, {number: line for number, line in lines.items() if number > top.number}, trim=False)
        if not rows:
            raise InputError(f"{path} has a header but no rows; is the file whole?")
        if is_square:
            found = self._read_square(path, top, rows, wanted, _hints_at_round_trips(path, text))
        else:
            found = self._read_long(path, top, rows, wanted)
        cells = (cell for measurements in found for _, cell in measurements.cells.values())
        quantities = Quantities(cells, self._keys.decimal, has_semicolons=";" in lines[top.number])
        for measurements in found:
            measurements.quantities = quantities
            self.measures[measurements.measure] = measurements

    def _read_square(
        self, path: Path, top: Line, rows: list[Line], wanted: list[Measure], may_be_pings: bool
    ) -> list[Measurements]:
        corner, names = _corner_and_names(top, rows)
        measure = measure_in(corner) or wanted[0]
        if measure not in wanted:
            raise InputError(f"{path}, line {top.number}: its corner, {corner!r}, says that it holds no {wanted[0]}")
        targets = [self._region(path, top, name) for name in names]
        measurements = self._open(path, measure, corner, one_way_unless_told=not may_be_pings)
        for row in rows:
            source = self._region(path, row, row.cells[0])
            # A lower triangle's rows end at the diagonal, or just before it.
            if source not in targets or len(row.cells) - targets.index(source) not in (1, 2):
                _check_width(path, row, 1 + len(targets))
            for target, cell in zip(targets, row.cells[1:], strict=False):
                measurements.enter(source, target, row.number, cell)
        return [measurements]

    def _read_long(self, path: Path, top: Line, rows: list[Line], wanted: list[Measure]) -> list[Measurements]:
        chosen = {measure: _find_column(path, top, measure, self._key(measure, "column")) for measure in wanted}
        found = {at: self._open(path, measure, top.cells[at]) for measure, at in chosen.items() if at is not None}
        if not found:
            raise InputError(f"{path}: no column holds a {wanted[0]}; name it in network.{wanted[0]}_column")
        ends = _find_ends(path, top, found)
        for row in rows:
            if row.cells[: len(top.cells)] != top.cells:  # joined files repeat the header
                _check_width(path, row, len(top.cells))
                source, target = (self._region(path, row, row.cells[end]) for end in ends)
                for column, measurements in found.items():
                    measurements.enter(source, target, row.number, row.cells[column])
        return list(found.values())

    def _open(self, path: Path, measure: Measure, heading: str, one_way_unless_told: bool = False) -> Measurements:
        unit = _agreed(path, heading, f"{measure}_unit", unit_in(heading, measure), self._key(measure, "unit"))
        if measure == "bandwidth":
            return Measurements(path, measure, heading, unit)
        words = words_in(heading)
        named = "round-trip" if ROUND_TRIP.search(words) else "one-way" if ONE_WAY.search(words) else None
        if (times := _agreed(path, heading, "times", named, self._keys.times)) is None:
            doubt = f"does not say whether its times{f' ({heading})' * bool(heading)} are round trips, as ping's are"
            mend = 'set network.times to "round-trip" or "one-way"'
            if not one_way_unless_told:
                raise InputError(f"{path}: its header {doubt}, or one way; {mend}")
            self.notes.append(f"{path.name} {doubt}. They are read as one way, which would double those; {mend}")
        return Measurements(path, measure, heading, unit, factor=0.5 if times == "round-trip" else 1.0)

    def _key(self, measure: Measure, what: str) -> str | None:
        value: str | None = getattr(self._keys, f"{measure}_{what}")
        return value

    def _region(self, path: Path, row: Line, cell: str) -> str:
        if cell not in self._spellings:
            if not cell:
                raise InputError(f"{path}, line {row.number}: a region has no name")
            self._spellings[cell] = self._regions.setdefault(plain(cell), " ".join(str(node_id(cell)).split()))
            if len(self._regions) > MAX_DENSE_NODES:
                raise InputError(f"{path}, line {row.number}: past the limit of {MAX_DENSE_NODES:,} regions")
        return self._spellings[cell]


def holds_pairs(path: Path, keys: TableKeys, encoding: str | None, notes: list[str]) -> bool:
    """Whether a fabric's file is a table. One with an edge list's own columns is a backbone, unless a key says so."""
    text = decode_text(path, read_bytes(path), encoding, notes=[])
    if text.lstrip().startswith("<") or GML_START.search(text):
        return False
    if keys.times or keys.latency_column or keys.bandwidth_column or keys.bandwidth_table:
        return True
    if (header := _find_header(path, text, ())) is None:
        return False
    top, is_square = header
    times, rates = ([name for name in top.cells if measure_in(name) == measure] for measure in DIMENSIONS)
    usual = [name for name in times or rates if not any(word.search(words_in(name)) for word in MEASURING)]
    if is_square or not any(claim.precedence == 0 for claim in map(link_attribute, usual) if claim):
        return True
    if times:
        notes.append(f"{path.name} is read as a backbone's one-way latencies; for measured pairs, set network.times")
    return False


def _hints_at_round_trips(path: Path, text: str) -> bool:
    """In its name, a title or a comment."""
    return ROUND_TRIP.search(words_in(" ".join([path.stem, *LETTERS.findall(text)]))) is not None


def _find_header(path: Path, text: str, given_columns: Iterable[str | None]) -> tuple[Line, bool] | None:
    """With whether the table is square. Titles may stand above it."""
    start = "\n".join(text.split("\n", LINES_SAMPLED)[:LINES_SAMPLED])
    lines = content_lines(start, path, MAX_EDGES, "pairs").items()
    # networkx's attributes in braces are no cells.
    rows = split_lines(path, dict([(number, line) for number, line in lines if "{" not in line][: 3 * MOST_TITLE_ROWS]))
    given = {plain(name) for name in given_columns if name}
    for place, top in enumerate(rows[:MOST_TITLE_ROWS]):
        if _heads_a_square(top, rows[place + 1 :]):
            return top, True
        is_words = len(top.cells) > 2 and not any(re.match(r"[\d.]", cell) for cell in top.cells)
        if is_words and any(measure_in(cell) or plain(cell) in given for cell in top.cells):
            return top, False
    return None


def _heads_a_square(top: Line, below: list[Line]) -> bool:
    """Whether each row below starts with another of its names. Of two, both must, or it may be an edge list."""
    corner, names = _corner_and_names(top, below)
    columns, rows = set(map(plain, names)), {plain(row.cells[0]) for row in below}
    if isinstance(node_id(corner), int) or len(rows) < len(below) or not any(len(row.cells) > 2 for row in below):
        return False
    return len(below) == 2 and columns == rows if len(names) <= 2 else len(columns & rows) > len(rows) / 2


def _corner_and_names(top: Line, below: list[Line]) -> tuple[str, list[str]]:
    """R leaves the corner out, and so does a table between spaces."""
    has_none = plain(top.cells[0]) in {plain(row.cells[0]) for row in below}
    return ("", top.cells) if has_none else (top.cells[0], top.cells[1:])


def _find_column(path: Path, top: Line, measure: Measure, given: str | None) -> int | None:
    if given is not None:
        found = [place for place, name in enumerate(top.cells) if plain(name) == plain(given)]
        if not found:
            raise InputError(f"network.{measure}_column: {path} has no column {given!r}; {suggest(given, top.cells)}")
    else:
        found = [place for place, name in enumerate(top.cells) if measure_in(name) == measure]
        found = [place for place in found if TYPICAL.search(words_in(top.cells[place]))] or found
    if len(found) > 1:
        raise InputError(
            f"{path}, line {top.number}: several columns hold a {measure} "
            f"({first_few(top.cells[place] for place in found)}); name one in network.{measure}_column"
        )
    return found[0] if found else None


def _find_ends(path: Path, top: Line, measured: Iterable[int]) -> list[int]:
    """The columns of the source and the target: by their usual names, or else the only two that are left."""
    names = [PLACE.sub("", words_in(name)) for name in top.cells]
    for source, target in *END_NAMES, ("a", "b"):
        if source in names and target in names:
            return [names.index(source), names.index(target)]
    left = [place for place, name in enumerate(top.cells) if name and place not in measured and not measure_in(name)]
    if len(left) != 2:
        raise InputError(f"{path}, line {top.number}: call the columns of a pair's two regions source and target")
    return left


def _check_width(path: Path, row: Line, width: int) -> None:
    if len(row.cells) < width or any(row.cells[width:]):
        raise InputError(
            f"{path}, line {row.number}: {len(row.cells)} cells under {width} columns; "
            "write - for what was not measured, and quote a cell that holds the separator"
        )


def _agreed(path: Path, heading: str, key: str, named: str | None, given: str | None) -> str | None:
    if named and given and named != given:
        raise InputError(f"network.{key} is {given!r}, but {path} says {heading!r}; remove the key, or mend the file")
    return named or given
