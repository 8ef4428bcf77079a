"""Recognises the format of a user's file or folder, and reads it. Each reader is imported when needed."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from netsim.errors import InputError
from runners.data.examples import Source, describe_merged
from runners.data.files import column_names_file, holds_member, looks_like_arff, looks_like_npz, open_bytes
from runners.data.layout import ReadOptions

COLUMN_KEYS = ("label", "silo", "ignore", "categorical", "missing", "decimal")
TEXT_KEYS = (*COLUMN_KEYS, "header")
TABLE_KEYS = (*TEXT_KEYS, "sheet")


@dataclass(frozen=True)
class Format:
    description: str
    recognises: Callable[[Path], bool]
    reader: str
    """As "module:function" within this package. It takes the path and the ReadOptions, and returns a Source."""
    keys: tuple[str, ...] = ()
    """Those of TABLE_KEYS that it takes."""


def has_column_names(path: Path) -> bool:
    return column_names_file(path).is_file()


def is_named_array(path: Path) -> bool:
    return has_column_names(path) and looks_like_npz(path)


def looks_like_workbook(path: Path) -> bool:
    return holds_member(path, "xl/workbook.xml")


def looks_like_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        return file.read(5) == b"PAR1\x15"


def looks_like_libsvm(path: Path) -> bool:
    with open_bytes(path) as file:
        if not re.search(rb"\d\0*:", file.read(1 << 16)):
            return False  # and SciPy need not be imported
    from runners.data.sparse_text import looks_like_sparse_text

    return looks_like_sparse_text(path)


# The first that recognises a file reads it.
FORMATS = [
    Format("a folder of images", Path.is_dir, "image_folder:read_image_folder"),
    Format("an array, from a DataFrame with labels beside it", is_named_array, "tables.frames:read_named_array"),
    Format("a DataFrame", has_column_names, "tables.frames:read_saved_frame", TEXT_KEYS),
    Format("a NumPy archive", looks_like_npz, "arrays:read_npz"),
    Format("a workbook", looks_like_workbook, "tables.frames:read_workbook", TABLE_KEYS),
    Format("a Parquet file", looks_like_parquet, "tables.frames:read_parquet", COLUMN_KEYS),
    Format("an ARFF file", looks_like_arff, "tables.frames:read_arff_table", COLUMN_KEYS),
    Format("a LIBSVM file", looks_like_libsvm, "sparse_text:read_libsvm"),
    Format("a text file", Path.exists, "tables.reader:read_delimited_text", TEXT_KEYS),
]


def read_source(path: Path, options: ReadOptions) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, but data are read more than once; save them to a file")
    found = next(candidate for candidate in FORMATS if candidate.recognises(path))
    for key in TABLE_KEYS if options.like is None else ():
        if key not in found.keys and getattr(options, key) is not None:
            users = "workbooks" if key == "sheet" else "CSV files and tables like them"
            raise InputError(f"data.{key} is for {users}, and {path} is {found.description}; remove it")
    read: Callable[[Path, ReadOptions], Source] = pkgutil.resolve_name(f"{__package__}.{found.reader}")
    source = read(path, options)
    return source if options.like else replace(source, notes=source.notes + describe_merged(source.train))
