"""Recognises the format of a file of sparse rows, and reads it: as text, or as matrices that SciPy saved."""

import re
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix, load_npz

from netsim.errors import InputError
from runners.data.files import looks_like_npz, open_arrays
from runners.data.sparse_rows import SparseLayout, SparseRows, assemble, check_sizes
from runners.data.sparse_text import read_sparse_text

LONE_X = re.compile(r"(?<![A-Za-z])[Xx](?![A-Za-z])")


def read_sparse(path: Path, like: SparseLayout | None = None, encoding: str | None = None) -> SparseRows:
    """`like` is the training file's layout, whose columns then hold."""
    if not path.is_file():
        problem = "is a folder, a pipe or a device; name a file of rows" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}")
    return read_sparse_npz(path, like) if looks_like_npz(path) else read_sparse_text(path, like, encoding)


def read_sparse_npz(path: Path, like: SparseLayout | None) -> SparseRows:
    """The features are in X.npz, and the labels in Y.npz beside it."""
    features = load_matrix(path, holds_labels=False)
    rows = features.shape[0]
    labels_path = find_labels(path)
    if labels_path is not None:
        labels = load_matrix(labels_path, holds_labels=True)
    elif like is not None:
        labels = csr_matrix((rows, 0))
    else:
        raise InputError(
            f"{path} has no labels; save them as a sparse rows-by-labels matrix beside it, with Y in "
            "the name where this file's has X, as in X_train.npz and Y_train.npz"
        )
    if labels.shape[0] != rows:
        raise InputError(f"{labels_path} has {labels.shape[0]:,} rows but {path} has {rows:,}; save one for each row")
    labels.eliminate_zeros()
    if (labels.data != 1).any():
        raise InputError(f"{labels_path} holds values other than 0 and 1; give each label its own column")
    return assemble(features, labels.indices.astype(np.float64), labels.indptr, labels.shape[1], like)


def find_labels(path: Path) -> Path | None:
    candidates = (path.with_name(LONE_X.sub(letter, path.name, count=1)) for letter in "Yy")
    return next((other for other in candidates if other != path and other.exists()), None)


def load_matrix(path: Path, holds_labels: bool) -> csr_matrix:
    with open_arrays(path, "is truncated, or not a sparse matrix ({}); write it with scipy.sparse.save_npz"):
        with path.open("rb") as file:
            stored = load_npz(file)  # never unpickles
        rows, columns = stored.shape
        check_sizes(str(path), rows, 0 if holds_labels else columns, columns if holds_labels else 0)
        if hasattr(stored, "check_format"):
            stored.check_format()  # converting a matrix with indices out of range corrupts memory
        if stored.dtype.kind not in "biuf" or rows == 0:
            raise ValueError("it holds no real numbers")
    with np.errstate(over="ignore"):
        matrix = csr_matrix(stored, dtype=np.float32)
    matrix.sum_duplicates()
    if len(bad := np.flatnonzero(~np.isfinite(matrix.data))):
        row = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
        raise InputError(
            f"{path}, row {row}, column {matrix.indices[bad[0]]}: not a finite float32; replace or remove it"
        )
    return matrix
