"""Sparsifiers keep some of the values, and take the rest for zero. Quantisers keep every value, in fewer bits."""

from functools import cache, lru_cache

import numpy as np
from pydantic import Field

from algorithms.annotations import Mixing
from algorithms.compression.arrays import beside, cast, flat_in_place, largest, library, pack_bits, unpack_bits, zeros
from algorithms.compression.base import Code, Compressor, SharedStream
from algorithms.descent import Share
from netsim import InputError
from netsim.faults import Faults
from netsim.payloads import Array, is_tensor

LARGEST_HALF = float(np.finfo(np.float16).max)


class Portable(Compressor):
    """It takes NumPy's arrays as well as tensors. A code has its size whatever the values, so also if they diverge."""

    def flat(self, array: Array) -> Array:
        return flat_in_place(array)


class Sparsifier(Portable):
    fraction: Share = 0.1
    """The fraction of the values that is sent. The count is rounded, and is at least one."""

    def kept(self, count: int) -> int:
        return max(1, round(self.fraction * count))


class TopK(Sparsifier):
    """Sends the values of the largest magnitude, each with a 4-byte index. Ties go to the lower index."""

    name = "top-k"

    def encode(self, values: Array, stream: SharedStream) -> Code:
        places = largest(values, self.kept(len(values)))
        return values[places], cast(places, library(values).uint32)

    def decode(self, code: Code, count: int, stream: SharedStream) -> Array:
        values, places = code
        return _scatter(values, cast(places, library(values).int64), count)

    def stable_step(self) -> float:
        return min(1.5 * self.fraction, 0.75)


class RandomK(Sparsifier):
    """Sends the values at random positions. All nodes draw the same positions from the seed, so no index is sent."""

    name = "random-k"
    additive = True

    def encode(self, values: Array, stream: SharedStream) -> Code:
        return (values[beside(_draw_places(stream, len(values), self.kept(len(values))), values)],)

    def decode(self, code: Code, count: int, stream: SharedStream) -> Array:
        return _scatter(code[0], beside(_draw_places(stream, count, self.kept(count)), code[0]), count)

    def stable_step(self) -> float:
        return self.fraction / 2


# Every code of a step, on every node, has the same.
@lru_cache(4)
def _draw_places(stream: SharedStream, count: int, kept: int) -> np.ndarray:
    return stream().choice(count, kept, replace=False, shuffle=False)


def _scatter(values: Array, places: Array, count: int) -> Array:
    dense = zeros(count, values)
    dense[places] = values
    return dense


class Quantisation(Portable):
    """Rounds each value to the nearest of 2^bits evenly spaced levels from -scale to scale, and packs the bits.

    The scale is the largest magnitude. With one bit, only the sign is sent, and the scale is the mean magnitude.
    """

    name = "quantisation"

    bits: int = Field(4, ge=1, le=16)
    """The number of bits per value."""

    def encode(self, values: Array, stream: SharedStream) -> Code:
        xp, magnitudes = library(values), abs(values)
        # A lone number and no vector, so that [full_size] does not multiply it.
        scale = xp.asarray(magnitudes.mean() if self.bits == 1 else magnitudes.max())
        # Zeros give 0 / 0, and a run that diverges worse. The scale alone then decides what is decoded.
        with np.errstate(invalid="ignore"):
            shares = _at_least_single((values / scale).clip(-1, 1) + 1)
            levels = cast((shares * (self._top / 2)).round(), self._level_type(xp))
        return pack_bits(xp.concatenate([levels & (1 << bit) != 0 for bit in range(self.bits)])), scale

    def decode(self, code: Code, count: int, stream: SharedStream) -> Array:
        packed, scale = code
        planes = cast(unpack_bits(packed, self.bits * count), self._level_type(library(packed))).reshape(-1, count)
        levels = planes[0]
        for bit in range(1, self.bits):
            levels += planes[bit] * (1 << bit)
        return (cast(levels, _at_least_single(scale).dtype) * 2 - self._top) / self._top * scale

    def stable_step(self) -> float:
        return 0.1 if self.bits == 1 else 1 - 2 / self._top

    def check_gossip(self, mixing: Mixing, faults: Faults) -> None:
        super().check_gossip(mixing, faults)
        if self.bits == 1 and self.consensus_step is None and not mixing.symmetric:
            raise InputError(
                "compression.bits = 1 has no default consensus step that is stable on a directed graph; "
                "use 2 bits or an undirected [topology], or try a compression.consensus_step below 0.1"
            )

    @property
    def _top(self) -> int:
        return (1 << self.bits) - 1

    def _level_type(self, xp: Array) -> object:
        return xp.uint8 if self.bits <= 8 else xp.int32


def _at_least_single(array: Array) -> Array:
    return array if array.itemsize >= 4 else array.float() if is_tensor(array) else array.astype(np.float32)


class Half(Portable):
    """IEEE half precision. The part of a value beyond its range is sent in later rounds."""

    name = "half"
    additive = True

    def encode(self, values: Array, stream: SharedStream) -> Code:
        return (cast(values.clip(-LARGEST_HALF, LARGEST_HALF), library(values).float16),)

    def decode(self, code: Code, count: int, stream: SharedStream) -> Array:
        return code[0]

    def stable_step(self) -> float:
        return 1.0

    def for_sum_of(self, terms: int) -> Compressor:
        return _half_of_mean(terms)


class HalfOfMean(Half):
    """A ring adds in half precision too, so each term is shrunk until no sum of them can overflow."""

    terms: int

    def encode(self, values: Array, stream: SharedStream) -> Code:
        return super().encode(values.clip(-LARGEST_HALF / 2, LARGEST_HALF / 2) / self.terms, stream)

    def decode(self, code: Code, count: int, stream: SharedStream) -> Array:
        return _at_least_single(code[0]) * self.terms


@cache
def _half_of_mean(terms: int) -> Compressor:
    return HalfOfMean(terms=terms)
