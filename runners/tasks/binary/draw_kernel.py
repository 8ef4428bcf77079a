"""A batch's draws in one compiled call: those that NumPy makes from `random_stream`, number for number.

On a small model, making a NumPy generator and choosing from it twice takes longer than the forward pass. The
algorithms are SeedSequence's hash, O'Neill's PCG64, Lemire's bounded integers and Floyd's sampling.
"""

from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import njit
from numpy import int64, uint64

from netsim.compiling import cached
from netsim.seeding import key_words, random_stream

HALF, LOW = uint64(32), uint64(2**32 - 1)
MULTIPLIER = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)
# A generator is an array: state and increment of 128 bits each, the last output's unused half, and room for seeding.
STATE, STATE_LOW, INCREMENT, INCREMENT_LOW, SPARE, HAS_SPARE, POOL = range(7)

F = TypeVar("F")
Array: TypeAlias = np.ndarray
Draws: TypeAlias = tuple[Array, Array, Array, Array, int]
"""The rows of B and S, their labels, B's places among the positives, the pairs' weights, and the model's seed."""

# Without its runtime, Numba cannot allocate, but compiles sooner.
_BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _part(function: F) -> F:
    options: dict[str, Any] = _BARE | {"no_cpython_wrapper": True}
    return cast(F, njit(**options)(function))


@cache
def agrees_with_numpy() -> bool:
    """NumPy keeps the right to draw differently in a later version, and MPI ranks draw with NumPy."""
    stream, rows = random_stream(1, "batch", 2, 3), np.arange(1000)
    expected = [*stream.choice(9, 8, replace=False), *stream.choice(1000, 200, replace=False), stream.integers(2**32)]
    drawn, *_, seed = draw_batch(np.array(key_words(1, "batch", 2)), rows[:9], rows < 9, 3, 8, 200)
    return [*drawn, seed] == expected


def draw_batch(key: Array, positive_rows: Array, labels: Array, t: int, b: int, s: int) -> Draws:
    """`key` is the `key_words` of the node's streams."""
    arrays = np.empty(b + s, int64), np.empty(b + s, np.float32), np.empty(b, int64), np.empty((b, s), np.float32)
    return *arrays, _fill(key, positive_rows, labels, t, np.zeros(POOL + 4, uint64), *arrays)


@cached(**_BARE)
def _fill(
    key: Array,
    positive_rows: Array,
    labels: Array,
    t: int,
    generator: Array,
    drawn: Array,
    targets: Array,
    anchors: Array,
    pair_weights: Array,
) -> int:
    b, s = pair_weights.shape
    _seed(generator, key, t)
    _choose(generator, len(positive_rows), anchors)
    _choose(generator, len(labels), drawn[b:])
    for i in range(b):
        drawn[i] = positive_rows[anchors[i]]
        for j in range(s):
            pair_weights[i, j] = 0 if drawn[i] == drawn[b + j] else len(labels) / s
    for i in range(b + s):
        targets[i] = labels[drawn[i]]
    return int(_word(generator))


@_part
def _choose(generator: Array, count: int, chosen: Array) -> None:
    """`choice(count, len(chosen), replace=False)`"""
    for i in range(len(chosen)):
        highest = count - len(chosen) + i
        candidate, taken = _below(generator, highest + 1), False
        for earlier in range(i):
            taken |= chosen[earlier] == candidate
        chosen[i] = highest if taken else candidate
    for i in range(len(chosen) - 1, 0, -1):
        other = _below(generator, i + 1)
        chosen[i], chosen[other] = chosen[other], chosen[i]


@_part
def _below(generator: Array, count: int) -> int64:
    if count == 1:
        return int64(0)
    while True:
        product = _word(generator) * uint64(count)
        if product & LOW >= uint64(count) or product & LOW >= uint64(2**32 % count):
            return int64(product >> HALF)


@_part
def _word(generator: Array) -> Any:
    """32 random bits."""
    generator[HAS_SPARE] = not generator[HAS_SPARE]
    if not generator[HAS_SPARE]:
        return generator[SPARE]
    _advance(generator)
    folded, turn = generator[STATE] ^ generator[STATE_LOW], generator[STATE] >> uint64(58)
    output = folded >> turn | folded << (-turn & uint64(63))
    generator[SPARE] = output >> HALF
    return output & LOW


@_part
def _advance(generator: Array) -> None:
    """state <- MULTIPLIER state + increment"""
    low, (by_high, by_low) = generator[STATE_LOW], MULTIPLIER
    middle = (low >> HALF) * (by_low & LOW) + ((low & LOW) * (by_low & LOW) >> HALF)
    carry = (middle >> HALF) + ((middle & LOW) + (low & LOW) * (by_low >> HALF) >> HALF)
    generator[STATE] = generator[STATE] * by_low + low * by_high + (low >> HALF) * (by_low >> HALF) + carry
    generator[STATE_LOW] = low * by_low
    _increment(generator)


@_part
def _increment(generator: Array) -> None:
    generator[STATE_LOW] += generator[INCREMENT_LOW]
    generator[STATE] += generator[INCREMENT] + uint64(generator[STATE_LOW] < generator[INCREMENT_LOW])


@_part
def _seed(generator: Array, key: Array, t: int) -> None:
    """Makes zeros into `PCG64(SeedSequence([*key, t]))`."""
    pool, salt = generator[POOL:], 0x43B0D7E5
    for place in range(4):
        pool[place], salt = _hash(key[place], salt, 0x931E8875)
    for source in range(len(key) + 1):
        word = int64(pool[source]) if source < 4 else key[source] if source < len(key) else t
        for place in range(4):
            if place != source:
                hashed, salt = _hash(word, salt, 0x931E8875)
                pool[place] = _fold(0xCA01F9DD * int64(pool[place]) - 0x4973F715 * hashed)
    salt = 0x8B51F9DD
    for place in range(8):
        hashed, salt = _hash(int64(pool[place % 4]), salt, 0x58F38DED)
        generator[place // 2] |= uint64(hashed << 32 * (place % 2))
    generator[INCREMENT] = generator[INCREMENT] << uint64(1) | generator[INCREMENT_LOW] >> uint64(63)
    generator[INCREMENT_LOW] = generator[INCREMENT_LOW] << uint64(1) | uint64(1)
    _increment(generator)
    _advance(generator)


@_part
def _hash(word: Any, salt: int, factor: int) -> tuple[int, int]:
    """The hash, and the next salt."""
    next_salt = salt * factor % 2**32
    return _fold((word ^ salt) * next_salt), next_salt


@_part
def _fold(number: Any) -> Any:
    word = number % 2**32
    return word ^ word >> 16
