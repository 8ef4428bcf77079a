"""One-versus-all training as independent blocks of labels, whichever solver does them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_matrix

from algorithms.multilabel.base import Trained
from algorithms.multilabel.items import Items, Result
from algorithms.multilabel.rows import as_rows, check_training_shapes
from algorithms.ppdsparse.model import SparseModel


class Block(NamedTuple):
    labels: NDArray[np.int32]
    cost: float  # an estimate of its work, for balancing


class BlockResult(NamedTuple):
    """The classifiers of a block's labels. Only arrays, so that it can be sent as a message."""

    labels: NDArray[np.int32]
    weight_counts: NDArray[np.int32]  # how many of `features` and `weights` belong to each label in turn
    features: NDArray[np.int32]
    weights: NDArray[np.float32]
    biases: NDArray[np.float32]
    active_rows: NDArray[np.int32]  # rows with a non-zero dual variable
    converged: NDArray[np.bool_]


class Problem(Items):
    unit = "labels"
    blocks: list[Block]  # the most expensive first
    stops_early = False  # on purpose, so that unconverged labels deserve no warning

    def __init__(self, features: Any, labels: Any) -> None:
        check_training_shapes(features, labels)
        self.feature_count: int = features.shape[1]
        self.label_rows = csc_matrix(labels != 0)
        self.positives: NDArray[np.int32] = np.diff(self.label_rows.indptr)

    def set_blocks(self, blocks: list[Block]) -> None:
        self.blocks, self.costs = blocks, [block.cost for block in blocks]

    def size(self, item: int) -> int:
        return len(self.blocks[item].labels)

    def assemble(self, gathered: list[Result]) -> Trained:
        results = [BlockResult(*result) for result in gathered]
        model = assemble_model(results, self.feature_count)
        counts = np.vstack(
            [np.c_[each.labels, each.weight_counts, each.active_rows, each.converged] for each in results]
        )
        _, weights, active_rows, converged = counts[counts[:, 0].argsort()].T
        warnings = []
        if (unconverged := np.count_nonzero(converged == 0)) and not self.stops_early:
            warnings.append(f"{unconverged:,} labels did not converge; scale the rows to unit length, or lower c")
        by_label = {"nonzero_weights": weights, "active_rows": active_rows, "converged": converged}
        return Trained(model, {}, by_label, warnings)

    def rows_of(self, label: int) -> NDArray[np.int32]:
        start, end = self.label_rows.indptr[label : label + 2]
        return np.asarray(self.label_rows.indices[start:end])

    def group_labels(self, size: int) -> list[NDArray[np.int32]]:
        """Groups of labels, the most frequent first: alike in frequency, they finish at about one time."""
        order = np.argsort(-self.positives, kind="stable").astype(np.int32)
        return [order[start : start + size] for start in range(0, len(order), size)]


def used_columns(features: Any) -> tuple[csr_matrix, NDArray[np.int32]]:
    """The non-empty columns, the fullest first so that they share cache lines, and their old numbers."""
    rows = as_rows(features)
    frequencies = np.bincount(rows.indices, minlength=rows.shape[1])
    used = np.argsort(-frequencies, kind="stable")[: max(1, np.count_nonzero(frequencies))].astype(np.int32)
    renumbered = np.zeros(rows.shape[1], np.int32)
    renumbered[used] = np.arange(len(used))
    return csr_matrix((rows.data, renumbered[rows.indices], rows.indptr), (rows.shape[0], len(used))), used


def assemble_model(results: Iterable[BlockResult], feature_count: int) -> SparseModel:
    """The model from every block's result, given in any order."""
    whole = BlockResult(*map(np.concatenate, zip(*results, strict=True)))
    order = np.argsort(whole.labels)
    if not np.array_equal(whole.labels[order], np.arange(len(order))):
        raise ValueError("a model needs the result of each block exactly once")
    starts = np.concatenate([[0], whole.weight_counts.cumsum()])
    biases = whole.biases[order]
    by_label = csr_matrix((whole.weights, whole.features, starts), (len(order), feature_count))
    del whole  # so that at most two copies of the weights are alive here
    by_label = by_label[order]
    return SparseModel(by_label.T.tocsr(), biases)
