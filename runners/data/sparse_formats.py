"""Recognises the format of a file of sparse rows, and reads it: as text, as ARFF, or as matrices that SciPy saved."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix, load_npz

from netsim.errors import InputError
from runners.data.files import looks_like_arff, looks_like_npz, open_arrays
from runners.data.sparse_rows import SparseLayout, SparseRows, assemble, check_sizes
from runners.data.sparse_text import read_sparse_text

LONE_X = re.compile(r"(?<![A-Za-z])[Xx](?![A-Za-z])")


def read_sparse(
    path: Path, like: SparseLayout | None = None, encoding: str | None = None, label_count: int | None = None
) -> SparseRows:
    """`like` is the training file's layout, whose columns then hold. `label_count` is data.labels."""
    if not path.is_file():
        problem = "is a folder, a pipe or a device; name a file of rows" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}")
    if not looks_like_npz(path) and looks_like_arff(path):
        from runners.data.arff_files import read_sparse_arff

        return read_sparse_arff(path, like, encoding, label_count)
    if label_count is not None:
        raise InputError(f"data.labels is for generated data and ARFF files, and {path} is neither; remove it")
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
    """Y stands for an X of the name: for a lone one if there is such a file, or else for any, as in Xt or trainX."""

    def existing(places: Iterable[int]) -> list[Path]:
        names = (path.name[:at] + letter + path.name[at + 1 :] for at in places for letter in "Yy")
        return [other for other in map(path.with_name, names) if other.exists()]

    if (lone := LONE_X.search(path.name)) and (found := existing([lone.start()])):
        return found[0]
    found = existing(x.start() for x in re.finditer("[Xx]", path.name))
    if len({other.name.lower() for other in found}) > 1:
        raise InputError(f"{path}: its labels may be in {found[0].name} or {found[-1].name}; rename the other")
    return found[0] if found else None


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
