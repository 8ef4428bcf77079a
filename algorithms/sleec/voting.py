"""The kernels of prediction. No sum is reordered, so a row's result never depends on the rows beside it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import part
from algorithms.multilabel.rows import Arrays
from algorithms.sleec.heap import replace_least
from netsim.compiling import cached

TILE = 256  # embedded rows that stay in the cache while all points are compared with them
DEPTH = 4  # dimensions in each pass over a tile
BLOCK = 32  # distances that are first compared with the best so far in one vector loop


@cached(nogil=True)
def route(rows: Arrays, centres: Arrays, learner_starts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each row and learner, the cluster whose centre has the largest dot product with the row."""
    starts, features, values = rows
    centre_starts, clusters, means = centres
    chosen = np.empty((len(starts) - 1, len(learner_starts) - 1), np.int64)
    dots = np.empty(learner_starts[-1], np.float32)
    for row in range(len(chosen)):
        dots[:] = 0
        for entry in range(starts[row], starts[row + 1]):
            for at in range(centre_starts[features[entry]], centre_starts[features[entry] + 1]):
                dots[clusters[at]] += values[entry] * means[at]
        for learner in range(chosen.shape[1]):
            best = learner_starts[learner]
            for cluster in range(best, learner_starts[learner + 1]):
                best = cluster if dots[cluster] > dots[best] else best
            chosen[row, learner] = best
    return chosen


@cached(nogil=True)
def embed(rows: Arrays, asking: NDArray[np.int64], known: NDArray[np.int32], w: Any, dimensions: int) -> Any:
    """xW for the rows `asking`, padded with zeros to whole passes."""
    starts, features, values = rows
    w_starts, w_columns, w_values = w
    points = np.zeros((len(asking), -(-dimensions // DEPTH) * DEPTH), np.float32)
    for number in range(len(asking)):
        point = points[number]
        for entry in range(starts[asking[number]], starts[asking[number] + 1]):
            place = np.searchsorted(known, features[entry])
            if place < len(known) and known[place] == features[entry]:
                for at in range(w_starts[place], w_starts[place + 1]):
                    point[w_columns[at]] += values[entry] * w_values[at]
    return points


@cached(nogil=True)
def nearest(points: NDArray[np.float32], z: Any, count: int) -> NDArray[np.int32]:
    """Each point's nearest rows of Z, in no order: those with the largest z.x - |z|^2 / 2."""
    z_starts, z_columns, z_values = z
    found, closeness = np.zeros((len(points), count), np.int32), np.full((len(points), count), -np.inf, np.float32)
    tile = np.empty((points.shape[1] + 1, TILE), np.float32)  # by dimension, and then -|z|^2 / 2
    sums = np.empty((2, TILE), np.float32)
    for first in range(0, len(z_starts) - 1, TILE):
        tile[:] = 0
        for row in range(TILE):
            if first + row >= len(z_starts) - 1:
                tile[-1, row] = -np.inf
                continue
            for at in range(z_starts[first + row], z_starts[first + row + 1]):
                tile[z_columns[at], row] = z_values[at]
                tile[-1, row] -= z_values[at] * z_values[at] / 2
        for number in range(0, len(points), 2):
            _closeness(points[number], points[min(number + 1, len(points) - 1)], tile, sums[0], sums[1])
            for point in range(number, min(number + 2, len(points))):
                _keep_closest(sums[point - number], first, closeness[point], found[point])
    return found


@part
def _closeness(p: Any, q: Any, tile: Any, to_p: Any, to_q: Any) -> None:
    """For two points at once, which share the loads of the tile."""
    for row in range(TILE):
        to_p[row] = to_q[row] = tile[-1, row]
    for n in range(0, len(p), DEPTH):
        a, b, c, d = tile[n], tile[n + 1], tile[n + 2], tile[n + 3]
        pa, pb, pc, pd, qa, qb, qc, qd = p[n], p[n + 1], p[n + 2], p[n + 3], q[n], q[n + 1], q[n + 2], q[n + 3]
        for row in range(len(to_p)):
            za, zb, zc, zd = a[row], b[row], c[row], d[row]
            to_p[row] += (pa * za + pb * zb) + (pc * zc + pd * zd)
            to_q[row] += (qa * za + qb * zb) + (qc * zc + qd * zd)


@part
def _keep_closest(sums: Any, first: int, closeness: Any, found: Any) -> None:
    for start in range(0, TILE, BLOCK):
        block, to_beat, closer = sums[start : start + BLOCK], closeness[0], 0
        for at in range(len(block)):
            closer += block[at] > to_beat
        for at in range(BLOCK if closer else 0):
            if block[at] > closeness[0]:
                replace_least(closeness, found, block[at], first + start + at)


@cached(nogil=True)
def vote(voters: NDArray[np.int32], row_labels: Arrays, label_count: int, best: Any, scores: Any) -> None:
    """Fills `best`, and `scores`, which come as zeros."""
    starts, labels, _ = row_labels
    counts, touched, k = np.zeros(label_count, np.int64), np.empty(label_count + 1, np.int64), best.shape[1]
    ranks, ranked = np.empty(k, np.int64), np.empty(k, np.int64)
    for row in range(len(voters)):
        found = present = 0
        for voter in voters[row].ravel():
            if voter >= 0:
                present += 1
                for label in labels[starts[voter] : starts[voter + 1]]:
                    touched[found] = label
                    found += counts[label] == 0
                    counts[label] += 1
        unvoted = 0
        for place in range(found, k):
            while counts[unvoted]:
                unvoted += 1
            best[row, place] = unvoted
            unvoted += 1
        shown = min(found, k)
        heap = ranks[:shown]
        heap[:] = 0
        for label in touched[:found]:
            rank = counts[label] * label_count - label
            if rank > heap[0]:
                replace_least(heap, ranked, rank, label)
        for place in range(shown - 1, -1, -1):
            best[row, place], scores[row, place] = ranked[0], counts[ranked[0]] / present
            if place:
                replace_least(heap[:place], ranked, heap[place], ranked[place])
        for label in touched[:found]:
            counts[label] = 0
