"""Ordering labels by a score of zero or more. Each pair is packed into one integer, and ties go to the lower label."""

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import inlined, part

RUN = np.uint64(64)  # so many keys are placed by counting the smaller ones, which the compiler vectorises


@inlined
def rank_key(score: float, label: int | np.int64) -> np.int64:
    """Smaller for a better label. The bits of a float that is not negative order as its value does."""
    return (-np.int64(np.float32(score).view(np.int32)) << 32) + np.int64(label)


@inlined
def label_of(key: np.int64) -> np.uint32:
    return np.uint32(key)


@inlined
def score_of(key: np.int64) -> np.float32:
    return np.int32(-(key >> 32)).view(np.float32)


@part
def sort_keys(keys: NDArray[np.int64], spare: NDArray[np.int64]) -> None:
    """A merge sort of distinct keys. It has no branch on a key, and so is several times as quick as Numba's own."""
    one, size, width = np.uint64(1), np.uint64(len(keys)), RUN
    for first in range(np.uint64(0), size, RUN):
        end = min(first + RUN, size)
        for at in range(first, end):
            place = np.uint64(first)
            for other in range(first, end):
                place += np.uint64(keys[other] < keys[at])
            spare[place] = keys[at]
    source, target = spare, keys
    while width < size:
        for first in range(np.uint64(0), size, width + width):
            middle = min(first + width, size)
            end = min(middle + width, size)
            left, right, to = np.uint64(first), np.uint64(middle), np.uint64(first)
            while left < middle and right < end:
                takes_left = np.uint64(source[left] < source[right])
                target[to] = min(source[left], source[right])
                left, right, to = left + takes_left, right + one - takes_left, to + one
            rest = left if left < middle else right
            while to < end:
                target[to] = source[rest]
                rest, to = rest + one, to + one
        source, target, width = target, source, width + width
    for at in range(size):
        keys[at] = source[at]
