"""Gives each column of a table its role. What is assumed goes in a note; what is ambiguous is refused."""

from pathlib import Path

import numpy as np

from netsim.errors import InputError
from runners.data.examples import (
    MISSING,
    Categories,
    Examples,
    Source,
    Table,
    canonical,
    check_columns,
    describe_merged_labels,
    listing,
)
from runners.data.layout import ReadOptions, TableLayout
from runners.data.tables.cells import Column, Style
from runners.data.tables.decoding import read_lines
from runners.data.tables.delimited import Delimited, split
from runners.data.tables.frame import Frame, find_table
from runners.data.tables.names import USUAL_LABELS, find_column, match_columns, name_columns
from runners.data.tables.numerals import find_decimal

SAMPLE_CELLS = 20_000
FEW_ROWS = 20
STRAY_MEND = (
    "correct it, or list it in data.missing if it means no value, or list the column in data.categorical or data.ignore"
)


def read_table(path: Path, options: ReadOptions) -> Source:
    notes: list[str] = []
    text, records = split(path, read_lines(path, notes))
    check_columns(path, max((record.fields for record in records), default=0))
    frame = find_table(text, records, options, notes)
    if isinstance(options.like, TableLayout):
        layout, examples = options.like, read_like(text, frame, options, options.like, notes)
    else:
        layout, examples = read_afresh(text, frame, options, notes)
    if examples.classes is not None and not options.predicting:
        examples = drop_unlabelled(path, examples, examples.classes, frame, notes)
    return Source(layout, examples, notes=notes)


def read_afresh(text: Delimited, frame: Frame, options: ReadOptions, notes: list[str]) -> tuple[TableLayout, Examples]:
    path, has_header = text.path, frame.header is not None
    names = name_columns(frame.header, used_width(text, frame, at_least=1))
    if len(names) == 1:
        raise InputError(
            f"{path}, line {frame.rows[0].line}: found one column, {text.lines[frame.rows[0].start][:60]!r}; a "
            "table needs features and a label, separated by commas, semicolons, tabs, bars or spaces"
        )

    def find(key: str, wanted: str | int) -> int:
        return find_column(path, key, wanted, names, has_header)

    label = find("label", -1 if options.label is None else options.label)
    silo = None if options.silo is None else find("silo", options.silo)
    ignored = {find("ignore", column) for column in options.ignore or ()}
    forced = {find("categorical", column) for column in options.categorical or ()}
    if label == silo or label in ignored:
        key = "silo" if label == silo else "ignore"
        raise InputError(f"data.{key}: column {names[label]!r} is also the label; set data.label to another")
    if not has_header:
        notes.append(f"the table has no header; the label is column {label + 1} of {len(names)}")
    elif options.label is None:
        notes.append(describe_default_label(names))

    as_text = {label, *forced} if silo is None else {label, silo, *forced}
    unread = ignored | as_text
    decimal = options.decimal or sample_decimal(text, frame, [c for c in range(len(names)) if c not in unread], None)
    if decimal == "," and options.decimal is None:
        notes.append("the decimal mark is a comma; see data.decimal")
    columns = parse(text, frame, dict(enumerate(names)), as_text, decimal, list(options.missing or ()))
    wanted = [column for column in columns if column not in {label, silo, *ignored}]
    features = choose_features({column: columns[column] for column in wanted}, forced, notes)
    if not features:
        raise InputError(f"{path} has no column left to learn from: {'; '.join(notes)}")
    layout = TableLayout(
        names=names,
        header=has_header,
        label=names[label],
        features={name: "category" if isinstance(v, Categories) else "number" for name, v in features.items()},
        missing=list(options.missing or ()),
        decimal=decimal,
    )
    notes += describe_merged_labels(columns[label].distinct[1])
    silos = None if silo is None else read_silos(columns[silo])
    return layout, Examples(Table(features), columns[label].categories(), silos)


def read_like(text: Delimited, frame: Frame, options: ReadOptions, like: TableLayout, notes: list[str]) -> Examples:
    by_place = frame.header is None or not like.header
    names = name_columns(frame.header, used_width(text, frame, len(like.names) - 1 if by_place else 1))
    places = match_columns(text.path, names, frame.header is not None, like)
    if like.label not in places and not options.predicting:
        raise InputError(f"{text.path} lacks the label column {like.label!r}; its columns are {listing(names, 30)}")
    if by_place:
        label = f"column {places[like.label] + 1} is" if like.label in places else "none is"
        notes.append(f"{text.path.name}: columns are taken in the training data's order; {label} the label")
    numeric = [places[name] for name, kind in like.features.items() if kind == "number"]
    decimal = options.decimal or sample_decimal(text, frame, numeric, like.decimal)
    as_text = set(places.values()) - set(numeric)
    columns = parse(text, frame, {c: names[c] for c in places.values()}, as_text, decimal, like.missing)
    features: dict[str, np.ndarray | Categories] = {}
    for name, kind in like.features.items():
        column = columns[places[name]]
        features[name] = column.categories() if kind == "category" else column.numbers("correct or empty the cell")
    classes = columns[places[like.label]].categories() if like.label in places else None
    return Examples(Table(features), classes)


