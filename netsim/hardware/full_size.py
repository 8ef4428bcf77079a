"""Charging time and bytes as for a large model, while a small one trains."""

import math
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from netsim.options import Options
from netsim.payloads import Array, Payload, is_tensor, parts_of


def _whole(number: object) -> object:
    """TOML reads 1e10 as a float."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


class FullSize(Options):
    """In simulation, train the small model, and charge time and bytes as for a large one."""

    parameters: Annotated[int | None, BeforeValidator(_whole)] = Field(None, ge=1, le=10**14)
    """The number of parameters of the large model. Messages and floating-point operations are scaled by its ratio to
    the trained model's number. `compute.step_time` is not scaled, so give the large model's."""
    bits: int | None = Field(None, ge=1, le=64)
    """The bits per number that the large model sends, before compression. By default, the same as for the trained
    model."""
    overlap: float = Field(0.0, ge=0, le=1)
    """The fraction of a step that can overlap with communication, as a backward pass can."""

    @model_validator(mode="after")
    def _need_parameters(self) -> Self:
        if self.parameters is None and (self.bits or self.overlap):
            raise ValueError("say how large the model is, as in parameters = 1_000_000_000")
        return self

    def magnifier(self, small_parameters: int) -> "Magnifier":
        return TRUE_SIZE if self.parameters is None else Magnifier(self.parameters / small_parameters, self.bits)


class Magnifier(NamedTuple):
    """What a payload of the small model stands for. Only counts grow, so it needs no memory."""

    factor: float
    bits: int | None

    def measure(self, payload: Payload) -> tuple[tuple[int, float], ...]:
        """For each of its arrays, the count of numbers and the bytes of each."""
        return tuple(map(self._measure_array, parts_of(payload)))

    def _measure_array(self, array: Array) -> tuple[int, float]:
        """A lone number, such as a weight, stays as it is."""
        if not array.ndim:
            return 1, array.itemsize
        is_float = array.is_floating_point() if is_tensor(array) else array.dtype.kind == "f"
        # Indices, packed bits and half precision come from a compressor, which decides their size.
        itemsize = self.bits / 8 if self.bits and is_float and array.itemsize >= 4 else array.itemsize
        return round(math.prod(array.shape) * self.factor), itemsize

    def size_of(self, payload: Payload) -> int:
        return sum(math.ceil(count * itemsize) for count, itemsize in self.measure(payload))


TRUE_SIZE = Magnifier(1, None)
