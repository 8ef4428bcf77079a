"""Opens plain and compressed files alike. The first bytes decide which it is, never the name."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from netsim.errors import InputError

DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,  # more than "BZh", which a text file could start with
    rb"\xfd7zXZ\x00": lzma.open,
}


class Decompressed(io.RawIOBase):
    """An archive's contents. It counts lines, to say where a damaged archive breaks off."""

    def __init__(self, path: Path, archive: io.BufferedIOBase) -> None:
        self.path = path
        self.archive = archive
        self.line = 1

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            chunk = self.archive.read1(len(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            fault = "truncated" if isinstance(error, EOFError) else f"damaged ({error})"
            raise InputError(
                f"{self.path}, line {self.line}: the archive is {fault}; download or copy it again"
            ) from None
        self.line += chunk.count(b"\n")
        buffer[: len(chunk)] = chunk
        return len(chunk)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Read a plain, gzip, bzip2 or xz file from start to end. A fault in it raises InputError."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    with file:
        start = file.peek(16)
        for magic, decompress in DECOMPRESSORS.items():
            if re.match(magic, start):
                with decompress(file) as archive:
                    yield io.BufferedReader(Decompressed(path, archive))
                return
        yield file
