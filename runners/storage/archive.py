"""The container of checkpoints and tapes: a zip file of a sealed record and named parts.

The record repeats each part's checksum, so damage is found before anything is parsed, even if a tool has since
packed the file again.
"""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsBytes

from netsim.backends.tape import check_tape
from runners.storage.records import decoding, seal, unseal
from runners.storage.saving import replacing

ABOUT = "about.json"
TAPE_MEND = "delete it, and --resume trains the points in full"


def write_archive(path: Path, about: Mapping[str, Any], parts: Iterable[tuple[str, Any]]) -> None:
    """A part is anything that holds bytes. The file is on the disk when this returns."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in parts:
                archive.writestr(name, memoryview(content))
            checksums = {entry.filename: entry.CRC for entry in archive.infolist()}
            archive.writestr(ABOUT, seal({**about, "parts": checksums}))
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: Path, mend: str = "") -> tuple[dict[str, Any], dict[str, bytes]]:
    with decoding(path, mend):
        try:
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
                # Nothing is ever written compressed, so reading takes no more memory than the file's size.
                if sum(max(entry.file_size, entry.compress_size) for entry in entries) > path.stat().st_size or any(
                    entry.compress_type != zipfile.ZIP_STORED for entry in entries
                ):
                    raise ValueError("larger than its file")
                about = unseal(path, archive.read(ABOUT))
                checksums = {entry.filename: entry.CRC for entry in entries if entry.filename != ABOUT}
                if checksums != about.pop("parts"):
                    raise ValueError("other parts")
                return about, {name: archive.read(name) for name in checksums}
        except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
            raise ValueError from error


def node_parts(contents: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    return ((f"node-{rank}", content) for rank, content in enumerate(contents))


def by_rank(parts: Mapping[str, bytes], nodes: int) -> list[bytes]:
    return [parts[f"node-{rank}"] for rank in range(nodes)]


def write_tapes(path: Path, tapes: Iterable[SupportsBytes]) -> None:
    write_archive(path, {}, node_parts(map(bytes, tapes)))


def read_tapes(path: Path, nodes: int) -> list[bytes]:
    parts = read_archive(path, TAPE_MEND)[1]
    with decoding(path, TAPE_MEND):
        tapes = by_rank(parts, nodes)
        for rank, tape in enumerate(tapes):
            check_tape(tape, rank, nodes)
    return tapes
