"""Numbers and gaps as people and spreadsheets write them, and a column's cells as numbers or as categories."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netsim.errors import InputError
from runners.data.examples import MISSING, Categories, canonical

GAPS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n"})
NUMERIC_GAPS = GAPS | {"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
"""Among numbers these can only be gaps; among categories, "none" and "-" are values."""

OTHER_MARK = {".": ",", ",": "."}
ORNAMENTS = re.compile(r"^([-+(]?)[$€£¥₹] ?| ?[$€£¥₹%](?=\)?$)")
IP_ADDRESS = re.compile(r"([12]?\d?\d\.){3}[12]?\d?\d")  # 192.168.100.200 is no number of billions
DIGITS = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in OTHER_MARK.items()
}

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
TRUTH = {"true": 1.0, "false": 0.0}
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


def parse_number(cell: str, decimal: str) -> float | None:
    """The value of 1.5e3, 1,234.5, $12, 7%, (3) or 3-; None for anything else. 7% is 7."""
    if not cell.isascii() and any(unicodedata.category(mark) == "No" for mark in cell):
        return None  # normalising would turn a power or a footnote's mark into one more digit
    text = unicodedata.normalize("NFKC", cell).strip().strip("'").lower().replace("\N{MINUS SIGN}", "-")
    if text.lstrip("+-") in ("inf", "infinity"):
        return float("inf")
    text = ORNAMENTS.sub(r"\1", text)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not DIGITS[decimal].fullmatch(text):
        return None
    return float(re.sub(f"[{OTHER_MARK[decimal]} '\u2019]", "", text).replace(",", "."))


def is_number(cell: str) -> bool:
    return bool(possible_marks(cell))


def possible_marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number."""
    if IP_ADDRESS.fullmatch(cell):
        return []
    return [mark for mark in OTHER_MARK if parse_number(cell, mark) is not None]


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in NUMERIC_GAPS


