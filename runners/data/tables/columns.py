"""A table's columns, from delimited text or from a DataFrame, before any of them has a role."""

import io
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from netsim.delimited import CsvRecords, Delimited
from runners.data.examples import MISSING
from runners.data.tables.cells import Cells, CodedTexts, find_decimal

SAMPLE_CELLS = 20_000
CHUNK_CELLS, LEAST_CHUNK_ROWS = 200_000, 5000
PLAIN_GAPS = ["", "NA", "NaN", "nan", "?"]
# Before 3.1, pandas drops a float's last digits unless asked, so an array of the same numbers would differ.
EVERY_DIGIT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


class Table(ABC):
    path: Path
    header: list[str] | None
    lines: np.ndarray
    """The line of each row, for messages."""
    # What the file itself says of its columns, by their numbers from 0.
    label: int = -1
    categorical: Collection[int] = ()
    ignored: Collection[int] = ()

    @abstractmethod
    def width(self, at_least: int) -> int: ...

    @abstractmethod
    def decimal(self, columns: list[int], usual: str | None, notes: list[str]) -> str:
        """The decimal mark that these columns show."""

    @abstractmethod
    def cells(self, columns: Collection[int], as_text: set[int], decimal: str) -> dict[int, Cells]:
        """Those that are not plain numbers throughout stay text. It is the last thing to ask of a table."""

    def sample_step(self, columns: list[int]) -> int:
        return len(self.lines) * len(columns) // SAMPLE_CELLS + 1


class TextTable(Table):
    known_decimal: str | None = None

    def __init__(self, text: Delimited, header: list[str] | None, rows: CsvRecords) -> None:
        self.path, self.header, self.lines = text.path, header, rows.starts + 1
        self._text, self._rows = text, rows

    def width(self, at_least: int) -> int:
        """Less the nameless and empty columns that a separator at each line's end makes."""
        width = self._rows[0].fields
        while width > at_least and not any((self.header or [])[width - 1 :]):
            if any(self._text.cells(row)[width - 1] for row in self._rows):
                break
            width -= 1
        return width

    def decimal(self, columns: list[int], usual: str | None, notes: list[str]) -> str:
        rows = self._rows.take(slice(None, None, self.sample_step(columns)))
        sample = ((row.line, self._text.cells(row)) for row in rows)
        cells = ((line, cells[column]) for line, cells in sample for column in columns)
        return self.known_decimal or find_decimal(self.path, cells, self._text.separator, usual, notes)

    def cells(self, columns: Collection[int], as_text: set[int], decimal: str) -> dict[int, Cells]:
        gaps = {column: [""] if column in as_text else PLAIN_GAPS for column in columns}
        whole: dict[int, np.ndarray] = {}
        # Of a column of text, `whole` holds codes into its chunks' distinct texts, which are listed here end to end.
        texts: dict[int, list[str]] = {column: [] for column in as_text}
        mixed: set[int] = set()
        for rows, chunk in self._chunks(texts, gaps, decimal):
            for column in set(columns) - mixed:
                piece = chunk[column].to_numpy()
                if piece.dtype.kind not in "if":
                    if rows.start and column not in texts:
                        mixed.add(column)
                        continue
                    codes, distinct = pd.factorize(piece)
                    listed = texts.setdefault(column, [])
                    piece = np.where(codes == MISSING, MISSING, codes + len(listed)).astype(np.int32)
                    listed.extend(map(str, distinct))
                if not rows.start:
                    whole[column] = np.empty(len(self.lines), piece.dtype)
                elif piece.dtype.kind == "f":
                    whole[column] = whole[column].astype(float, copy=False)
                whole[column][rows] = piece
        found: dict[int, Cells] = {}
        for column in set(columns) - mixed:
            found[column] = merged(whole.pop(column), texts.pop(column)) if column in texts else whole[column]
        # Where text came only after chunks of numbers, the spelling of those is lost.
        return found | (self.cells(mixed, mixed, decimal) if mixed else {})

    def _chunks(
        self, as_text: Iterable[int], gaps: dict[int, list[str]], decimal: str
    ) -> Iterator[tuple[slice, pd.DataFrame]]:
        """The parser takes many times the memory of what it is given. `as_text` may grow from chunk to chunk."""
        text, width = self._text, self._rows[0].fields
        for rows, lines in self._packed:
            chunk = pd.read_csv(
                io.BytesIO(lines),
                sep=text.separator,
                quoting=text.quoting,
                skipinitialspace=True,
                skip_blank_lines=False,
                header=None,
                names=range(width),
                dtype=dict.fromkeys(as_text, object),
                keep_default_na=False,
                na_values=gaps,
                decimal=decimal,
                low_memory=False,
                **EVERY_DIGIT,
            )
            yield rows, chunk

    @cached_property
    def _packed(self) -> list[tuple[slice, bytes]]:
        """The rows in chunks of bytes, which take the place of the lines at a third of their memory."""
        step, packed = max(CHUNK_CELLS // self._rows[0].fields, LEAST_CHUNK_ROWS), []
        for first in range(0, len(self._rows), step):
            rows = self._rows.take(part := slice(first, first + step))
            spans = zip(rows.starts.tolist(), rows.stops.tolist(), strict=True)
            lines = [line for start, stop in spans for line in self._text.lines[start:stop]]
            packed.append((part, "\n".join([*lines, ""]).encode()))
        self._text.lines.clear()
        return packed


@dataclass
class FrameTable(Table):
    path: Path
    frame: pd.DataFrame
    lines: np.ndarray
    label: int = -1
    categorical: Sequence[int] = ()
    ignored: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.header = list(map(str, self.frame.columns))

    def width(self, at_least: int) -> int:
        return len(self.frame.columns)

    def decimal(self, columns: list[int], usual: str | None, notes: list[str]) -> str:
        step = self.sample_step(columns)
        sample = zip(self.lines[::step], self.frame.iloc[::step, columns].to_numpy(object), strict=True)
        return decimal_of_texts(self.path, sample, usual, notes)

    def cells(self, columns: Collection[int], as_text: set[int], decimal: str) -> dict[int, Cells]:
        def plain(cells: pd.Series, is_text: bool) -> Cells:
            if cells.dtype.kind in "iuf" and not is_text:
                is_whole = cells.dtype.kind != "f" and not cells.hasnans
                return np.asarray(cells.to_numpy() if is_whole else cells.to_numpy(np.float64, na_value=np.nan))
            if cells.dtype.kind == "f":
                cells = cells.convert_dtypes()  # 7.0 is 7
            codes, distinct = (cells.map(str, na_action="ignore") if cells.dtype == object else cells).factorize()
            return merged(codes, list(map(str, distinct)))

        return {column: plain(self.frame.iloc[:, column], column in as_text) for column in columns}


def merged(codes: np.ndarray, texts: list[str]) -> CodedTexts:
    """With each text once."""
    first, distinct = pd.factorize(np.array(texts, object))
    smallest = np.min_scalar_type(-len(distinct) - 1)
    return CodedTexts(np.append(first, MISSING).astype(smallest)[codes], distinct.tolist())


def decimal_of_texts(path: Path, rows: Iterable[tuple[int, np.ndarray]], usual: str | None, notes: list[str]) -> str:
    """In a file whose cells have types, only numbers that are stored as text have a decimal mark."""
    texts = ((line, cell) for line, row in rows for cell in row if isinstance(cell, str))
    return find_decimal(path, texts, "", usual, notes)
