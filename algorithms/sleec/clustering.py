"""A learner's k-means, which assigns a row to the plain mean that it has the largest dot product with."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel.rows import Arrays, kernel_arrays
from netsim.compiling import cached

ROUNDS = 7


def cluster_rows(features: csr_matrix, clusters: int, random: np.random.Generator) -> NDArray[np.int32]:
    """Each row's cluster. They are numbered by falling size, so that the empty ones come last."""
    rows = features.shape[0]
    if clusters == 1:
        return np.zeros(rows, np.int32)
    arrays, assigned = kernel_arrays(features), np.full(rows, -1, np.int32)
    assigned[random.choice(rows, clusters, replace=False)] = np.arange(clusters)
    sums = np.empty((features.shape[1], clusters), np.float32)
    for _ in range(ROUNDS):
        sums.fill(0)
        _reassign(arrays, np.bincount(assigned[assigned >= 0], minlength=clusters), sums, assigned)
    by_size = np.argsort(-np.bincount(assigned, minlength=clusters), kind="stable")
    return np.asarray(np.argsort(by_size)[assigned], np.int32)


@cached(nogil=True, error_model="numpy")
def _reassign(rows: Arrays, sizes: NDArray[np.int64], sums: NDArray[np.float32], assigned: NDArray[np.int32]) -> None:
    starts, features, values = rows
    for row in range(len(assigned)):
        if assigned[row] >= 0:
            for at in range(starts[row], starts[row + 1]):
                sums[features[at], assigned[row]] += values[at]
    dots = np.zeros(len(sizes), np.float32)
    for row in range(len(assigned)):
        for at in range(starts[row], starts[row + 1]):
            value, feature_sums = values[at], sums[features[at]]
            for cluster in range(len(dots)):
                dots[cluster] += value * feature_sums[cluster]
        best = -np.inf
        for cluster in range(len(dots)):
            if sizes[cluster] and dots[cluster] / sizes[cluster] > best:
                best, assigned[row] = dots[cluster] / sizes[cluster], cluster
            dots[cluster] = 0
