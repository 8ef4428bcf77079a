"""Recognises the format of a file of sparse rows, and reads it."""

from pathlib import Path

from netsim.errors import InputError
from runners.data.npz import looks_like_npz
from runners.data.sparse_npz import read_sparse_npz
from runners.data.sparse_rows import SparseLayout, SparseRows
from runners.data.sparse_text import read_sparse_text

# The first that recognises a file reads it.
SPARSE_FORMATS = [
    (looks_like_npz, read_sparse_npz),
    (Path.is_file, read_sparse_text),
]


def read_sparse(path: Path, like: SparseLayout | None = None) -> SparseRows:
    """`like` is the training file's layout, whose columns then hold."""
    if not path.is_file():
        problem = "is a folder, a pipe or a device; name a file of rows" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}")
    return next(read for recognises, read in SPARSE_FORMATS if recognises(path))(path, like)
