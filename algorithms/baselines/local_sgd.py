"""Stich: "Local SGD Converges Fast and Communicates Little", ICLR 2019."""

from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import PositiveInt

from algorithms.annotations import Mixing, Tensor
from algorithms.compression.coding import CodingView
from algorithms.compression.sums import with_unsent
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, all_reduce
from netsim.collectives import all_reduce_bytes


@dataclass(frozen=True)
class AveragedState(State):
    z: Tensor
    """The last average. It is kept only under compression."""


class LocalSgd(Descent):
    """Local SGD: the nodes step alone, and average their models by a ring all-reduce. It ignores the mixing weights.

    x <- x - eta g
    x <- mean of x over the nodes  when (t + 1) mod period = 0
    """

    name = "local-sgd"
    needs_doubly_stochastic = False
    compresses: ClassVar = {"all_reduce"}

    period: PositiveInt = 4
    """The steps from one average to the next."""

    async def step(self, comm: Communicator, task: DifferentiableTask, state: State, t: int) -> State:
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        x = self.descend(state, t)
        if (t + 1) % self.period:
            return replace(state, x=x)
        if not isinstance(comm, CodingView):
            return replace(state, x=await all_reduce(comm, x) / comm.size)
        # A code of the model itself would lose most of it, so the change is sent.
        z = state.z if isinstance(state, AveragedState) else task.initial_model()[0]
        z = z - await all_reduce(comm, z - x) / comm.size
        return AveragedState(**vars(state) | {"x": with_unsent(comm, z), "z": z})

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return all_reduce_bytes(mixing.size, model_bytes)
