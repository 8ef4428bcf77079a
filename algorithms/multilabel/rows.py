"""Sparse rows in the form that compiled kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from netsim.errors import InputError

Arrays = tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[np.float32]]


def as_rows(features: Any) -> csr_matrix:
    """Any matrix as finite float32 CSR without repeated entries. The caller's arrays are never changed."""
    with np.errstate(over="ignore"):
        rows = csr_matrix(features, dtype=np.float32)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if not np.isfinite(rows.data).all():
        raise InputError("the features hold NaN, infinity or a value too large for float32; rescale them")
    return rows


def unit_rows(features: csr_matrix) -> csr_matrix:
    """Rows of Euclidean length 1. An empty row stays empty."""
    scaled = csr_matrix(features, dtype=np.float32, copy=True)
    scaled.eliminate_zeros()
    lengths = np.diff(scaled.indptr)
    squares = np.add.reduceat(np.square(scaled.data, dtype=np.float64), scaled.indptr[:-1][lengths > 0])
    scaled.data /= np.repeat(np.sqrt(squares), lengths[lengths > 0])
    return scaled


def kernel_arrays(matrix: csr_matrix) -> Arrays:
    """Unsigned indices spare Numba a test for negative ones at each access."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), indices, matrix.data


def check_training_shapes(features: Any, labels: Any) -> None:
    if features.shape[0] != labels.shape[0]:
        raise InputError(f"{features.shape[0]} rows have features but {labels.shape[0]} have labels")
    if 0 in (*features.shape, *labels.shape):
        raise InputError("training needs at least one row, one feature and one label")


def rows_to_rank(features: Any, width: int, k: int = 1) -> csr_matrix:
    """Checked, for the best k labels of a model with so many features."""
    if k < 1:
        raise InputError(f"the number of labels to predict must be at least 1, not {k}")
    rows = as_rows(features)
    if rows.shape[1] != width:
        raise InputError(f"the rows have {rows.shape[1]} features, and the model {width}")
    return rows
