"""Growing one tree: choose each node's sides by the labels, fit a separator to them, and send the rows by that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import allocating
from algorithms.trees.columns import Columns, entries, partition
from algorithms.trees.logistic import fit_separator
from algorithms.trees.ranking import label_of, rank_key, score_of, sort_keys
from algorithms.trees.sides import choose_sides
from netsim.compiling import cached

# FLOP-equivalents, fitted to measured time at 7 GFLOP/s.
MOVED_ENTRY = 20
MOVED_COLUMN = 170
NODE = 10_000


class Tree(NamedTuple):
    """Its nodes in depth-first order, so that a split's first child follows it."""

    skips: NDArray[np.int32]  # from a split to its second child, which takes the rows with w.x >= 0; 0 for a leaf
    counts: NDArray[np.int32]  # how many of `indices` and `values` belong to each node in turn
    indices: NDArray[np.int32]  # a split's features, or a leaf's labels
    values: NDArray[np.float32]  # their weights, or their shares of the leaf's rows


@cached(nogil=True)
def grow_tree(
    size: int,
    features: Columns,
    labels: Columns,
    discounts: NDArray[np.float64],
    c: float,
    tolerance: float,
    leaf_rows: int,
    leaf_labels: int,
    random: np.random.Generator,
) -> tuple[Tree, float]:
    """The tree of `size` rows, and the work done."""
    skips, counts = np.zeros(2 * size, np.int32), np.zeros(2 * size, np.int32)
    indices, values = [np.int32(0)][:0], [np.float32(0)][:0]
    waiting = [(-1, size, features, labels)]  # with the parent, if it is a second child
    node, work = 0, 0.0
    while waiting:
        parent, size, features, labels = waiting.pop()
        if parent >= 0:
            skips[parent] = node - parent
        sides, seconds, start = np.empty(size, np.uint8), 0, len(indices)
        if size > leaf_rows:
            for row in range(size):
                sides[row] = random.random() < 0.5
            work += choose_sides(labels, sides, discounts)
            for row in range(size):
                seconds += sides[row]
        if 0 < seconds < size:
            costs = c * size / (size - seconds), c * size / seconds
            fit, fitting = fit_separator(features, sides, costs, tolerance, random)
            work += fitting
            renumbered, seconds = np.empty(size, np.uint32), 0
            for row in range(size):
                sides[row] = fit.scores[row] >= 0
                renumbered[row] = seconds if sides[row] else row - seconds
                seconds += sides[row]
            if 0 < seconds < size:
                for column, weight in enumerate(fit.weights):
                    if weight != 0:
                        indices.append(np.int32(features.names[column]))
                        values.append(np.float32(weight))
                by_features, by_labels = partition(features, sides, renumbered), partition(labels, sides, renumbered)
                waiting.append((node, seconds, by_features[1], by_labels[1]))
                waiting.append((-1, size - seconds, by_features[0], by_labels[0]))
                work += MOVED_ENTRY * (len(features.rows) + len(labels.rows))
                work += MOVED_COLUMN * (len(features.names) + len(labels.names))
        if not 0 < seconds < size:
            for key in commonest(labels)[:leaf_labels]:
                indices.append(np.int32(label_of(key)))
                values.append(np.float32(score_of(key) / size))
        counts[node] = len(indices) - start
        node += 1
    return Tree(skips[:node].copy(), counts[:node].copy(), np.array(indices), np.array(values)), work + NODE * node


@allocating
def commonest(labels: Columns) -> NDArray[np.int64]:
    """The labels' rank keys, by their counts."""
    keys = np.empty(len(labels.names), np.int64)
    for column in range(len(labels.names)):
        keys[column] = rank_key(np.float64(len(entries(labels, column))), np.int64(labels.names[column]))
    sort_keys(keys, np.empty_like(keys))
    return keys
