"""Many nodes' batches in one compiled call: the rows that NumPy draws from `random_stream`, number for number.

Making a NumPy generator for a node and choosing from it takes several times as long as all the rest of a small model's
stacked step. The algorithms are SeedSequence's hash, O'Neill's PCG64, Lemire's bounded integers and Floyd's sampling.
"""

import zlib
from functools import cache
from typing import Any

import numpy as np
from numpy import int64, uint64

from algorithms.stacking import CannotStack
from netsim.compiling import cached
from netsim.hardware.timetable import BARE, part
from netsim.seeding import random_stream

PURPOSE = "batch"
# NumPy may take more in another way, and Floyd's check below grows as their square.
MOST_COMPILED = 200
HALF, LOW = uint64(32), uint64(2**32 - 1)
MULTIPLIER = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)
# A generator is an array: state and increment of 128 bits each, the last output's unused half, and room for seeding.
STATE, STATE_LOW, INCREMENT, INCREMENT_LOW, SPARE, HAS_SPARE, POOL = range(7)


def draw_rows(seed: int, ranks: np.ndarray, t: int, counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """A row for each node: `choice(counts[node, k], sizes[k], replace=False)` for each k in turn, from one stream."""
    if max(sizes) > MOST_COMPILED or not 0 <= t < 2**32:
        return _by_numpy(seed, ranks, t, counts, sizes)
    _check_against_numpy()
    return _compiled(seed, ranks, t, counts, sizes)


@cache
def _check_against_numpy() -> None:
    trial = 1, np.array([2]), 3, np.array([[9, 1000]]), (8, MOST_COMPILED)
    if not np.array_equal(_compiled(*trial), _by_numpy(*trial)):
        raise CannotStack("this version of NumPy draws other batches than the compiled code does")


def _by_numpy(seed: int, ranks: np.ndarray, t: int, counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    def draw(rank: int, own: np.ndarray) -> np.ndarray:
        stream = random_stream(seed, PURPOSE, rank, t)
        return np.concatenate([stream.choice(*each, replace=False) for each in zip(own, sizes, strict=True)])

    return np.stack(list(map(draw, ranks.tolist(), counts)))


def _compiled(seed: int, ranks: np.ndarray, t: int, counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    key = np.array([seed % 2**32, seed >> 32, 0, 0, zlib.crc32(PURPOSE.encode()), 0])
    drawn = np.empty((len(ranks), sum(sizes)), int64)
    _fill(key, ranks, t, counts, np.array(sizes), np.zeros(POOL + 4, uint64), drawn)
    return drawn


@cached(**BARE)
def _fill(key: Any, ranks: Any, t: int, counts: Any, sizes: Any, generator: Any, drawn: Any) -> None:
    for node in range(len(ranks)):
        key[-1], start = ranks[node], 0
        for place in range(len(generator)):
            generator[place] = 0
        _seed(generator, key, t)
        for k in range(len(sizes)):
            _choose(generator, counts[node, k], drawn[node, start : start + sizes[k]])
            start += sizes[k]


@part
def _choose(generator: Any, count: int, chosen: Any) -> None:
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


@part
def _below(generator: Any, count: int) -> int64:
    if count == 1:
        return int64(0)
    while True:
        product = _word(generator) * uint64(count)
        if product & LOW >= uint64(count) or product & LOW >= uint64(2**32 % count):
            return int64(product >> HALF)


@part
def _word(generator: Any) -> Any:
    """32 random bits."""
    generator[HAS_SPARE] = not generator[HAS_SPARE]
    if not generator[HAS_SPARE]:
        return generator[SPARE]
    _advance(generator)
    folded, turn = generator[STATE] ^ generator[STATE_LOW], generator[STATE] >> uint64(58)
    output = folded >> turn | folded << (-turn & uint64(63))
    generator[SPARE] = output >> HALF
    return output & LOW


@part
def _advance(generator: Any) -> None:
    """state <- MULTIPLIER state + increment"""
    low, (by_high, by_low) = generator[STATE_LOW], MULTIPLIER
    middle = (low >> HALF) * (by_low & LOW) + ((low & LOW) * (by_low & LOW) >> HALF)
    carry = (middle >> HALF) + ((middle & LOW) + (low & LOW) * (by_low >> HALF) >> HALF)
    generator[STATE] = generator[STATE] * by_low + low * by_high + (low >> HALF) * (by_low >> HALF) + carry
    generator[STATE_LOW] = low * by_low
    _increment(generator)


@part
def _increment(generator: Any) -> None:
    generator[STATE_LOW] += generator[INCREMENT_LOW]
    generator[STATE] += generator[INCREMENT] + uint64(generator[STATE_LOW] < generator[INCREMENT_LOW])


@part
def _seed(generator: Any, key: Any, t: int) -> None:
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


@part
def _hash(word: Any, salt: int, factor: int) -> tuple[int, int]:
    """The hash, and the next salt."""
    next_salt = salt * factor % 2**32
    return _fold((word ^ salt) * next_salt), next_salt


@part
def _fold(number: Any) -> Any:
    word = number % 2**32
    return word ^ word >> 16
