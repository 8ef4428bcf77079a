"""From a user's file to its text, for every reader: of scenarios, graphs, tables and sparse rows."""

import os
import re
from pathlib import Path

from netsim.errors import InputError

BYTE_ORDER_MARK = "\ufeff"
# From lone accents, a detector takes half of all Windows-1252 tables for something else.
FOREIGN_WORD = re.compile(rb"[\x80-\xff]{3}")


def read_up_to(path: Path, limit: int, what: str) -> bytes:
    """A file's bytes. It is refused, without being read whole, if it is too large to be `what`."""
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size.
            size = os.fstat(file.fileno()).st_size
            raw = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    if max(size, len(raw)) > limit:
        raise InputError(
            f"{path}: over the limit of {limit // 10**6} MB, so too large for {what}. Is it the right file?"
        )
    return raw


def unicode_form(data: bytes | bytearray) -> str | None:
    """What a byte order mark says; or UTF-32 or UTF-16 if in it the data start with mostly Latin-1 characters."""
    for form in "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be":
        start = data[:256].decode(form, errors="replace")
        if start.startswith(BYTE_ORDER_MARK):
            return form[:-3]
        if sum("\0" < character <= "\xff" for character in start) > len(start) / 2:
            return form
    return "utf-8-sig" if data.startswith(BYTE_ORDER_MARK.encode()) else None


def decode(path: Path, data: bytes | bytearray, encoding: str | None, notes: list[str]) -> str:
    """The text, with line feeds for line ends. `encoding` is for data that are not Unicode; a guess goes in a note."""
    form = unicode_form(data) or "utf-8"
    try:
        text = data.decode(form)
    except UnicodeDecodeError as error:
        if not form.startswith("utf-8"):
            raise InputError(f"{path} is damaged {form} at byte {error.start}; save it as UTF-8") from None
        text = _decode_legacy(path, data, error.start, encoding, notes)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode_legacy(path: Path, data: bytes | bytearray, fault: int, encoding: str | None, notes: list[str]) -> str:
    if encoding is None:
        guess = None
        if FOREIGN_WORD.search(data):
            import chardet

            # It looks only at the start of what it is given.
            guess = chardet.detect(data[data.rfind(b"\n", 0, fault) + 1 :], prefer_superset=True)["encoding"]
        notes.append(f"{path.name} is not UTF-8, and was read as {guess or 'cp1252'}; see the key `encoding`")
        return data.decode(guess or "cp1252", errors="backslashreplace")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not {encoding} text; save the file as UTF-8") from None
