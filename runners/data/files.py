"""Opens a user's data file: as bytes, as lines of text or as an archive of arrays. Its contents say what it is."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.text_files import BYTE_ORDER_MARK, decode, unicode_form

FOREIGN_FORMATS = {
    rb"PK\x03\x04": "a zip archive, or a spreadsheet that cannot be read here; unpack it, or save it as {text}",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive; unpack it",
    rb"\xd0\xcf\x11\xe0": "an old or locked spreadsheet; save it as {text}",
    rb"PAR1|ARROW1|\x89HDF|SQLite format|MATLAB ": "a binary table; export it as {text} or .npz",
    rb"\x93NUMPY": "a single array; save features and labels with np.savez(path, x=..., y=...)",
    rb"\x80[\x02-\x05]": "a pickle, which is unsafe to load; save it as {text} or .npz",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "one image; give the folder that holds the images",
    rb"(?s).{257}ustar": "a tar archive; unpack it",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}
MARKUP_FORMATS = {
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON; export it as {text}",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, as a failed download leaves; fetch the data again",
}
ARFF_START = re.compile(r"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.IGNORECASE)

# The peak of reading a table, by what it holds.
MEMORY_A_BYTE, MEMORY_A_CELL, MEMORY_A_LINE = 3, 4, 64
CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")

# zipfile, NumPy's header parser and SciPy each let errors of their own through on a damaged file.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError),
    *(TokenError, SyntaxError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError),
)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """A plain or compressed file's contents. The block should only read, as any error in it is laid to the file."""
    from xopen import xopen

    try:
        # Given a name, xopen would trust its suffix, which a browser keeps when it unpacks a download.
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as stored, xopen(stored, "rb", threads=0) as file:
            yield file
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        fault = "truncated" if isinstance(error, EOFError) else f"damaged ({error})"
        raise InputError(f"{path}: the archive is {fault}; download or copy it again") from None


def refuse_foreign(path: Path, text: str, or_markup: bool = True) -> None:
    """So that no other format is taken for text. `text` names the text format that the caller reads."""
    with open_bytes(path) as file:
        start = file.read(4096)
    for magic, description in (FOREIGN_FORMATS | (MARKUP_FORMATS if or_markup else {})).items():
        if re.match(magic, start):
            raise InputError(f"{path} is {description.format(text=text)}")


def read_lines(path: Path, encoding: str | None, notes: list[str]) -> list[str]:
    """A table's lines, whatever its encoding, line ends and compression."""
    text = decode(path, read_bytes(path), encoding, notes)
    if len(CONTROL_CHARACTER.findall(text[:4096])) > 2:
        raise InputError(
            f"{path} is not text; give a CSV, .xlsx, Parquet, ARFF, LIBSVM or .npz file, or a folder of images"
        )
    # Fixed-width exports pad with NULs, joined files keep their marks, and DOS ends with Ctrl-Z.
    return text.replace("\0", "").replace(BYTE_ORDER_MARK, "").removesuffix("\x1a").split("\n")


def read_bytes(path: Path) -> bytearray:
    """A plain file that cannot fit is refused by its start, and a compressed one once enough is unpacked."""
    data, needed = bytearray(), 0.0
    with open_bytes(path) as file:
        size = path.stat().st_size
        while chunk := file.read(1 << 24):
            data += chunk
            needed += len(chunk) * memory_a_byte(chunk[: 1 << 20])
            require_memory(
                needed * max(1, size / len(data)), f"reading {path}", "use a sample of its rows, or save it as .npz"
            )
    return data


def memory_a_byte(sample: bytes) -> float:
    lines = max(sample.count(b"\n"), sample.count(b"\r"))
    cells = lines + max(map(sample.count, b",;\t|"))
    return MEMORY_A_BYTE + (MEMORY_A_CELL * cells + MEMORY_A_LINE * lines) / len(sample)


@contextmanager
def open_arrays(path: Path, complaint: str) -> Iterator[zipfile.ZipFile]:
    """An .npz archive that fits into memory. Damage found within the block raises `complaint`, with {} the cause."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(
                sum(member.file_size for member in archive.infolist()), f"{path}, unpacked,", "save fewer rows"
            )
            yield archive
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} {complaint.format(str(error)[:200])}") from None


def looks_like_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or holds_member(path, ".npy")


def holds_member(path: Path, ending: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(ending) for name in archive.namelist())
    except DAMAGE:
        return False


def looks_like_arff(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(1 << 18)
    return ARFF_START.match(start.decode(unicode_form(start) or "latin-1", errors="replace")) is not None


def column_names_file(path: Path) -> Path:
    """The Python API lists a DataFrame's names there, beside the file of its values."""
    return path.with_name(f"{path.name}.columns.json")
