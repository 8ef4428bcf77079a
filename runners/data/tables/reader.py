"""Names each column of a table, and gives it its role. What is assumed goes in a note; what is ambiguous is refused."""

import io
import itertools
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from netsim.delimited import Delimited, split
from netsim.errors import InputError, suggest
from runners.data.arrays import fit_array
from runners.data.examples import (
    MISSING,
    Categories,
    Examples,
    FeatureTable,
    Source,
    canonical,
    check_columns,
    describe_merged_labels,
    listing,
)
from runners.data.files import read_lines, refuse_foreign
from runners.data.layout import ImageLayout, LibsvmLayout, ReadOptions, TableLayout
from runners.data.tables.cells import CellColumn, CellStyle, find_decimal
from runners.data.tables.header import RawTable, find_table

SAMPLE_CELLS = 20_000
FEW_ROWS = 20
STRAY_MEND = (
    "correct it, or list it in data.missing if it means no value, or list the column in data.categorical or data.ignore"
)

USUAL_LABELS = ("label", "target", "class", "y")


def read_delimited_text(path: Path, options: ReadOptions) -> Source:
    """As what training read: a table, or images with one in each row."""
    refuse_foreign(path, "CSV")
    if isinstance(options.like, LibsvmLayout):
        raise InputError(f"{path} is a table, but training read a LIBSVM file; give it in that format")
    if not isinstance(options.like, ImageLayout):
        return read_table(path, options)
    source = read_table(path, replace(options, like=TableLayout.numbered(math.prod(options.like.shape))))
    assert isinstance(source.train.features, FeatureTable)
    pixels = np.column_stack([np.asarray(column) for column in source.train.features.columns.values()])
    images = replace(source.train, features=fit_array(str(path), pixels, options.like))
    note = f"{path.name}: each row is read as one image, row by row and one channel after another"
    return Source(options.like, images, notes=[*source.notes, note])


def read_table(path: Path, options: ReadOptions) -> Source:
    notes: list[str] = []
    like_encoding = options.like.encoding if isinstance(options.like, TableLayout) else None
    text, records = split(path, read_lines(path, options.encoding or like_encoding, notes))
    check_columns(path, max((record.fields for record in records), default=0))
    table = find_table(text, records, options, notes)
    if isinstance(options.like, TableLayout):
        layout, examples = options.like, read_like(text, table, options, options.like, notes)
    else:
        layout, examples = read_afresh(text, table, options, notes)
    if examples.classes is not None and not options.predicting:
        examples = drop_unlabelled(path, examples, examples.classes, table, notes)
    return Source(layout, examples, notes=notes)


def read_afresh(
    text: Delimited, table: RawTable, options: ReadOptions, notes: list[str]
) -> tuple[TableLayout, Examples]:
    path, has_header = text.path, table.header is not None
    names = name_columns(table.header, used_width(text, table, at_least=1))
    if len(names) == 1:
        raise InputError(
            f"{path}, line {table.rows[0].line}: found one column, {text.lines[table.rows[0].start][:60]!r}; a "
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
    decimal = options.decimal or sample_decimal(text, table, [c for c in range(len(names)) if c not in unread], None)
    if decimal == "," and options.decimal is None:
        notes.append("the decimal mark is a comma; see data.decimal")
    columns = parse(text, table, dict(enumerate(names)), as_text, decimal, list(options.missing or ()))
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
        encoding=options.encoding,
    )
    notes += describe_merged_labels(columns[label].distinct[1])
    silos = None if silo is None else read_silos(columns[silo])
    return layout, Examples(FeatureTable(features), columns[label].categories(), silos)


