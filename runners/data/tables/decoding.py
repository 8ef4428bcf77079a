"""Turns a text file's bytes into lines, whatever its encoding, line ends and compression."""

import re
from pathlib import Path

from netsim.errors import InputError
from netsim.memory import require_memory
from netsim.text_files import wide_encoding
from runners.data.compressed import open_bytes

# The peak of reading a table, by what it holds.
MEMORY_A_BYTE, MEMORY_A_CELL, MEMORY_A_LINE = 4, 16, 256
CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")


def read_lines(path: Path, notes: list[str]) -> list[str]:
    text = decode(path, read_bytes(path), notes)
    if len(CONTROL_CHARACTER.findall(text[:4096])) > 2:
        raise InputError(f"{path} is not text; give a CSV, TSV, LIBSVM or .npz file, or a folder of images")
    # Fixed-width exports pad with NULs, joined files keep their marks, and DOS ends with Ctrl-Z.
    text = text.replace("\0", "").replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").split("\n")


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


def decode(path: Path, data: bytearray, notes: list[str]) -> str:
    declared = wide_encoding(data)
    try:
        return data.decode(declared or unmarked_utf16(data[:256]) or "utf-8")
    except UnicodeDecodeError as error:
        if declared:
            raise InputError(f"{path} is damaged {declared} at byte {error.start}; save it as UTF-8") from None
    encoding = legacy_encoding(data)
    notes.append(f"{path.name} is not UTF-8, and was read as {encoding}")
    return data.decode(encoding, errors="backslashreplace")


def unmarked_utf16(start: bytearray) -> str | None:
    for encoding, high, low in (("utf-16-le", start[1::2], start[::2]), ("utf-16-be", start[::2], start[1::2])):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 8:
            return encoding
    return None


def legacy_encoding(data: bytearray) -> str:
    """Lone accents are too little for a detector, and nearly always Windows-1252; whole words are enough."""
    if not re.search(rb"[\x80-\xff]{3}", data):
        return "cp1252"
    from charset_normalizer import from_bytes

    lines = (line for line in bytes(data[: 1 << 22]).splitlines() if not line.isascii())
    guess = from_bytes(b"\n".join(lines)).best()
    keeps_ascii = guess is not None and not guess.encoding.startswith("utf")
    return guess.encoding if guess and keeps_ascii else "cp1252"
