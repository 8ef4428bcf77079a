"""A split's separator: l1-penalised logistic regression by newGLMNET (Yuan, Ho and Lin, 2012).

    min  |w|_1 + sum_i cost(side_i) ln(1 + exp(-d_i w.x_i)),   with d = -1 on side 0 and +1 on side 1

Each Newton step minimises a quadratic model by coordinate descent, and then searches along the line.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import allocating, inlined, part
from algorithms.trees.columns import Columns, dot, entries

NEWTON_STEPS = 10
SWEEPS = 10
HALVINGS = 20
SUFFICIENT_DECREASE = 0.01
LEAST_CURVATURE = 1e-12
LONGEST_MOVE = 10.0
# FLOP-equivalents, fitted to measured time at 7 GFLOP/s.
GRADIENT_ENTRY = 7
SWEPT_ENTRY = 15
EVALUATED_ROW = 50


class Fit(NamedTuple):
    # For each column:
    weights: NDArray[np.float64]
    targets: NDArray[np.float64]  # where the Newton step leads
    gradient: NDArray[np.float64]  # of the loss
    # For each row:
    scores: NDArray[np.float64]  # w.x
    moves: NDArray[np.float64]  # what the Newton step adds to that
    losses: NDArray[np.float64]
    slopes: NDArray[np.float64]  # the loss's two derivatives by the score
    curvatures: NDArray[np.float64]


@allocating
def fit_separator(
    features: Columns,
    sides: NDArray[np.uint8],
    costs: tuple[float, float],
    tolerance: float,
    random: np.random.Generator,
) -> tuple[Fit, float]:
    """Stops when the least subgradient's 1-norm is `tolerance` of its first value. Also returns the work done."""
    size, width = len(sides), len(features.names)
    by_column, by_row = np.zeros((3, width)), np.zeros((5, size))
    fit = Fit(by_column[0], by_column[1], by_column[2], by_row[0], by_row[1], by_row[2], by_row[3], by_row[4])
    loss = evaluate(fit, 0.0, sides, costs)
    candidates, active = np.empty(width, np.uint32), np.empty(width, np.uint32)
    candidates = candidates[: screen(features, fit.slopes, candidates)]
    work, first_norm, inner_tolerance = 2.0 * GRADIENT_ENTRY * len(features.rows), 0.0, 1.0
    for newton_step in range(NEWTON_STEPS):
        norm, count, read = differentiate(features, fit, candidates, active)
        work += GRADIENT_ENTRY * read
        first_norm = first_norm if newton_step else norm
        if norm <= tolerance * first_norm:
            break
        fit.moves.fill(0)
        for sweeps_before in range(SWEEPS):
            norm, read = sweep(features, fit, active[:count], random)
            work += SWEPT_ENTRY * read
            if norm <= inner_tolerance * first_norm:
                inner_tolerance *= 1 if sweeps_before else 0.25
                break
        loss, trials = search_line(fit, active[:count], loss, sides, costs)
        work += EVALUATED_ROW * size * trials
        if trials > HALVINGS:
            break
    round_weights(features, fit, candidates)
    return fit, work


@part
def round_weights(features: Columns, fit: Fit, candidates: NDArray[np.uint32]) -> None:
    """As the model stores them, and the scores anew: many are exactly 0, where a trace of rounding would decide."""
    fit.scores.fill(0)
    for column in candidates:
        weight = fit.weights[column] = np.float64(np.float32(fit.weights[column]))
        if weight != 0:
            for entry in entries(features, column):
                fit.scores[features.rows[entry]] += weight * features.values[entry]


@part
def screen(features: Columns, first_slopes: NDArray[np.float64], candidates: NDArray[np.uint32]) -> int:
    """Lists the columns whose gradient could ever outweigh the penalty: a slope keeps its sign, and at most doubles."""
    count = 0
    for column in range(len(features.names)):
        net = gross = 0.0
        for entry in entries(features, column):
            pull = features.values[entry] * first_slopes[features.rows[entry]]
            net += pull
            gross += abs(pull)
        candidates[count] = column
        count += gross + abs(net) > 1
    return count


@inlined
def violation(weight: float, slope: float) -> float:
    """The size of the least subgradient."""
    return max(abs(slope + (weight > 0) - (weight < 0)) - (weight == 0), 0.0)