def used_width(text: Delimited, frame: Frame, at_least: int) -> int:
    """The number of columns, less the nameless and empty ones that a separator at each line's end makes."""
    width = frame.rows[0].fields
    while width > at_least and not any((frame.header or [])[width - 1 :]):
        if any(text.cells(row)[width - 1] for row in frame.rows):
            break
        width -= 1
    return width


def sample_decimal(text: Delimited, frame: Frame, columns: list[int], usual: str | None) -> str:
    rows = frame.rows[:: len(frame.rows) * len(columns) // SAMPLE_CELLS + 1]
    sample = ((row.line, text.cells(row)) for row in rows)
    cells = ((line, cells[column]) for line, cells in sample for column in columns)
    return find_decimal(text.path, cells, text.separator, usual)


def parse(
    text: Delimited, frame: Frame, names: dict[int, str], as_text: set[int], decimal: str, missing: list[str]
) -> dict[int, Column]:
    cells = text.frame(frame.rows, as_text, decimal)
    lines = np.array([row.line for row in frame.rows])
    style = Style(text.path, lines, decimal, frozenset(map(canonical, missing)))
    return {column: Column(name, cells[column], style) for column, name in names.items()}


def describe_default_label(names: list[str]) -> str:
    note = f"the label is the last column, {names[-1]!r}"
    likelier = [name for name in names if name.lower() in USUAL_LABELS]
    if names[-1] in likelier:
        return note
    return f"{note}; if it should be {repr(likelier[0]) if likelier else 'another'}, set data.label"


def choose_features(
    columns: dict[int, Column], forced: set[int], notes: list[str]
) -> dict[str, np.ndarray | Categories]:
    features: dict[str, np.ndarray | Categories] = {}
    left_out: dict[str, list[str]] = {}
    for place, column in columns.items():
        found = column.categories() if place in forced else read_feature(column, is_first=place == 0)
        if isinstance(found, str):
            left_out.setdefault(found, []).append(column.name)
        else:
            features[column.name] = found
    notes += [f"columns left out as {reason}: {listing(names)}" for reason, names in left_out.items()]
    if categorical := [name for name, values in features.items() if isinstance(values, Categories)]:
        notes.append(f"categorical columns: {listing(categorical, 30)}")
    return features


def read_feature(column: Column, is_first: bool) -> np.ndarray | Categories | str:
    """The column's values, or why it is no feature. Row numbers would leak the label of a sorted file."""
    if is_first and column.counts_the_rows():
        return "identifiers"
    is_identifier = column.is_named_as_identifier()
    if column.holds_numbers():
        if not is_identifier or (column.is_plain_numbers and (column.cells % 1 > 0).any()):
            numbers = column.numbers(STRAY_MEND)
            return "empty" if np.isnan(numbers).all() else numbers
    elif column.holds_dates():
        return "dates or times (write them as numbers to use them)"
    filled = int(column.cells.count())
    if (is_identifier or filled >= FEW_ROWS) and len(column.distinct[1]) > 0.9 * filled:
        return "identifiers" if is_identifier else "text that hardly repeats"
    categories = column.categories()
    return categories if categories.names else "empty"


def read_silos(column: Column) -> Categories:
    silos = column.categories(gaps=frozenset({""}))  # NA may well be North America
    if (silos.codes == MISSING).any():
        line = column.style.lines[(silos.codes == MISSING).argmax()]
        raise InputError(f"{column.style.path}, line {line}: the silo column {column.name!r} is empty; fill it in")
    return silos


def drop_unlabelled(path: Path, examples: Examples, classes: Categories, frame: Frame, notes: list[str]) -> Examples:
    unlabelled = np.flatnonzero(classes.codes == MISSING)
    if len(unlabelled) == len(examples):
        raise InputError(f"{path}: the label column is empty in every row; fill it in, or set data.label")
    if not len(unlabelled):
        return examples
    lines = listing((frame.rows[row].line for row in unlabelled), 5)
    notes.append(f"{path.name}: rows left out for having no label: {len(unlabelled):,} (line {lines})")
    return examples[np.flatnonzero(classes.codes != MISSING)]
