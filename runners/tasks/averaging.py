"""The mean of the nodes' models, and how far they lie from it."""

import math
from collections.abc import Sequence

import numpy as np


def average(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Summed in rank order and double precision, so that equal arrays average to themselves."""
    total = np.zeros(arrays[0].shape)
    for array in arrays:
        total += array
    total /= len(arrays)
    return total


def consensus_distance(vectors: Sequence[np.ndarray], mean: np.ndarray) -> float:
    """The root of the nodes' mean squared distance from the mean."""
    squares = 0.0
    for vector in vectors:
        offset = vector - mean
        squares += float(np.square(offset, out=offset).sum())
    return math.sqrt(squares / len(vectors))
