"""A file's bytes, its text, and its rows of cells."""

import csv
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from netsim.errors import InputError
from netsim.limits import MAX_GRAPH_FILE_BYTES
from netsim.text_files import read_up_to, wide_encoding

DELIMITERS = "\t;,|"
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NUM!|NULL!|NAME\?)")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    return read_up_to(path, MAX_GRAPH_FILE_BYTES, "a graph or a matrix")


def decode(raw: bytes, path: Path) -> str:
    """With every line ending as a line feed."""
    try:
        text = raw.decode(wide_encoding(raw) or "utf-8-sig")
    except UnicodeDecodeError:
        # Only names can hold other than ASCII, so a wrong guess changes no number.
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text or raw.startswith(b"\x80"):
        raise InputError(f"{path}: not a text file. Unpack an archive, and save a workbook as CSV; no pickle is read")
    return re.sub(r"\r\n?", "\n", text)


def split_rows(text: str, path: Path) -> list[Row]:
    """The lines that hold something, without comments, split at the delimiter that most of them have."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if _holds_cells(line)]
    # Neither quoted text nor the attributes that networkx writes in braces show the delimiter.
    sample = [re.sub(r'"[^"]*"|\{.*\}|\s#.*', "", line).strip(" ") for _, line in lines[:100]]
    delimiter = next((mark for mark in DELIMITERS if 2 * sum(mark in line for line in sample) >= len(sample)), None)
    rows = []
    for number, line in lines:
        try:
            rows.append(Row(number, _split(line, delimiter)))
        except (ValueError, csv.Error) as error:
            raise InputError(f"{path}, line {number}: cannot be split into cells ({error})") from None
    return rows


def _holds_cells(line: str) -> bool:
    line = line.strip().strip(DELIMITERS + '" ')
    return bool(line) and (not line.startswith(("#", "%", "sep=")) or _SPREADSHEET_ERROR.match(line) is not None)


def _split(line: str, delimiter: str | None) -> list[str]:
    attributes = re.search(r"(?<=[\s,;|])\{.*\}\s*$", line)
    line = line[: attributes.start()] if attributes else line
    if '"' not in line:
        cells = re.sub(r"\s#(\s.*)?$", "", line).split(delimiter)
    elif delimiter is None:
        cells = shlex.split(line, comments=True)
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return [*cells, attributes[0].strip()] if attributes else cells
