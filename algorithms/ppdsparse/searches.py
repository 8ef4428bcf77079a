"""The two ways to find inactive rows that score too high for a negative."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.ppdsparse.active_set import ActiveSets, Rows, prefetch_rows, product, random_below
from algorithms.ppdsparse.lanes import LANES, above, add_scaled, first_lane, kernel, lane_of, load, prefetch, shrink
from algorithms.ppdsparse.shortlist import Shortlists, close, offer
from algorithms.ppdsparse.weights import Weights

WEIGHTS_PER_DRAW = 20
LOOKAHEAD = np.uint64(96)  # entries
MIN_DRAWS = 10
RESOLUTION = 1 << 24


class Columns(NamedTuple):
    """The inverted index: each feature's rows."""

    starts: NDArray[np.uint64]
    rows: NDArray[np.uint32]
    values: NDArray[np.float32]


@kernel
def exact_search(data: Rows, l1: np.float32, sets: ActiveSets, lists: Shortlists) -> int:
    """Score every row for all lanes in one pass over the data. Returns how many rows were offered."""
    biases, offers = load(sets.biases, 0), 0
    last_entry = data.starts[-1] - np.uint64(1)
    for row in range(len(sets.members)):
        scores = biases
        for entry in range(data.starts[row], data.starts[row + 1]):
            prefetch(sets.v, LANES * np.int64(data.features[min(entry + LOOKAHEAD, last_entry)]))
            scores = add_scaled(scores, data.values[entry], shrink(load(sets.v, data.features[entry]), l1))
        lanes = above(scores, load(lists.floors, 0)) & ~np.int64(sets.members[row])
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            offer(lists, lane, row, lane_of(scores, lane))
            offers += 1
    return offers


@kernel
def sampled_search(
    index: Columns,
    weights: Weights,
    sets: ActiveSets,
    lists: Shortlists,
    scores: NDArray[np.float32],
    touched: NDArray[np.uint32],
) -> int:
    """Score rows by a random sparsification of each lane's weights. Returns the index entries read.

    Feature j is drawn with probability |w_j| / |w|_1, at even steps along the running sum of |w|, and
    weighs sign(w_j) |w|_1 / draws each time. `scores` is all zero before and after; `touched` is one longer.
    """
    entries = 0
    for lane in range(LANES):
        first, end = weights.starts[lane], weights.starts[lane + 1]
        if not sets.unfinished[lane] or first == end:
            continue
        norm = 0.0
        for at in range(first, end):
            norm += abs(weights.values[at])
        step = norm / max(MIN_DRAWS, (end - first) // WEIGHTS_PER_DRAW)
        position = random_below(sets, lane, RESOLUTION) / RESOLUTION
        reached = 0
        for at in range(first, end):
            position += abs(weights.values[at]) / step
            if position < 1:
                continue
            draws = int(position)
            position -= draws
            weight = np.float32(np.copysign(draws * step, weights.values[at]))
            feature = weights.features[at]
            for entry in range(index.starts[feature], index.starts[feature + 1]):
                row = index.rows[entry]
                touched[reached] = row  # and stays if it is new: a branch here would often be mispredicted
                reached = min(reached + (scores[row] == 0), len(scores))
                scores[row] += weight * index.values[entry]
                entries += 1
        overflowed = reached == len(scores)  # possible early, as a row whose sum cancels is listed twice
        for at in range(reached):
            row = at if overflowed else touched[at]
            if scores[row] > lists.floors[lane] and not sets.members[row] >> lane & 1:
                offer(lists, lane, row, scores[row])
            scores[row] = 0
    return entries


@kernel
def keep_violators(data: Rows, l1: np.float32, sets: ActiveSets, lists: Shortlists, floor: float) -> int:
    """Drop the shortlisted rows whose true score is not above `floor`. Returns the rows scored."""
    scored = 0
    for lane in range(LANES):
        rows, size, kept = lists.rows[lane], close(lists, lane), 0
        for at in range(size):
            prefetch_rows(data, rows, at, size)
            rows[kept] = rows[at]
            kept += int(product(data, rows[at], sets.v, lane, l1) + sets.biases[lane] > floor)
        lists.sizes[lane] = kept
        scored += size
    return scored
