"""Tables whose cells have types: workbooks, Parquet, ARFF, and the DataFrames that the Python API saves.

Each goes through the reader of tables, so the same values give the same model as in a CSV file.
"""

import csv
import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from netsim.delimited import Delimited
from netsim.errors import InputError, suggest
from netsim.limits import require_memory
from runners.common.file_log import note_corrected
from runners.data.arff_files import ArffFile
from runners.data.arrays import read_npz
from runners.data.examples import FeatureTable, Source, check_columns, listing
from runners.data.files import column_names_file, open_arrays, open_bytes, read_lines
from runners.data.layout import LABEL_APART, ReadOptions, TableLayout
from runners.data.tables.columns import SAMPLE_CELLS, FrameTable, Table, TextTable, decimal_of_texts
from runners.data.tables.header import is_count, without_totals
from runners.data.tables.reader import name_columns, read_table, table_in

# As pandas holds it, and as a feature.
MEMORY_A_CELL = 24


def read_workbook(path: Path, options: ReadOptions) -> Source:
    return read_table(path, options, open_workbook)


def read_parquet(path: Path, options: ReadOptions) -> Source:
    return read_table(path, options, open_parquet)


def read_arff_table(path: Path, options: ReadOptions) -> Source:
    return read_table(path, options, open_arff)


def read_saved_frame(path: Path, options: ReadOptions) -> Source:
    return read_table(path, options, open_saved_frame)


def read_named_array(path: Path, options: ReadOptions) -> Source:
    """As any array, with every column a feature. Only where training had names too do they decide the order."""
    like, names = options.like, read_column_names(path)
    if like is not None and not (isinstance(like, TableLayout) and (like.header or like.label == LABEL_APART)):
        source = read_npz(path, options)
        return replace(source, notes=[*source.notes, f"{path.name}: columns are taken in the training data's order"])
    source = read_npz(path, replace(options, like=TableLayout.numbered(len(names))))
    assert isinstance(source.train.features, FeatureTable)
    columns = dict(zip(name_columns(names, len(names)), source.train.features.columns.values(), strict=True))
    if like is None:
        kinds = dict.fromkeys(columns, "number")
        layout = TableLayout(
            names=[*columns, LABEL_APART], header=not is_count(names), label=LABEL_APART, features=kinds
        )
        return replace(source, layout=layout, train=replace(source.train, features=FeatureTable(columns)))
    assert isinstance(like, TableLayout)
    if list(columns) != list(like.features):
        note_corrected("which matched its test columns by position, and not by name")
    table = FrameTable(path, pd.DataFrame(columns | {LABEL_APART: np.nan}), np.arange(len(source.train)) + 1)
    matched = read_table(path, replace(options, predicting=True), lambda *_: table)
    return replace(matched, train=replace(source.train, features=matched.train.features))


def open_saved_frame(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    """pandas wrote it, so its separator and its header need no guess."""
    text = Delimited(path, read_lines(path, None, notes), ",")
    if not (rows := text.records().take(slice(1, None))):
        raise InputError(f"{path}: the DataFrame has no rows")
    check_columns(path, rows[0].fields)
    return TextTable(text, read_column_names(path), rows if options.predicting else without_totals(text, rows, notes))


def read_column_names(path: Path) -> list[str]:
    with open_bytes(column_names_file(path)) as file:
        return list(map(str, json.load(file)))


def open_workbook(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    """A sheet has titles and totals as a CSV file has, so it becomes one: with a line for each of its rows."""
    cells = read_sheet(path, options, notes).to_numpy(object)
    sample = list(enumerate(cells, 1))[:: cells.size // SAMPLE_CELLS + 1]
    usual = options.like.decimal if isinstance(options.like, TableLayout) else None
    mark = options.decimal or decimal_of_texts(path, sample, usual, notes)

    def line(row: np.ndarray) -> str:
        texts = (spell(cell, mark) for cell in row)
        csv.writer(written := io.StringIO(), lineterminator="\r\n").writerow(texts)
        return written.getvalue().removesuffix("\r\n")

    text = Delimited(path, list(map(line, cells)), ",")
    table = table_in(text, text.records(), options, notes)
    table.known_decimal = mark
    return table


def spell(cell: object, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "" if np.isnan(cell) else str(cell).replace(".", decimal)


def read_sheet(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    with open_arrays(path, "is not a whole workbook ({}); save it again"):
        contents = read_whole(path)
    # openpyxl warns of each style and extension that it leaves out.
    with read_as(path, "workbook"), warnings.catch_warnings(action="ignore"), pd.ExcelFile(contents) as book:
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise InputError(f"data.sheet: {path} has no sheet {options.sheet!r}; {suggest(options.sheet, names)}")
        wanted = options.like.sheet if isinstance(options.like, TableLayout) else options.sheet
        hidden_last = sorted(names, key=lambda name: book.book[name].sheet_state != "visible")
        for name in [wanted] if wanted in names else hidden_last:
            if not (sheet := book.parse(name, header=None, dtype=object, na_filter=False)).empty:
                if name != wanted and len(names) > 1:
                    notes.append(f"{path.name}: of the sheets {listing(names)}, {name!r} is read; see data.sheet")
                return sheet
    raise InputError(f"{path} is empty; is it the right file, and data.sheet the right sheet?")


def open_parquet(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    if find_spec("pyarrow") is None:
        raise InputError(f"{path} is a Parquet file, which needs the extra `parquet`; run `pip install pyarrow`")
    from pyarrow.parquet import read_metadata

    contents = read_whole(path)
    with read_as(path, "Parquet file"):
        about = read_metadata(contents)
        check_size(path, about.num_rows, about.num_columns)
        frame = pd.read_parquet(contents, engine="pyarrow")
    # An index with a name is a column that pandas has set aside. It goes first, as in a CSV file.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return FrameTable(path, frame, np.arange(len(frame)) + 1)


def open_arff(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    file = ArffFile(path, options.text_encoding, notes)
    check_size(path, len(file.lines), len(file.names))
    if len(file.outputs) > 1 and options.label is None and options.like is None:
        raise InputError(f"{path} has several outputs; choose one with data.label, or use the ppdsparse algorithm")
    frame = pd.DataFrame(file.rows(), columns=file.names)
    nominal = [place for place, levels in enumerate(file.levels) if levels is not None]
    return FrameTable(path, frame, np.array(file.lines), file.outputs[0] if file.outputs else -1, nominal, file.unused)


def check_size(path: Path, rows: int, columns: int) -> None:
    if not rows or not columns:
        raise InputError(f"{path} has no rows; is it the right file, and whole?")
    check_columns(path, columns)
    require_memory(MEMORY_A_CELL * rows * columns, f"{path}, with {rows:,} rows,", "use a sample of them")


def read_whole(path: Path) -> io.BytesIO:
    require_memory(path.stat().st_size, f"reading {path}", "use a sample of its rows")
    with open_bytes(path) as file:
        return io.BytesIO(file.read())


@contextmanager
def read_as(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries let those of their parsers through
        raise InputError(f"{path} is not a whole {kind} ({str(error)[:200]}); save or copy it again") from None
