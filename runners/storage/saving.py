"""Writing files so that they appear whole or not at all, and a failure reads as a message."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from netsim.errors import InputError

PICTURES = ".png", ".pdf", ".svg"
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+$)")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURES:
        raise InputError(f"-o {path}: end it in {', '.join(PICTURES)}")


def with_its_folder(path: Path) -> Path:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` once it has been written."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    with writing(path):
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_csv(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    csv.writer(file, lineterminator="\n").writerows(
        (f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row) for row in rows
    )


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    write_csv(rows, text := io.StringIO())
    return text.getvalue()


def save_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def save_files(files: Mapping[Path, bytes]) -> None:
    for path, contents in files.items():
        with replacing(with_its_folder(path)) as temporary:
            temporary.write_bytes(contents)


def save_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        write_csv(rows, file)
