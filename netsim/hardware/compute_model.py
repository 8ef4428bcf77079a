"""How fast a simulated node computes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat, model_validator

from netsim.errors import InputError
from netsim.hardware.network_model import Spread, spread_factors
from netsim.options import Options
from netsim.seeding import random_stream
from netsim.units import BytesPerSecond, FlopsPerSecond, Seconds


class ComputeModel(Options):
    """How long a node computes in simulation. The wall clock never enters."""

    resets: ClassVar = {"step_time": ("speed",), "speed": ("step_time",)}

    step_time: Seconds | None = None
    """A fixed time for each computation, such as one gradient."""
    speed: FlopsPerSecond | None = None
    """A node's speed in floating-point operations per second. It is 10 GFLOP/s if neither this nor `step_time` is
    set."""
    send_overhead: Seconds | None = None
    """The time that a node spends on each message that it sends, so its messages leave one after another."""
    receive_speed: BytesPerSecond | None = None
    """The rate at which a node processes the bytes of a received message, for example to add them to a sum."""
    spread: Spread = 0.0
    """Each node's compute times are multiplied by its own random factor between 1 - spread and 1 + spread."""
    slowdown: dict[str, PositiveFloat] | None = None
    """The factor on the compute times of individual nodes, by rank: {3 = 10} makes node 3 ten times slower."""
    jitter: Spread = 0.0
    """Each single computation's time is multiplied by its own random factor between 1 - jitter and 1 + jitter."""
    straggling: Spread = 0.0
    """The probability that a computation, on any node, is a straggler."""
    straggler_slowdown: Annotated[float, Field(ge=1)] = 10.0
    """The factor by which a straggling computation is slower."""

    @model_validator(mode="before")
    @classmethod
    def _one_model(cls, table: dict[str, Any]) -> dict[str, Any]:
        given = [key for key in ("step_time", "speed") if table.get(key) is not None]
        if len(given) > 1:
            raise ValueError("set step_time or speed, not both")
        return table if given else table | {"speed": "10 GFLOP/s"}

    def processors(self, nodes: int, seed: int, overlap: float = 0.0) -> list[Processor]:
        factors = spread_factors(self.spread, nodes, seed, "compute")
        for rank, factor in (self.slowdown or {}).items():
            if not rank.isdecimal() or int(rank) >= nodes:
                raise InputError(f"compute.slowdown: {rank} is not one of the nodes 0 to {nodes - 1}")
            factors[int(rank)] = factor
        return [
            Processor(
                self.step_time and self.step_time * factor,
                self.speed and self.speed / factor,
                self._delays(seed, rank) if self.jitter or self.straggling else None,
                (self.send_overhead or 0.0) * factor,
                factor / self.receive_speed if self.receive_speed else 0.0,
                factor,
                overlap,
            )
            for rank, factor in enumerate(factors)
        ]

    def _delays(self, seed: int, rank: int) -> Iterator[float]:
        stream = random_stream(seed, "jitter", rank)
        while True:
            for jolt, luck in stream.random((64, 2)).tolist():
                yield (1 + self.jitter * (2 * jolt - 1)) * (self.straggler_slowdown if luck < self.straggling else 1)


class Processor(NamedTuple):
    """One node's compute model, for one simulation."""

    step_time: float | None
    speed: float | None
    delays: Iterator[float] | None = None
    """A factor for each computation in turn."""
    seconds_a_message: float = 0.0
    seconds_a_byte: float = 0.0
    slowdown: float = 1.0
    """Its own factor, which the times above hold already."""
    overlap: float = 0.0
    """The share of a step that goes on while the node's program has moved on to its exchange."""

    def duration(self, work: float, steps: float = 1, seconds: float | None = None) -> float:
        if seconds is not None:
            return seconds * self.slowdown
        seconds = steps * (self.step_time or 0.0) if self.speed is None else work / self.speed
        return seconds if self.delays is None else seconds * next(self.delays)
