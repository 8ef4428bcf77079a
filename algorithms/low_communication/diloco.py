"""Douillard et al.: "DiLoCo: Distributed Low-Communication Training of Language Models", arXiv 2311.08105."""

from dataclasses import replace
from typing import ClassVar

from algorithms.annotations import Mixing
from algorithms.compression.sums import with_unsent
from algorithms.low_communication.outer import OuterDescent, OuterState
from algorithms.optimizers import Nesterov
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, all_reduce
from netsim.collectives import all_reduce_bytes


class DiLoCo(OuterDescent):
    """DiLoCo: the nodes' mean change is the gradient of an outer step with Nesterov's momentum. z is evaluated.

    x <- x - eta g
    every period steps:  d = mean(z - x);  v <- mu v + d;  z <- z - beta (d + mu v);  x <- z
    """

    name = "diloco"
    compresses: ClassVar = {"all_reduce"}

    def outer_rule(self) -> Nesterov:
        return Nesterov(1 - self.outer_momentum)

    async def step(self, comm: Communicator, task: DifferentiableTask, state: OuterState, t: int) -> OuterState:
        state = await self.inner_step(comm, task, state, t)
        if (t + 1) % self.period:
            return state
        d = await all_reduce(comm, state.z - state.x) / comm.size
        z, v = self.outer_step(state.z, state.outer[0], d)
        return replace(state, x=with_unsent(comm, z), z=z, outer=(v,))

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return all_reduce_bytes(mixing.size, model_bytes)
