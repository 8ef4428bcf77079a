"""Reads one column's cells as numbers or as categories, and judges which it holds."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from netsim.errors import InputError
from runners.data.examples import MISSING, Categories, canonical
from runners.data.tables.numerals import GAPS, OTHER_MARK, is_gap, is_number, parse_number

FEW_LEVELS = 12
SAMPLE_VALUES = 2000
HASH = re.compile(r"[0-9a-f]{6,}", re.IGNORECASE)
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_OR_TIME = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d)?\d\d|\d\d?[ -]{MONTH}[ -]\d\d(\d\d)?"
    rf"|{MONTH} \d\d?,? \d{{4}})([ t,].*)?|\d\d?:\d\d.*",
    re.IGNORECASE,
)
IDENTIFIER = re.compile(r"(?i:(.*[^a-z])?(id|uuid|guid)|id[ _].*|index|idx|#|unnamed:? \d+)|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class Style:
    """How one file writes its cells."""

    path: Path
    lines: np.ndarray
    """The line of each row."""
    decimal: str
    missing: frozenset[str]
    """The scenario's own spellings of a gap, in canonical form."""


class Column:
    def __init__(self, name: str, cells: pd.Series, style: Style) -> None:
        self.name = name
        self.cells = cells
        self.style = style
        self.is_plain_numbers = cells.dtype.kind in "iuf"

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """Each row's code (-1 for an empty cell), and the text of each code."""
        codes, values = pd.factorize(self.cells)
        return codes, [str(value) for value in values.tolist()]

    def is_declared_gap(self, text: str) -> bool:
        return bool(self.style.missing) and canonical(text) in self.style.missing

    def categories(self, gaps: frozenset[str] = GAPS) -> Categories:
        codes, texts = self.distinct
        if self.style.decimal == ",":
            texts = [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text) for text in texts]
        values = [None if text.strip().lower() in gaps or self.is_declared_gap(text) else text for text in texts]
        return Categories.from_codes(codes, values)

    def numbers(self, mend: str) -> np.ndarray:
        """Every cell's value, NaN for a gap. Anything else is an error, which ends with `mend`."""
        if self.is_plain_numbers:
            values: np.ndarray = self.cells.to_numpy(np.float64, copy=True)
        else:
            codes, texts = self.distinct
            values = np.array([*map(self.value, texts), np.nan])[codes]
        declared = [parse_number(text, ".") for text in self.style.missing]
        values[np.isin(np.where(np.isinf(values), np.inf, values), [v for v in declared if v is not None])] = np.nan
        if np.isinf(values).any():
            raise self.fault(int(np.isinf(values).argmax()), "is not finite; replace it, or list it in data.missing")
        if not self.is_plain_numbers:
            self.refuse_strays(values, mend)
        return values

    def value(self, text: str) -> float:
        number = parse_number(text, self.style.decimal)
        return np.nan if number is None else number

    def refuse_strays(self, values: np.ndarray, mend: str) -> None:
        codes, texts = self.distinct
        for code in pd.unique(codes[np.isnan(values) & (codes != MISSING)]):
            text = texts[code]
            if is_gap(text) or self.is_declared_gap(text) or parse_number(text, self.style.decimal) is not None:
                continue
            if parse_number(text, OTHER_MARK[self.style.decimal]) is not None:
                mend = f"the file's decimal mark is {self.style.decimal!r} (see data.decimal); {mend}"
            raise self.fault(int((codes == code).argmax()), f"is not a number; {mend}")

    def fault(self, row: int, complaint: str) -> InputError:
        found = str(self.cells.iloc[row])[:60]
        where = f"{self.style.path}, line {self.style.lines[row]}, column {self.name!r}"
        return InputError(f"{where}: {found!r} {complaint}")

    def sample(self) -> dict[str, int]:
        """Distinct values from all over the column, without its gaps, and how often each occurs."""
        codes, texts = self.distinct
        counts = np.bincount(codes[codes != MISSING], minlength=len(texts))
        step = len(texts) // SAMPLE_VALUES + 1
        pairs = zip(texts[::step], counts[::step].tolist(), strict=True)
        return {text.strip(): n for text, n in pairs if not is_gap(text) and not self.is_declared_gap(text)}

    def holds_numbers(self) -> bool:
        """Whether the column is meant as numbers, so that any text in it is a mistake."""
        if self.is_plain_numbers:
            return True
        values = self.sample()
        words = [count for text, count in values.items() if not is_number(text)]
        if not words:
            return bool(values)
        if len(set(map(len, values))) == 1 and all(map(HASH.fullmatch, values)):
            return False  # some hashes have no letter in them
        if len(values) <= FEW_LEVELS and min(words) >= max(3, len(self.cells) / 100):
            return False  # levels such as 0, 1, 2, 3+
        more_distinct_numbers = len(values) - 2 * len(words)
        return more_distinct_numbers > 0 or (more_distinct_numbers == 0 and 2 * sum(words) < sum(values.values()))

    def holds_dates(self) -> bool:
        values = self.sample()
        return sum(DATE_OR_TIME.fullmatch(text) is not None for text in values) > 0.9 * len(values)

    def is_named_as_identifier(self) -> bool:
        return IDENTIFIER.fullmatch(self.name) is not None

    def counts_the_rows(self) -> bool:
        return self.is_plain_numbers and len(self.cells) >= 10 and bool((np.diff(self.cells) == 1).all())
