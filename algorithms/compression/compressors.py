"""Sparsifiers keep some of the values, and take the rest for zero. Quantisers keep every value, in fewer bits."""

import numpy as np
from pydantic import Field

from algorithms.annotations import Mixing
from algorithms.compression.base import Code, Compressor, SharedStream
from algorithms.descent import Share
from netsim import InputError
from netsim.faults import Faults

LARGEST_HALF = float(np.finfo(np.float16).max)


class Sparsifier(Compressor):
    fraction: Share = 0.1
    """The share of the values that is sent: rounded to a count, and at least one."""

    def kept(self, count: int) -> int:
        return max(1, round(self.fraction * count))


class TopK(Sparsifier):
    """The values of the largest magnitude, each with an index of 4 bytes. Of equals, the first are taken."""

    name = "top-k"

    def encode(self, values: np.ndarray, stream: SharedStream) -> Code:
        kept = self.kept(len(values))
        # NaN counts as the largest, so that a run that diverges still sends whole messages.
        magnitudes = np.fmin(np.abs(values), np.inf)
        # Which of several equals argpartition takes depends on the processor.
        least = np.partition(magnitudes, -kept)[-kept]
        places = np.concatenate([np.flatnonzero(magnitudes > least), np.flatnonzero(magnitudes == least)])[:kept]
        return values[places], places.astype(np.uint32)

    def decode(self, code: Code, count: int, stream: SharedStream) -> np.ndarray:
        return _scatter(code[0], code[1], count)

    def stable_step(self) -> float:
        return min(1.5 * self.fraction, 0.75)


class RandomK(Sparsifier):
    """Values at random places. All nodes draw the same places from the seed, so no index is sent."""

    name = "random-k"

    def encode(self, values: np.ndarray, stream: SharedStream) -> Code:
        return (values[self._places(len(values), stream)],)

    def decode(self, code: Code, count: int, stream: SharedStream) -> np.ndarray:
        return _scatter(code[0], self._places(count, stream), count)

    def stable_step(self) -> float:
        return self.fraction / 2

    def _places(self, count: int, stream: SharedStream) -> np.ndarray:
        return stream().choice(count, self.kept(count), replace=False, shuffle=False)


def _scatter(values: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    dense = np.zeros(count, values.dtype)
    dense[places] = values
    return dense


class Quantisation(Compressor):
    """Each value becomes the nearest of 2^bits even levels from -scale to scale. The bits are packed.

    The scale is the largest magnitude; with one bit, which is the sign, it is the mean magnitude.
    """

    name = "quantisation"

    bits: int = Field(4, ge=1, le=16)
    """The bits for each value."""

    def encode(self, values: np.ndarray, stream: SharedStream) -> Code:
        magnitudes = np.abs(values)
        # A lone number and no array, so that [full_size] does not multiply it.
        scale = magnitudes.mean() if self.bits == 1 else magnitudes.max()
        # Zeros give 0 / 0, and a run that diverges worse. The scale alone then decides what is decoded.
        with np.errstate(invalid="ignore"):
            levels = np.rint((np.clip(values / scale, -1, 1) + 1) * np.float32(self._top / 2)).astype(np.uint16)
        planes = np.stack([levels & (1 << bit) != 0 for bit in range(self.bits)])
        return np.packbits(planes), scale

    def decode(self, code: Code, count: int, stream: SharedStream) -> np.ndarray:
        packed, scale = code
        levels = np.zeros(count, np.int32)
        for bit, plane in enumerate(np.unpackbits(packed, count=self.bits * count).reshape(self.bits, count)):
            levels += plane * np.int32(1 << bit)
        decoded: np.ndarray = (2 * levels - self._top).astype(np.result_type(scale, np.float32)) / self._top * scale
        return decoded

    def stable_step(self) -> float:
        return 0.1 if self.bits == 1 else 1 - 2 / self._top

    def check(self, mixing: Mixing, faults: Faults) -> None:
        super().check(mixing, faults)
        if self.bits == 1 and self.consensus_step is None and not mixing.symmetric:
            raise InputError(
                "compression.bits = 1 has no default consensus step that is stable on a directed graph; "
                "use 2 bits or an undirected [topology], or try a compression.consensus_step below 0.1"
            )

    @property
    def _top(self) -> int:
        return (1 << self.bits) - 1


class Half(Compressor):
    """IEEE half precision. What lies beyond its range is sent in later rounds."""

    name = "half"

    def encode(self, values: np.ndarray, stream: SharedStream) -> Code:
        return (np.clip(values, -LARGEST_HALF, LARGEST_HALF).astype(np.float16),)

    def decode(self, code: Code, count: int, stream: SharedStream) -> np.ndarray:
        return code[0]

    def stable_step(self) -> float:
        return 1.0
