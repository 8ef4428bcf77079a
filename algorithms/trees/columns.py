"""A tree node's rows, stored by column, and how they are handed down to its children.

Rows and columns are numbered within the node, so that the work on a small node stays in the cache. Most
columns are short, and they are kept in order of length, which lets the CPU predict where each ends.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

from algorithms.multilabel.parts import allocating, inlined

LONG = np.uint32(24)  # columns of this length or more need no order


class Columns(NamedTuple):
    """Unsigned indices spare Numba a test for negative ones at each access."""

    names: NDArray[np.uint32]  # the feature or label that each column is; none is empty
    starts: NDArray[np.uint32]
    rows: NDArray[np.uint32]
    values: NDArray[np.float32]


def as_columns(matrix: csc_matrix) -> Columns:
    used = np.flatnonzero(np.diff(matrix.indptr))
    starts = np.append(matrix.indptr[used], matrix.nnz)
    names, starts, rows = (array.astype(np.uint32) for array in (used, starts, matrix.indices))
    return Columns(names, starts, rows, matrix.data.astype(np.float32, copy=False))


@inlined
def entries(columns: Columns, column: int) -> range:
    return range(np.uint64(columns.starts[np.uint64(column)]), np.uint64(columns.starts[np.uint64(column + 1)]))


@inlined
def dot(columns: Columns, column: int, vector: NDArray[np.float64]) -> float:
    """In two sums, so that each addition need not wait for the last."""
    _, starts, rows, values = columns
    one = np.uint64(1)
    entry, last = np.uint64(starts[column]), starts[column + one] - one
    even = odd = 0.0
    while entry < last:
        even += values[entry] * vector[rows[entry]]
        odd += values[entry + one] * vector[rows[entry + one]]
        entry += one + one
    return even + odd + (values[last] * vector[rows[last]] if entry == last else 0.0)


@allocating
def partition(columns: Columns, sides: NDArray[np.uint8], renumbered: NDArray[np.uint32]) -> tuple[Columns, Columns]:
    """The columns of the rows on side 0, and on side 1. No branch depends on a side, as none could be predicted."""
    names, starts, rows, values = columns
    lengths = np.empty((2, len(names)), np.uint32)
    for column in range(len(names)):
        length = 0
        for entry in entries(columns, column):
            length += sides[rows[entry]]
        lengths[0, column], lengths[1, column] = starts[column + 1] - starts[column] - length, length
    order = longest_first(lengths)
    names_0, starts_0, places_0 = lay_out(names, lengths[0], order[0])
    names_1, starts_1, places_1 = lay_out(names, lengths[1], order[1])
    size_0 = np.uint64(starts_0[-1])
    new_rows, new_values = np.empty_like(rows), np.empty_like(values)
    for column in range(len(names)):
        to_0, to_1 = np.uint64(places_0[column]), places_1[column] + size_0
        for entry in entries(columns, column):
            side = np.uint64(sides[rows[entry]])
            to = to_0 + side * (to_1 - to_0)
            new_rows[to], new_values[to] = renumbered[rows[entry]], values[entry]
            to_0, to_1 = to_0 + np.uint64(1) - side, to_1 + side
    # The second child waits for its turn. As a view it would keep both alive, at each level of a lopsided tree.
    return (
        Columns(names_0, starts_0, new_rows[:size_0], new_values[:size_0]),
        Columns(names_1, starts_1, new_rows[size_0:].copy(), new_values[size_0:].copy()),
    )


@allocating
def longest_first(lengths: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Each side's non-empty columns, by a counting sort."""
    ends, order = np.zeros((2, LONG + 1), np.uint32), np.empty_like(lengths)
    for column in range(lengths.shape[1]):
        for side in range(2):
            ends[side, min(lengths[side, column], LONG)] += 1
    for side in range(2):
        end = 0
        for length in range(LONG, -1, -1):
            ends[side, length], end = end, end + ends[side, length]
    for column in range(lengths.shape[1]):
        for side in range(2):
            bucket = min(lengths[side, column], LONG)
            order[side, ends[side, bucket]] = column
            ends[side, bucket] += 1
    return order[0, : ends[0, 1]], order[1, : ends[1, 1]]


@allocating
def lay_out(
    names: NDArray[np.uint32], lengths: NDArray[np.uint32], order: NDArray[np.uint32]
) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.uint32]]:
    """The names and starts of the columns in this order, and the same starts by their old places."""
    new_names, starts, places = np.empty_like(order), np.zeros(len(order) + 1, np.uint32), np.empty_like(names)
    end = 0
    for at in range(len(order)):
        new_names[at], places[order[at]] = names[order[at]], end
        end += lengths[order[at]]
        starts[at + 1] = end
    return new_names, starts, places
