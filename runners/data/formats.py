"""Recognises the format of a user's file or folder, and reads it. Each reader is imported when needed."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from netsim.errors import InputError
from runners.data.examples import Source
from runners.data.files import looks_like_npz, open_bytes
from runners.data.layout import ReadOptions

TABLE_KEYS = ("label", "silo", "ignore", "categorical", "missing", "header", "decimal")


@dataclass(frozen=True)
class Format:
    description: str
    recognises: Callable[[Path], bool]
    reader: str
    """As "module:function" within this package. It takes the path and the ReadOptions, and returns a Source."""
    has_columns: bool = False


def looks_like_libsvm(path: Path) -> bool:
    with open_bytes(path) as file:
        if not re.search(rb"\d\0*:", file.read(1 << 16)):
            return False  # and SciPy need not be imported
    from runners.data.sparse_text import looks_like_sparse_text

    return looks_like_sparse_text(path)


# The first that recognises a file reads it.
FORMATS = [
    Format("a folder of images", Path.is_dir, "image_folder:read_image_folder"),
    Format("a NumPy archive", looks_like_npz, "arrays:read_npz"),
    Format("a LIBSVM file", looks_like_libsvm, "sparse_text:read_libsvm"),
    Format("a table", Path.exists, "tables.reader:read_delimited_text", has_columns=True),
]


def read_source(path: Path, options: ReadOptions) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, but data are read more than once; save them to a file")
    found = next(candidate for candidate in FORMATS if candidate.recognises(path))
    if not found.has_columns and options.like is None:
        for key in TABLE_KEYS:
            if getattr(options, key) is not None:
                raise InputError(f"data.{key} is for CSV and TSV files, and {path} is {found.description}; remove it")
    read: Callable[[Path, ReadOptions], Source] = pkgutil.resolve_name(f"{__package__}.{found.reader}")
    return read(path, options)