def find_decimal(
    path: Path, cells: Iterable[tuple[int, str]], separator: str, usual: str | None, notes: list[str]
) -> str:
    """The mark under which most of the (line, cell) pairs are numbers, or else the `usual` one.

    1,234 is a number under both. If no other cell decides, only the separator may: guessing wrong would
    be off by a thousand, unnoticed.
    """
    votes = dict.fromkeys(OTHER_MARK, 0)
    doubt = None
    for line, cell in cells:
        if "," not in cell and "." not in cell:
            continue
        readable = possible_marks(cell)
        if len(readable) == 1:
            votes[readable[0]] += 1
        elif readable and (usual == "," or (separator != "," and ("," in cell or separator == ";"))):
            doubt = doubt or (line, cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubt is None:
        return usual or "."
    line, cell = doubt
    either = f"{path}, line {line}: {cell!r} may be a fraction or thousands"
    if usual is None:
        raise InputError(f'{either}; set data.decimal to the decimal mark, "." or ","')
    mark = "." if separator == "," and "." in cell else usual
    notes.append(f"{either}, and is read as {parse_number(cell, mark):g}; see data.decimal")
    return mark


@dataclass(frozen=True)
class CellStyle:
    """How one file writes its cells."""

    path: Path
    lines: np.ndarray
    """The line of each row."""
    decimal: str
    missing: frozenset[str]
    """The scenario's own spellings of a gap, in canonical form."""


class CodedTexts(NamedTuple):
    codes: np.ndarray
    """Each row's, or -1 for an empty cell."""
    texts: list[str]
    """Of each code, in the order in which they first occur."""


Cells = np.ndarray | CodedTexts
"""A column as plain numbers, or as text."""


class CellColumn:
    def __init__(self, name: str, cells: Cells, style: CellStyle) -> None:
        self.name = name
        self.cells = cells
        self.style = style
        self.plain_numbers = cells if isinstance(cells, np.ndarray) else None

    @cached_property
    def distinct(self) -> CodedTexts:
        if isinstance(self.cells, CodedTexts):
            return self.cells
        import pandas as pd

        codes, values = pd.factorize(self.cells)
        return CodedTexts(codes, [str(value) for value in values.tolist()])

    def is_declared_gap(self, text: str) -> bool:
        return bool(self.style.missing) and canonical(text) in self.style.missing

    def categories(self, gaps: frozenset[str] = GAPS) -> Categories:
        codes, texts = self.distinct
        if self.style.decimal == ",":
            texts = [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text) for text in texts]
        values = [None if text.strip().lower() in gaps or self.is_declared_gap(text) else text for text in texts]
        return Categories.from_codes(codes, values)

    def verbatim(self) -> list[str] | list[int]:
        """Each cell as it is written. Whole numbers are given as such where that keeps their spelling."""
        codes, texts = self.distinct
        if (codes != MISSING).all() and all(map(PLAIN_INTEGER.fullmatch, texts)):
            return [int(texts[code]) for code in codes]
        return ["" if code == MISSING else texts[code] for code in codes]

    def numbers(self, mend: str) -> np.ndarray:
        """Every cell's value, NaN for a gap. Anything else is an error, which ends with `mend`."""
        if self.plain_numbers is not None:
            values = self.plain_numbers.astype(np.float64)
        else:
            codes, texts = self.distinct
            is_truth = all(text.lower() in TRUTH for text in texts)  # which an array holds as 1 and 0
            found = [TRUTH[text.lower()] if is_truth else self.value(text) for text in texts]
            values = np.array([*found, np.nan])[codes]
        declared = [parse_number(text, ".") for text in self.style.missing]
        values[np.isin(np.where(np.isinf(values), np.inf, values), [v for v in declared if v is not None])] = np.nan
        if np.isinf(values).any():
            raise self.fault(int(np.isinf(values).argmax()), "is not finite; replace it, or list it in data.missing")
        if self.plain_numbers is None:
            self.refuse_strays(values, mend)
        return values

    def value(self, text: str) -> float:
        number = parse_number(text, self.style.decimal)
        return np.nan if number is None else number

    def refuse_strays(self, values: np.ndarray, mend: str) -> None:
        codes, texts = self.distinct
        for code in np.unique(codes[np.isnan(values) & (codes != MISSING)]):
            text = texts[code]
            if is_gap(text) or self.is_declared_gap(text) or parse_number(text, self.style.decimal) is not None:
                continue
            if parse_number(text, OTHER_MARK[self.style.decimal]) is not None:
                mend = f"the file's decimal mark is {self.style.decimal!r} (see data.decimal); {mend}"
            raise self.fault(int((codes == code).argmax()), f"is not a number; {mend}")

    def fault(self, row: int, complaint: str) -> InputError:
        found = self.distinct.texts[self.distinct.codes[row]][:60]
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
        if self.plain_numbers is not None:
            return True
        values = self.sample()
        words = [count for text, count in values.items() if not is_number(text)]
        if not words:
            return bool(values)
        if len(set(map(len, values))) == 1 and all(map(HASH.fullmatch, values)):
            return False  # some hashes have no letter in them
        if len(values) <= FEW_LEVELS and min(words) >= max(3, len(self.style.lines) / 100):
            return False  # levels such as 0, 1, 2, 3+
        more_distinct_numbers = len(values) - 2 * len(words)
        return more_distinct_numbers > 0 or (more_distinct_numbers == 0 and 2 * sum(words) < sum(values.values()))

    def holds_dates(self) -> bool:
        values = self.sample()
        return sum(DATE_OR_TIME.fullmatch(text) is not None for text in values) > 0.9 * len(values)

    def counts_the_rows(self) -> bool:
        numbers = self.plain_numbers
        return numbers is not None and len(numbers) >= 10 and bool((np.diff(numbers) == 1).all())

    def has_plain_fractions(self) -> bool:
        return self.plain_numbers is not None and bool((np.abs(np.modf(self.plain_numbers)[0]) > 0).any())
