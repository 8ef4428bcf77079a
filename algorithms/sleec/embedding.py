"""Within one cluster: the neighbours by label, their low-rank embedding, and the regression onto it."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel.rows import Arrays, kernel_arrays
from algorithms.sleec.heap import replace_least
from algorithms.sleec.svd import VECTORISED, Dense
from netsim.compiling import cached

SMALL_ERROR, SMALL_GAIN = 1e-3, 1e-4
MOST_SWEEPS, RIDGE_TOLERANCE = 100, 0.02


def label_neighbours(labels: csr_matrix, count: int) -> csr_matrix:
    """M: each row's `count` largest cosines between label vectors, its own first. Zeros that fill up are stored."""
    rows = labels.shape[0]
    neighbours, cosines = np.zeros((rows, count), np.int32), np.full((rows, count), -1, np.float32)
    inverse_lengths = (1 / np.sqrt(np.diff(labels.indptr))).astype(np.float32)
    _find_neighbours(kernel_arrays(labels), kernel_arrays(labels.T.tocsr()), inverse_lengths, neighbours, cosines)
    return csr_matrix((cosines.ravel(), neighbours.ravel(), np.arange(rows + 1) * count), (rows, rows))


@cached(nogil=True, error_model="numpy")
def _find_neighbours(
    by_row: Arrays, by_label: Arrays, inverse_lengths: Dense, neighbours: NDArray[np.int32], cosines: Dense
) -> None:
    row_starts, labels, _ = by_row
    label_starts, rows, _ = by_label
    shared, touched = np.zeros(len(cosines), np.float32), np.empty(len(cosines) + 1, np.uint32)
    for row in range(len(cosines)):
        best, best_cosines, found = neighbours[row, 1:], cosines[row, 1:], 0
        neighbours[row, 0], cosines[row, 0], shared[row] = row, 1, 1
        for label in labels[row_starts[row] : row_starts[row + 1]]:
            for other in rows[label_starts[label] : label_starts[label + 1]]:
                touched[found] = other
                found += shared[other] == 0
                shared[other] += 1
        other = 0
        while found < len(best):
            touched[found] = other
            found += shared[other] == 0
            other += 1
        for other in touched[:found]:
            cosine = shared[other] * inverse_lengths[other] * inverse_lengths[row]
            shared[other] = 0
            if len(best) and cosine > best_cosines[0]:
                replace_least(best_cosines, best, cosine, other)
        shared[row] = 0


def descend(similar: csr_matrix, left: Dense, right: Dense, most_rounds: int) -> tuple[Dense, int]:
    """U after alternating gradient steps on the stored entries of UV' - M, and how many rounds were tried."""
    by_row, by_column = kernel_arrays(similar), kernel_arrays(similar.T.tocsr())
    step = np.float32(1 / (0.3 * np.sqrt(np.square(similar.data, dtype=float).sum())))
    before, last_error = left, np.inf
    for rounds in range(most_rounds + 1):
        moved = left.copy()
        error = np.sqrt(_gradient_step(by_row, left, right, step, moved) / similar.nnz)
        if not error <= last_error:
            return before, rounds
        if error < SMALL_ERROR or last_error - error < SMALL_GAIN or rounds == most_rounds:
            break
        before, left, last_error = left, moved, error
        moved = right.copy()
        _gradient_step(by_column, right, left, step, moved)
        right = moved
    return left, rounds


@cached(**VECTORISED)
def _gradient_step(similar: Arrays, moving: Dense, fixed: Dense, step: np.float32, moved: Dense) -> float:
    """Returns the squared error before the step. Four entries at once share the loads and stores of their row."""
    starts, columns, cosines = similar
    total, zero = 0.0, np.float32(0)
    for row in range(len(moving)):
        own, new, end = moving[row], moved[row], starts[row + 1]
        for at in range(starts[row], end, 4):
            i, j, k = min(at + 1, end - 1), min(at + 2, end - 1), min(at + 3, end - 1)
            a, b, c, d = fixed[columns[at]], fixed[columns[i]], fixed[columns[j]], fixed[columns[k]]
            ea, eb, ec, ed = -cosines[at], -cosines[i], -cosines[j], -cosines[k]
            for n in range(len(own)):
                ea, eb, ec, ed = ea + own[n] * a[n], eb + own[n] * b[n], ec + own[n] * c[n], ed + own[n] * d[n]
            eb, ec, ed = eb if i > at else zero, ec if j > i else zero, ed if k > j else zero
            total += ea * ea + eb * eb + ec * ec + ed * ed
            for n in range(len(own)):
                new[n] -= step * (ea * a[n] + eb * b[n] + ec * c[n] + ed * d[n])
    return total


def ridge(features: csr_matrix, targets: Dense, c: float, random: np.random.Generator) -> tuple[Dense, int]:
    """The W of min |W|^2 / 2 + c |XW - U|^2 for unit rows, by dual coordinate descent, and the sweeps it took."""
    rows, weights = kernel_arrays(features), np.zeros((features.shape[1], targets.shape[1]), np.float32)
    remaining, change = targets.copy(), np.empty(targets.shape[1], np.float32)
    enough, sweeps = RIDGE_TOLERANCE**2 * np.square(targets, dtype=float).sum(), 1
    while (
        _ridge_sweep(rows, random.permutation(len(targets)), np.float32(0.5 / c), remaining, weights, change) > enough
        and sweeps < MOST_SWEEPS
    ):
        sweeps += 1
    return weights, sweeps


@cached(**VECTORISED)
def _ridge_sweep(
    rows: Arrays, order: NDArray[np.int64], slack: np.float32, remaining: Dense, weights: Dense, change: Dense
) -> float:
    """`remaining` is U less `slack` times the dual variables. Returns the squared residuals that it met."""
    starts, features, values = rows
    total, step = 0.0, np.float32(1 / (1 + slack))
    for row in order:
        for n in range(len(change)):
            change[n] = remaining[row, n]
        for at in range(starts[row], starts[row + 1]):
            value, weight = values[at], weights[features[at]]
            for n in range(len(change)):
                change[n] -= value * weight[n]
        for n in range(len(change)):
            total += change[n] * change[n]
            remaining[row, n] -= slack * step * change[n]
        for at in range(starts[row], starts[row + 1]):
            value, weight = step * values[at], weights[features[at]]
            for n in range(len(change)):
                weight[n] += value * change[n]
    return total


def cut_smallest(matrix: Dense, share: float, axis: int | None) -> None:
    """Sets that share to zero: of each column's entries, or with no axis of all the non-zero ones."""
    sizes = np.abs(matrix)
    zeros = matrix.size - np.count_nonzero(matrix)
    count = int(share * len(matrix)) if axis == 0 else zeros + int(share * (matrix.size - zeros))
    if zeros < matrix.size:
        matrix *= sizes >= np.partition(sizes, count, axis)[count]
