"""One epoch of block coordinate descent on the dual: each row searches for violating labels, and steps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import inlined
from algorithms.multilabel.rows import Arrays
from algorithms.pdsparse.weights import WeightTable, add_to_scores, add_to_sum, weight_of
from netsim.compiling import cached

BLOCK = 64  # scores that are first compared with the best so far in one vector loop


class ActiveLabels(NamedTuple):
    """Each row's own labels, then its active negatives, and then room for those that a search adds."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    positives: NDArray[np.int32]
    labels: NDArray[np.uint32]
    duals: NDArray[np.float32]


@cached(nogil=True, error_model="numpy")
def sweep(
    rows: Arrays,
    order: NDArray[np.int64],
    draws: NDArray[np.float64],
    active: ActiveLabels,
    table: WeightTable,
    c: float,
    candidates: int,
    sampling: int,
) -> tuple[int, int]:
    """Returns how many weights were read and how many were looked up.

    The search reads one in `sampling` of a row's features. Without candidates there is none, and the active labels
    and the table's entries stay those that they are.
    """
    starts, all_features, all_values = rows
    searches = candidates > 0
    scores = np.zeros(table.label_count, np.float32)
    best_scores = np.empty(candidates, np.float32)
    targets, ranked = np.empty((2, table.label_count))
    read = looked_up = 0
    for row in order:
        features, values = all_features[starts[row] : starts[row + 1]], all_values[starts[row] : starts[row + 1]]
        labels = active.labels[active.starts[row] : active.starts[row + 1]]
        duals = active.duals[active.starts[row] : active.starts[row + 1]]
        size, positives = active.ends[row] - active.starts[row], active.positives[row]
        if searches:
            read += _score(table, features, values, sampling, draws[row], scores)
            for at in range(size):
                targets[at], scores[labels[at]] = scores[labels[at]], -np.inf
            found = _best(scores, int(draws[row] * len(scores)), labels[size:], best_scores)
            for at in range(found):
                targets[size + at] = best_scores[at]
            size += found
            scores[:] = 0
        if sampling > 1 or not searches:
            looked_up += size * len(features)
            for at in range(size):
                score = 0.0
                for entry in range(len(features)):
                    score += values[entry] * weight_of(table, features[entry], labels[at])
                targets[at] = score
        if size == positives:
            continue

        # Rows have unit length, so the step's Q is 1.
        for at in range(size):
            targets[at] = duals[at] - targets[at] if at < positives else 1 + targets[at] - duals[at]
        low, high = _thresholds(targets[:size], positives, c, ranked)
        kept = 0
        for at in range(size):
            dual = np.float32(max(targets[at] - low, 0) if at < positives else min(high - targets[at], 0))
            change = dual - duals[at]
            if change:
                looked_up += len(features)
                for entry in range(len(features)):
                    add_to_sum(table, features[entry], labels[at], change * values[entry], searches)
            if at < positives or dual != 0 or not searches:
                labels[kept], duals[kept] = labels[at], dual
                kept += 1
        active.ends[row] = active.starts[row] + kept
    return read, looked_up


@inlined
def _score(table: WeightTable, features: Any, values: Any, sampling: int, draw: float, scores: Any) -> int:
    """A sample takes features at even steps along the row's running sum of |x|, and so in proportion to |x|."""
    read, step = 0, 0.0
    if sampling > 1:
        for value in values:
            step += abs(value)
        step /= -(-len(values) // sampling)
    for entry in range(len(features)):
        value = values[entry]
        if sampling > 1:
            times, draw = divmod(draw + abs(value) / step, 1.0)
            value = np.float32(np.copysign(times * step, value))
        if value:
            read += add_to_scores(table, features[entry], value, scores)
    return read


@inlined
def _best(scores: Any, first: int, best: Any, best_scores: Any) -> int:
    """The best labels that score above -1. Most score 0, so ties go to those from a random `first` on."""
    found, to_beat = 0, np.float32(-1)
    for start, end in (first, len(scores)), (0, first):
        for offset in range(start, end, BLOCK):
            block = scores[offset : min(offset + BLOCK, end)]
            any_better = False
            for at in range(len(block)):
                any_better |= block[at] > to_beat
            for at in range(len(block) * any_better):
                if block[at] > to_beat:
                    found = min(found + 1, len(best_scores))
                    place = found - 1
                    while place > 0 and block[at] > best_scores[place - 1]:
                        best[place], best_scores[place] = best[place - 1], best_scores[place - 1]
                        place -= 1
                    best[place], best_scores[place] = offset + at, block[at]
                    if found == len(best_scores):
                        to_beat = best_scores[-1]
    return found


@inlined
def _thresholds(targets: Any, positives: int, c: float, ranked: Any) -> tuple[float, float]:
    """t1 and t2, above which the two groups have the same mass: c, or less where t1 + t2 would fall below 0."""
    for at in range(len(targets)):
        place, first = at, 0 if at < positives else positives
        while place > first and ranked[place - 1] < targets[at]:
            ranked[place] = ranked[place - 1]
            place -= 1
        ranked[place] = targets[at]
    # As the mass grows, the groups' members rise above zero one by one.
    p, n, p_sum, n_sum = 1, 1, ranked[0], ranked[positives]
    while True:
        mass = min((n * p_sum + p * n_sum) / (p + n), c)
        if mass <= 0:
            return np.inf, np.inf
        p_joins = p_sum - p * ranked[p] if p < positives else np.inf
        n_joins = n_sum - n * ranked[positives + n] if positives + n < len(targets) else np.inf
        if min(p_joins, n_joins) >= mass:
            return (p_sum - mass) / p, (n_sum - mass) / n
        if p_joins < n_joins:
            p, p_sum = p + 1, p_sum + ranked[p]
        else:
            n, n_sum = n + 1, n_sum + ranked[positives + n]