def read_like(text: Delimited, table: RawTable, options: ReadOptions, like: TableLayout, notes: list[str]) -> Examples:
    by_place = table.header is None or not like.header
    names = name_columns(table.header, used_width(text, table, len(like.names) - 1 if by_place else 1))
    places = match_columns(text.path, names, table.header is not None, like)
    if like.label not in places and not options.predicting:
        raise InputError(f"{text.path} lacks the label column {like.label!r}; its columns are {listing(names, 30)}")
    if by_place:
        label = f"column {places[like.label] + 1} is" if like.label in places else "none is"
        notes.append(f"{text.path.name}: columns are taken in the training data's order; {label} the label")
    numeric = [places[name] for name, kind in like.features.items() if kind == "number"]
    decimal = options.decimal or sample_decimal(text, table, numeric, like.decimal)
    as_text = set(places.values()) - set(numeric)
    columns = parse(text, table, {c: names[c] for c in places.values()}, as_text, decimal, like.missing)
    features: dict[str, np.ndarray | Categories] = {}
    for name, kind in like.features.items():
        column = columns[places[name]]
        features[name] = column.categories() if kind == "category" else column.numbers("correct or empty the cell")
    classes = columns[places[like.label]].categories() if like.label in places else None
    return Examples(FeatureTable(features), classes)


def used_width(text: Delimited, table: RawTable, at_least: int) -> int:
    """The number of columns, less the nameless and empty ones that a separator at each line's end makes."""
    width = table.rows[0].fields
    while width > at_least and not any((table.header or [])[width - 1 :]):
        if any(text.cells(row)[width - 1] for row in table.rows):
            break
        width -= 1
    return width


