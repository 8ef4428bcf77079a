"""The sums v = X'A and the weights w = sign(v) max(|v| - l1, 0), both sparse and stored by feature.

A feature has a hash table of its sums, for the steps, and a list of its non-zero weights, for the search. Both are
sized for all that one epoch can add, so nothing grows while a kernel runs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel.parts import inlined
from algorithms.multilabel.rows import Arrays, kernel_arrays
from netsim.compiling import cached

# The key is the label plus one, and the place counts from one, so that fresh memory is an empty table.
SLOT = np.dtype([("key", np.uint32), ("sum", np.float32), ("place", np.uint32)])
SLOTS_AN_ENTRY = 1.4
BYTES_AN_ENTRY = SLOTS_AN_ENTRY * SLOT.itemsize + 8
ONE, HALF_WORD = np.uint64(1), np.uint64(32)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class WeightTable(NamedTuple):
    slots: NDArray[np.void]
    slot_starts: NDArray[np.uint64]
    list_starts: NDArray[np.uint64]
    list_ends: NDArray[np.uint64]
    labels: NDArray[np.uint32]
    weights: NDArray[np.float32]
    label_count: np.uint64
    l1: np.float32


def build_table(sums: csr_matrix, room: NDArray[np.int64], l1: float) -> WeightTable:
    """From the features x labels sums, with room for so many in each feature."""
    slots = np.minimum((SLOTS_AN_ENTRY * room).astype(np.int64) + 1, sums.shape[1])
    slot_starts, list_starts = (np.r_[0, sizes.cumsum()].astype(np.uint64) for sizes in (slots, room))
    table = WeightTable(
        np.zeros(slot_starts[-1], SLOT),
        slot_starts,
        list_starts,
        list_starts[:-1].copy(),
        np.empty(list_starts[-1], np.uint32),
        np.empty(list_starts[-1], np.float32),
        np.uint64(sums.shape[1]),
        np.float32(l1),
    )
    _fill(table, kernel_arrays(sums))
    return table


def table_weights(table: WeightTable) -> csr_matrix:
    """The listed weights as a features x labels matrix. One that has gone back to zero is still among them."""
    lengths = (table.list_ends - table.list_starts[:-1]).astype(np.int64)
    starts = np.r_[0, lengths.cumsum()]
    listed = np.arange(starts[-1]) + np.repeat(table.list_starts[:-1].astype(np.int64) - starts[:-1], lengths)
    shape = len(lengths), int(table.label_count)
    return csr_matrix((table.weights[listed], table.labels[listed].view(np.int32), starts), shape)


@cached(_nrt=False)
def _fill(table: WeightTable, sums: Arrays) -> None:
    starts, labels, values = sums
    for feature in range(len(starts) - 1):
        for at in range(starts[feature], starts[feature + 1]):
            add_to_sum(table, feature, labels[at], values[at], True)


@inlined
def _find(table: WeightTable, feature: int, label: int) -> Any:
    """The label's slot, or the empty one that it would take."""
    start, end = table.slot_starts[feature], table.slot_starts[feature + 1]
    number = np.uint64(label)
    if end - start == table.label_count:
        return start + number
    at = start + ((((number * GOLDEN_RATIO) >> HALF_WORD) * (end - start)) >> HALF_WORD)
    while table.slots[at]["key"] != number + ONE and table.slots[at]["key"] != 0:
        at = start if at + ONE == end else at + ONE
    return at


@inlined
def _shrink(value: Any, amount: Any) -> Any:
    return value - max(min(value, amount), -amount)


@inlined
def weight_of(table: WeightTable, feature: int, label: int) -> Any:
    return _shrink(table.slots[_find(table, feature, label)]["sum"], table.l1)


@inlined
def add_to_sum(table: WeightTable, feature: int, label: int, change: Any, inserts: bool) -> None:
    slot = table.slots[_find(table, feature, label)]
    if not inserts and slot["key"] == 0:
        return
    slot["key"] = label + 1
    slot["sum"] += change
    if slot["place"] == 0:
        if abs(slot["sum"]) < table.l1:
            return
        table.labels[table.list_ends[feature]] = label
        table.list_ends[feature] += ONE
        slot["place"] = table.list_ends[feature] - table.list_starts[feature]
    table.weights[table.list_starts[feature] + slot["place"] - ONE] = _shrink(slot["sum"], table.l1)


@inlined
def add_to_scores(table: WeightTable, feature: int, value: Any, scores: NDArray[np.float32]) -> Any:
    """Returns how many weights it read."""
    start, end = table.list_starts[feature], table.list_ends[feature]
    for at in range(start, end):
        scores[table.labels[at]] += value * table.weights[at]
    return np.int64(end - start)
