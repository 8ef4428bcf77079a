"""Dividing a node's rows in two by their labels alone, so that each side's one ranking suits its rows (by nDCG)."""

import numpy as np
from numpy.typing import NDArray

from algorithms.multilabel.parts import allocating, part
from algorithms.trees.columns import Columns, entries
from algorithms.trees.ranking import label_of, rank_key, sort_keys

LEAST_GAIN = 1e-6  # in the mean over rows
# FLOP-equivalents, fitted to measured time at 7 GFLOP/s.
LABEL_ENTRY = 12
RANKED_LABEL = 130


@allocating
def choose_sides(labels: Columns, sides: NDArray[np.uint8], discounts: NDArray[np.float64]) -> float:
    """Ranks each side's labels and moves the rows, in turn, from the `sides` given. Returns the work done."""
    width = len(labels.names)
    keys, totals, worth = np.empty((2, width), np.int64), np.empty((2, width)), np.empty((2, width))
    leads, before, work = np.empty(len(sides)), -np.inf, 0.0
    while True:
        add_up(labels, sides, totals)
        fit = 0.0
        for side in range(2):
            fit += rank(totals[side], discounts, worth[side], keys)
        gain = move_rows(labels, worth, sides, leads)
        work += LABEL_ENTRY * (len(labels.rows) + len(sides)) + RANKED_LABEL * width
        if not gain or fit + gain - before < LEAST_GAIN * len(sides):
            return work
        before = fit + gain


@part
def add_up(labels: Columns, sides: NDArray[np.uint8], totals: NDArray[np.float64]) -> None:
    for label in range(len(labels.names)):
        both = second = 0.0
        for entry in entries(labels, label):
            both += labels.values[entry]
            second += labels.values[entry] * np.float32(sides[labels.rows[entry]])
        totals[0, label], totals[1, label] = both - second, second


@part
def rank(
    totals: NDArray[np.float64], discounts: NDArray[np.float64], worth: NDArray[np.float64], keys: NDArray[np.int64]
) -> float:
    """Gives each label the discount of its rank on one side. Returns that side's discounted gain."""
    # Labels that the side lacks come last, and need no sorting.
    present, last = np.uint64(0), np.uint64(len(totals) - 1)
    for label in range(len(totals) - 1, -1, -1):
        keys[0, present], worth[label] = rank_key(totals[label], label), discounts[last]
        has = np.uint64(totals[label] > 0)
        present, last = present + has, last + has - np.uint64(1)
    sort_keys(keys[0, :present], keys[1])
    fit = 0.0
    for place in range(present):
        worth[label_of(keys[0, place])] = discounts[place]
        fit += totals[label_of(keys[0, place])] * discounts[place]
    return fit


@part
def move_rows(
    labels: Columns, worth: NDArray[np.float64], sides: NDArray[np.uint8], leads: NDArray[np.float64]
) -> float:
    """Each goes to the side where its labels are worth more, and a tie stays. Returns the gain."""
    leads.fill(0)
    for label in range(len(labels.names)):
        lead = worth[1, label] - worth[0, label]
        for entry in entries(labels, label):
            leads[labels.rows[entry]] += labels.values[entry] * lead
    gain = 0.0
    for row in range(len(sides)):
        by_moving = leads[row] * (1.0 - 2 * sides[row])
        gain += max(by_moving, 0.0)
        sides[row] ^= by_moving > 0
    return gain
