"""Weights for sparse text: (1 + ln tf) ln(N / df), with N and df from the training rows, then unit rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from netsim.errors import InputError


def fit_idf(counts: csr_matrix) -> NDArray[np.float32]:
    """A feature that no training row has gets 0, so that it does not dilute a later row."""
    frequencies = np.bincount(counts.indices[counts.data != 0], minlength=counts.shape[1])
    idf = np.log(counts.shape[0] / np.maximum(frequencies, 1))
    return np.where(frequencies > 0, idf, 0).astype(np.float32)


def tfidf(counts: csr_matrix, idf: NDArray[np.float32]) -> csr_matrix:
    weighted = csr_matrix(counts, dtype=np.float32, copy=True)
    weighted.eliminate_zeros()
    if (lowest := weighted.data.min(initial=1)) < 1:
        raise InputError(
            f"tf-idf needs counts, but the features hold {lowest:g}; if they are weighted already, "
            "scale the rows to unit length instead, or use them as they are"
        )
    weighted.data = (1 + np.log(weighted.data)) * idf[weighted.indices]
    return unit_rows(weighted)


def unit_rows(features: csr_matrix) -> csr_matrix:
    """Rows of Euclidean length 1. An empty row stays empty."""
    scaled = csr_matrix(features, dtype=np.float32, copy=True)
    scaled.eliminate_zeros()
    lengths = np.diff(scaled.indptr)
    squares = np.add.reduceat(np.square(scaled.data, dtype=np.float64), scaled.indptr[:-1][lengths > 0])
    scaled.data /= np.repeat(np.sqrt(squares), lengths[lengths > 0])
    return scaled
