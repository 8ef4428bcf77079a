"""Reads a text, or the ids that a tokenizer has made of one."""

import unicodedata
from pathlib import Path

import numpy as np

from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.text_files import decode
from runners.data.arrays import NPY_MAGIC, read_one_array
from runners.data.files import looks_like_npz, open_bytes, refuse_foreign

MAX_VOCABULARY = 2**24
# The bytes, the text and its ids.
MEMORY_A_BYTE = 12


def read_tokens(path: Path, encoding: str | None, notes: list[str]) -> str | np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} is no file; join the texts into one")
    with open_bytes(path) as file:
        is_array = file.read(len(NPY_MAGIC)) == NPY_MAGIC
    return _read_ids(path, notes) if is_array or looks_like_npz(path) else _read_text(path, encoding, notes)


def _read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    refuse_foreign(path, "plain text", or_markup=False)
    data = bytearray()
    with open_bytes(path) as file:
        while chunk := file.read(1 << 24):
            data += chunk
            require_memory(MEMORY_A_BYTE * len(data), f"reading {path}", "tokenize it, and save the ids as .npy")
    text = decode(path, data, encoding, notes)
    if "\0" in text or not text:
        raise InputError(f"{path} is empty, or not text; save token ids with np.save, which records their type")
    # Some programs save an accent as a character of its own.
    return unicodedata.normalize("NFC", text)


def _read_ids(path: Path, notes: list[str]) -> np.ndarray:
    ids = read_one_array(path)
    if ids.dtype.kind not in "iu" or not ids.size or ids.min() < 0 or ids.max() >= MAX_VOCABULARY:
        raise InputError(f"{path}: token ids are whole numbers from 0 to below {MAX_VOCABULARY:,}; save them as such")
    if sum(length > 1 for length in ids.shape) > 1:
        notes.append(f"{path.name}: its {len(ids):,} rows of ids are read as one text, end to end")
    return ids.reshape(-1)
