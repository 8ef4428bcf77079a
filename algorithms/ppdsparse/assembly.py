"""From the blocks' weights, which are stored by label, to the model, which is stored by feature.

A plain transposition would hold all weights twice. So they move over in several passes, each for a range of features,
and after each the memory that they have left goes back to the system.
"""

import ctypes
import mmap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.ppdsparse.model import SparseModel
from netsim.compiling import cached

PASSES = 8


class BlockResult(NamedTuple):
    """The classifiers of a block's labels."""

    labels: NDArray[np.int32]
    weight_counts: NDArray[np.int32]  # how many of `features` and `weights` belong to each label in turn
    features: NDArray[np.int32]
    weights: NDArray[np.float32]
    biases: NDArray[np.float32]
    active_rows: NDArray[np.int32]  # rows with a non-zero dual variable
    converged: NDArray[np.bool_]


def assemble_model(results: Sequence[BlockResult], feature_count: int) -> SparseModel:
    """From every block's result, in any order. Their `features` and `weights` are used up."""
    solved = np.concatenate([result.labels for result in results])
    order = np.argsort(solved)
    if not np.array_equal(solved[order], np.arange(len(order))):
        raise ValueError("a model needs the result of each block exactly once")
    starts = np.zeros(feature_count + 1, np.int64)
    for result in results:
        # The kernel trusts these, and a result may come from a checkpoint.
        counts, features = result.weight_counts, result.features
        sizes_fit = len(counts) == len(result.labels) and counts.sum() == len(features) == len(result.weights)
        features_fit = features.min(initial=0) >= 0 and features.max(initial=0) < feature_count
        if not (sizes_fit and features_fit and (counts >= 0).all()):
            raise ValueError("a block's result has arrays that do not fit together")
        np.add.at(starts[1:], features, 1)
    starts = starts.cumsum()
    ends, labels, weights = starts.copy(), np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    left = [result.weight_counts.copy() for result in results]
    for limit in np.searchsorted(starts, np.linspace(0, starts[-1], PASSES + 1)[1:]):
        for result, counts in zip(results, left, strict=True):
            kept = move_weights(result.labels, counts, result.features, result.weights, limit, (ends, labels, weights))
            give_back(result.features[kept:])
            give_back(result.weights[kept:])
    by_feature = csr_matrix((weights, labels, starts), (feature_count, len(order)))
    by_feature.sort_indices()
    return SparseModel(by_feature, np.concatenate([result.biases for result in results])[order])


@cached()
def move_weights(
    labels: NDArray[np.int32],
    counts: NDArray[np.int32],
    features: NDArray[np.int32],
    weights: NDArray[np.float32],
    limit: int,
    model: tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]],
) -> int:
    """Move those of the features below `limit` into the model, and close up the rest. Returns how many remain."""
    ends, model_labels, model_weights = model
    first = kept = 0
    for place, label in enumerate(labels):
        end = first + counts[place]
        for at in range(first, end):
            feature = features[at]
            if feature < limit:
                model_labels[ends[feature]], model_weights[ends[feature]] = label, weights[at]
                ends[feature] += 1
                counts[place] -= 1
            else:
                features[kept], weights[kept] = feature, weights[at]
                kept += 1
        first = end
    return kept


def give_back(spent: np.ndarray) -> None:
    """The whole pages within a contiguous array. Freeing it would not do: states refer to it, and the heap keeps it."""
    skipped = -spent.ctypes.data % mmap.PAGESIZE
    size = (spent.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and hasattr(mmap, "MADV_DONTNEED"):
        ctypes.pythonapi.madvise(
            ctypes.c_void_p(spent.ctypes.data + skipped), ctypes.c_size_t(size), mmap.MADV_DONTNEED
        )
