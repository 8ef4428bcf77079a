"""Reads a block's sparse weights out of its dense v."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.ppdsparse.lanes import LANES, above, first_lane, inlined, kernel, lane_of, load, shrink


class Weights(NamedTuple):
    starts: NDArray[np.int64]  # of each lane's features and values
    features: NDArray[np.int32]
    values: NDArray[np.float32]


def sparse_weights(v: NDArray[np.float32], l1: np.float32, prune: float) -> Weights:
    """The weights larger than `prune`, lane after lane."""
    limits = np.repeat(np.array([-prune, prune], np.float32), LANES)
    starts = np.zeros(LANES + 1, np.int64)
    count_weights(v, l1, limits, starts[1:])
    starts = starts.cumsum()
    weights = Weights(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32))
    copy_weights(v, l1, limits, starts.copy(), weights)
    return weights


@inlined
def outside(weights: object, limits: NDArray[np.float32]) -> int:
    lanes: int = above(load(limits, 0), weights) | above(weights, load(limits, 1))
    return lanes


@kernel
def count_weights(
    v: NDArray[np.float32], l1: np.float32, limits: NDArray[np.float32], counts: NDArray[np.int64]
) -> None:
    for feature in range(len(v)):
        lanes = outside(shrink(load(v, feature), l1), limits)
        for lane in range(LANES):
            counts[lane] += lanes >> lane & 1


@kernel
def copy_weights(
    v: NDArray[np.float32], l1: np.float32, limits: NDArray[np.float32], ends: NDArray[np.int64], to: Weights
) -> None:
    for feature in range(len(v)):
        weights = shrink(load(v, feature), l1)
        lanes = outside(weights, limits)
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            to.features[ends[lane]] = feature
            to.values[ends[lane]] = lane_of(weights, lane)
            ends[lane] += 1
