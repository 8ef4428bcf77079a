"""Douillard et al.: "Streaming DiLoCo with overlapping communication", arXiv 2501.18512."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from algorithms.annotations import Mixing
from algorithms.base import MessageSizes
from algorithms.compression.powersgd import OTHER_KINDS, PowerSgd
from algorithms.compression.sums import with_unsent
from algorithms.descent import Descent, Rate
from algorithms.low_communication.diloco import DiLoCo
from algorithms.low_communication.outer import OuterState
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, InputError, Pending, start_all_reduce


@dataclass(frozen=True)
class StreamingState(OuterState):
    pending: dict[int, Pending]
    """The fragments whose mean is on its way."""


class StreamingDiLoCo(DiLoCo):
    """Streaming DiLoCo: the model's fragments take DiLoCo's outer step in turn, while training goes on. z is evaluated.

    x <- x - eta g
    at fragment p's turn, every period steps:  start the mean d of z_p - x_p
    delay steps later:  wait for d;  DiLoCo's step on z_p;  x_p <- alpha x_p + (1 - alpha) z_p
    """

    name = "streaming-diloco"

    outer_lr: Rate = 0.4
    """beta: the learning rate of the outer step."""
    fragments: PositiveInt = 2
    """P: the number of fragments. Fragment p holds the layers p, p + P, and so on. A model with fewer than P layers is
    cut into equal pieces."""
    delay: NonNegativeInt = 1
    """tau: the number of steps for which a fragment's all-reduce overlaps with training."""
    alpha: float = Field(0.5, ge=0, le=1)
    """The weight of a node's own fragment when it is merged with the new z."""

    @model_validator(mode="after")
    def _check_turns(self) -> Self:
        if self.delay >= self.period:
            raise ValueError(f"delay = {self.delay} must be below period = {self.period}; lower it")
        if self.fragments > self.period:
            raise ValueError(f"fragments = {self.fragments} must be at most period = {self.period}; lower it")
        return self

    def init(self, task: DifferentiableTask) -> StreamingState:
        state = Descent.init(self, task)
        if len(state.x) < self.fragments:
            raise InputError(f"algorithm.fragments: the model has only {len(state.x)} parameters; lower it")
        outer = tuple(self.outer_rule().init(state.x[self._places(task, p)]) for p in range(self.fragments))
        return StreamingState(**vars(state), z=state.x, outer=outer, pending={})

    async def step(self, comm: Communicator, task: DifferentiableTask, state: Any, t: int) -> StreamingState:
        state = await self.inner_step(comm, task, state, t)
        pending, outer, x, z = dict(state.pending), list(state.outer), state.x, state.z
        if (p := self._due(t + 1 + self.delay)) is not None:
            at = self._places(task, p)
            pending[p] = await start_all_reduce(comm, z[at] - x[at], tag=p)
        if (p := self._due(t + 1)) is not None and p in pending:
            at, x, z = self._places(task, p), x.clone(), z.clone()
            d = await pending.pop(p).wait(comm) / comm.size
            z[at], outer[p] = self.outer_step(z[at], outer[p], d)
            x[at] = self.alpha * x[at] + (1 - self.alpha) * with_unsent(comm, z[at], p)
        merged: StreamingState = replace(state, x=x, z=z, outer=tuple(outer), pending=pending)
        return merged

    def check_compression(self, kind: str) -> None:
        if kind == PowerSgd.name:
            raise InputError(
                f"compression.kind: powersgd starts its second all-reduce once the first is over, so it cannot run "
                f"beside the steps of {self.name}; use diloco, or {OTHER_KINDS}"
            )

    def planned_bytes(self, mixing: Mixing, sizes: MessageSizes) -> float:
        task = sizes.task()
        counts = (len(self._places(task, p)) for p in range(self.fragments))
        return self.bytes_per_round(mixing, sum(map(sizes.sent, counts)))

    def _due(self, step: int) -> int | None:
        """The fragment that is merged after so many steps. The last falls on the period's end, as in torchft."""
        turns = {(p + 1) * self.period // self.fragments % self.period: p for p in range(self.fragments)}
        return turns.get(step % self.period)

    def _places(self, task: DifferentiableTask, p: int) -> np.ndarray:
        """Of fragment p's parameters in x."""
        ends = [0, *(layer.stop for layer in task.layers.values())]
        if len(ends) <= self.fragments:
            ends = [ends[-1] * piece // self.fragments for piece in range(self.fragments + 1)]
        return np.concatenate([np.arange(*layer) for layer in list(pairwise(ends))[p :: self.fragments]])