@part
def differentiate(
    features: Columns, fit: Fit, candidates: NDArray[np.uint32], active: NDArray[np.uint32]
) -> tuple[float, int, int]:
    """Lists the columns that may move. Returns the violations' sum, how many they are, and the entries read."""
    norm, count, read = 0.0, 0, 0
    for column in candidates:
        weight, slope = fit.weights[column], dot(features, column, fit.slopes)
        fit.gradient[column], fit.targets[column] = slope, weight
        norm += violation(weight, slope)
        active[np.uint64(count)] = column
        count += (weight != 0) | (abs(slope) > 1)
        read += features.starts[column + np.uint32(1)] - features.starts[column]
    return norm, count, read


@part
def sweep(features: Columns, fit: Fit, active: NDArray[np.uint32], random: np.random.Generator) -> tuple[float, int]:
    """Minimises the quadratic model along each column once. Returns the violations' sum, and the entries read."""
    rows, values, moves = features.rows, features.values, fit.moves
    for at in range(1, len(active)):
        other = int(random.random() * (at + 1))
        active[at], active[other] = active[other], active[at]
    norm, read = 0.0, 0
    for column in active:
        slope, curvature, target = fit.gradient[column], LEAST_CURVATURE, fit.targets[column]
        for entry in entries(features, column):
            bend = values[entry] * fit.curvatures[rows[entry]]
            slope += bend * moves[rows[entry]]
            curvature += bend * values[entry]
        norm += violation(target, slope)
        move = min(max(-target, (-slope - 1) / curvature), (1 - slope) / curvature)
        move = min(max(move, -LONGEST_MOVE), LONGEST_MOVE)
        if move != 0:
            fit.targets[column] += move
            for entry in entries(features, column):
                moves[rows[entry]] += move * values[entry]
        read += features.starts[column + np.uint32(1)] - features.starts[column]
    return norm, read


@part
def search_line(
    fit: Fit, active: NDArray[np.uint32], loss: float, sides: NDArray[np.uint8], costs: tuple[float, float]
) -> tuple[float, int]:
    """Halves the step until it gains enough, and takes it. Returns the loss and the trials, one more if all fail."""
    length = 1.0
    for trial in range(1, HALVINGS + 1):
        promised = penalty = 0.0
        for column in active:
            weight, target = fit.weights[column], fit.targets[column]
            promised += fit.gradient[column] * (target - weight) + abs(target) - abs(weight)
            penalty += abs(weight + length * (target - weight)) - abs(weight)
        new_loss = evaluate(fit, length, sides, costs)
        if new_loss - loss + penalty <= SUFFICIENT_DECREASE * length * promised:
            for column in active:
                fit.weights[column] += length * (fit.targets[column] - fit.weights[column])
            for row in range(len(sides)):
                fit.scores[row] += length * fit.moves[row]
            return new_loss, trial
        length /= 2
    return loss, HALVINGS + 1


@part
def evaluate(fit: Fit, length: float, sides: NDArray[np.uint8], costs: tuple[float, float]) -> float:
    """The loss after a step of this length. Leaves each row's derivatives there."""
    for row in range(len(sides)):
        sign, cost = (1.0, costs[1]) if sides[row] else (-1.0, costs[0])
        margin = sign * (fit.scores[row] + length * fit.moves[row])
        odds = decay(abs(margin))
        likelier = 1 / (1 + odds)
        fit.slopes[row] = -sign * cost * likelier * (1.0 if margin < 0 else odds)
        fit.curvatures[row] = cost * odds * likelier * likelier
        fit.losses[row] = cost * (max(-margin, 0.0) + log1p(odds))
    total = 0.0
    for loss in fit.losses:
        total += loss
    return total


@inlined
def decay(x: float) -> float:
    """exp(-x) for x of 0 or more, within 1e-9. Unlike a call to libm, a series lets the loop be vectorised."""
    x, total = min(x, 40.0) / -64, 1.0
    for term in range(7, 0, -1):
        total = 1 + total * (x * (1 / term))
    for _ in range(6):
        total *= total
    return total


@inlined
def log1p(x: float) -> float:
    """Likewise, for x from 0 to 1."""
    ratio, total = x / (2 + x), 0.0
    for term in range(17, 0, -2):
        total = 2 / term + total * (ratio * ratio)
    return ratio * total
