"""Numbers and gaps as people and spreadsheets write them in a table's cells."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from netsim.errors import InputError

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


def find_decimal(path: Path, cells: Iterable[tuple[int, str]], separator: str, usual: str | None) -> str:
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
        elif readable and separator != "," and ("," in cell or separator == ";"):
            doubt = doubt or (line, cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubt and usual is None:
        raise InputError(
            f"{path}, line {doubt[0]}: {doubt[1]!r} may be a fraction or thousands; "
            'set data.decimal to the decimal mark, "." or ","'
        )
    return usual or "."