def sample_decimal(text: Delimited, table: RawTable, columns: list[int], usual: str | None) -> str:
    rows = table.rows[:: len(table.rows) * len(columns) // SAMPLE_CELLS + 1]
    sample = ((row.line, text.cells(row)) for row in rows)
    cells = ((line, cells[column]) for line, cells in sample for column in columns)
    return find_decimal(text.path, cells, text.separator, usual)


def parse(
    text: Delimited, table: RawTable, names: dict[int, str], as_text: set[int], decimal: str, missing: list[str]
) -> dict[int, CellColumn]:
    """The named columns, by number from 0. Those that pandas cannot take for numbers stay text."""
    lines = itertools.chain.from_iterable(text.lines[row.start : row.stop] for row in table.rows)
    columns = range(table.rows[0].fields)
    gaps = ["", "NA", "NaN", "nan", "?"]
    cells = pd.read_csv(
        io.BytesIO("\n".join(itertools.chain(lines, [""])).encode()),
        sep=text.separator,
        quoting=text.quoting,
        skipinitialspace=True,
        skip_blank_lines=False,
        header=None,
        names=columns,
        dtype=dict.fromkeys(as_text, object),
        keep_default_na=False,
        na_values={column: [""] if column in as_text else gaps for column in columns},
        decimal=decimal,
        low_memory=False,  # or each chunk of rows would get a type of its own
    )
    line_numbers = np.array([row.line for row in table.rows])
    style = CellStyle(text.path, line_numbers, decimal, frozenset(map(canonical, missing)))
    return {column: CellColumn(name, cells[column], style) for column, name in names.items()}


def describe_default_label(names: list[str]) -> str:
    note = f"the label is the last column, {names[-1]!r}"
    likelier = [name for name in names if name.lower() in USUAL_LABELS]
    if names[-1] in likelier:
        return note
    return f"{note}; if it should be {repr(likelier[0]) if likelier else 'another'}, set data.label"


def choose_features(
    columns: dict[int, CellColumn], forced: set[int], notes: list[str]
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


def read_feature(column: CellColumn, is_first: bool) -> np.ndarray | Categories | str:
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


def read_silos(column: CellColumn) -> Categories:
    silos = column.categories(gaps=frozenset({""}))  # NA may well be North America
    if (silos.codes == MISSING).any():
        line = column.style.lines[(silos.codes == MISSING).argmax()]
        raise InputError(f"{column.style.path}, line {line}: the silo column {column.name!r} is empty; fill it in")
    return silos


def drop_unlabelled(path: Path, examples: Examples, classes: Categories, table: RawTable, notes: list[str]) -> Examples:
    unlabelled = np.flatnonzero(classes.codes == MISSING)
    if len(unlabelled) == len(examples):
        raise InputError(f"{path}: the label column is empty in every row; fill it in, or set data.label")
    if not len(unlabelled):
        return examples
    lines = listing((table.rows[row].line for row in unlabelled), 5)
    notes.append(f"{path.name}: rows left out for having no label: {len(unlabelled):,} (line {lines})")
    return examples[np.flatnonzero(classes.codes != MISSING)]


def name_columns(header: list[str] | None, width: int) -> list[str]:
    """Distinct names: a nameless column is called by its number, and repeated names are counted."""
    if header is None:
        return [str(number) for number in range(1, width + 1)]
    given = [" ".join(name.split()) for name in (header + [""] * width)[:width]]
    names = [name or f"unnamed {number}" for number, name in enumerate(given, 1)]
    total = Counter(names)
    seen: Counter[str] = Counter()
    for column, name in enumerate(names):
        if total[name] > 1:
            seen[name] += 1
            names[column] = f"{name} ({seen[name]})"
    return names


def positions(wanted: list[str], names: list[str]) -> dict[str, int]:
    """Where each wanted name is, if anywhere. Case matters only between names that differ in nothing else."""
    exact = {name: column for column, name in enumerate(names)}
    claimed = set(wanted)
    loose = {canonical(name): column for name, column in exact.items() if name not in claimed}
    found = {name: exact.get(name, loose.get(canonical(name))) for name in wanted}
    return {name: column for name, column in found.items() if column is not None}


def find_column(path: Path, key: str, wanted: str | int, names: list[str], has_header: bool) -> int:
    """The position of the column that a [data] key gives by name, or by number from 1 or back from -1."""
    if isinstance(wanted, int):
        if abs(wanted) > len(names):
            raise InputError(f"data.{key}: {path} has {len(names)} columns, so no column {wanted}")
        return wanted - 1 if wanted > 0 else len(names) + wanted
    if found := positions([wanted], names):
        return found[wanted]
    if not has_header:
        raise InputError(
            f"data.{key}: {path} has no header, so no column {wanted!r}; give a number from 1 to {len(names)}, "
            "or set data.header = true if its first row does name the columns"
        )
    parts = [part.strip() for part in wanted.split(",")]
    if key in ("ignore", "categorical") and len(parts) == len(positions(parts, names)):
        as_list = ", ".join(f'"{part}"' for part in parts)
        raise InputError(f"data.{key}: write several columns as a list, as in --set 'data.{key}=[{as_list}]'")
    guess = suggest(wanted, names)
    raise InputError(
        f"data.{key}: {path} has no column {wanted!r}; its columns are {listing(names, 30)}"
        + (f"; {guess}" if guess.endswith("?") else "")
    )


def match_columns(path: Path, names: list[str], has_header: bool, like: TableLayout) -> dict[str, int]:
    """Where the training file's columns are in a later file: by name if both have a header, else by place."""
    if has_header and like.header:
        found = positions(like.names, names)
        if absent := [name for name in like.features if name not in found]:
            raise InputError(
                f"{path} lacks the column{'s' * (len(absent) > 1)} {listing(map(repr, absent))} that training "
                f"used; its columns are {listing(names, 30)}"
            )
        return found
    unlabelled = [name for name in like.names if name != like.label]
    if len(names) == len(unlabelled):
        return {name: column for column, name in enumerate(unlabelled)}
    if len(names) != len(like.names):
        raise InputError(
            f"{path} has {len(names)} columns, but the training data had {len(unlabelled)} and the label; "
            "give the same columns in the same order"
        )
    order = like.names
    if len(named := positions(list(USUAL_LABELS[:-1]), names)) == 1:
        (label,) = named.values()
        order = [*unlabelled[:label], like.label, *unlabelled[label:]]
    return {name: column for column, name in enumerate(order)}
