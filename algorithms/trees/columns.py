"""A tree node's rows, stored by column, and how they are handed down to its children.

Rows and columns are numbered within the node, so that the work on a small node stays in the cache. Most
columns are short, and they are kept in order of length, which lets the CPU predict where each ends.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

from algorithms.multilabel.parts import allocating, inlined, part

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
    width, size = len(columns.names), len(columns.rows)
    lengths, places = np.empty((2, width), np.uint32), np.empty((2, width), np.uint32)
    names, starts = np.empty((2, width), np.uint32), np.empty((2, width + 1), np.uint32)
    counts = np.zeros((2, LONG + 1), np.uint32)
    measure(columns, sides, lengths, counts)
    width_0 = lay_out(columns.names, lengths[0], counts[0], names[0], starts[0], places[0])
    width_1 = lay_out(columns.names, lengths[1], counts[1], names[1], starts[1], places[1])
    size_0, rows, values = np.uint64(starts[0, width_0]), np.empty(size, np.uint32), np.empty(size, np.float32)
    for column in range(width):
        to_0, to_1 = np.uint64(places[0, column]), places[1, column] + size_0
        for entry in entries(columns, column):
            row, value = columns.rows[entry], columns.values[entry]
            side = np.uint64(sides[row])
            to = to_0 + side * (to_1 - to_0)
            rows[to], values[to] = renumbered[row], value
            to_0, to_1 = to_0 + np.uint64(1) - side, to_1 + side
    # The second child waits for its turn. As a view it would keep both alive, at each level of a lopsided tree.
    return (
        Columns(names[0, :width_0], starts[0], rows[:size_0], values[:size_0]),
        Columns(
            names[1, :width_1].copy(), starts[1, : width_1 + 1].copy(), rows[size_0:].copy(), values[size_0:].copy()
        ),
    )


@part
def measure(
    columns: Columns, sides: NDArray[np.uint8], lengths: NDArray[np.uint32], counts: NDArray[np.uint32]
) -> None:
    """Each column's length on each side, and how many columns have each length."""
    for column in range(len(columns.names)):
        second = np.uint32(0)
        for entry in entries(columns, column):
            second += sides[columns.rows[entry]]
        first = np.uint32(columns.starts[column + 1] - columns.starts[column] - second)
        lengths[0, column], lengths[1, column] = first, second
        counts[0, min(first, LONG)] += 1
        counts[1, min(second, LONG)] += 1


@part
def lay_out(
    old_names: NDArray[np.uint32],
    lengths: NDArray[np.uint32],
    counts: NDArray[np.uint32],
    names: NDArray[np.uint32],
    starts: NDArray[np.uint32],
    places: NDArray[np.uint32],
) -> int:
    """Orders one side's columns, the longest first, and gives each old one its new start. Counts those not empty."""
    end = 0
    for length in range(LONG, -1, -1):
        counts[length], end = end, end + counts[length]
    for column in range(len(lengths)):
        bucket = min(lengths[column], LONG)
        names[counts[bucket]] = column
        counts[bucket] += 1
    starts[0] = end = 0
    for at in range(counts[1]):
        old = names[at]
        names[at], places[old] = old_names[old], end
        end += lengths[old]
        starts[at + 1] = end
    return int(counts[1])
