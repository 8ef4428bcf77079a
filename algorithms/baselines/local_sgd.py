"""Stich: "Local SGD Converges Fast and Communicates Little", ICLR 2019."""

from dataclasses import replace

from pydantic import PositiveInt

from algorithms.annotations import Mixing
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, all_reduce
from netsim.collectives import all_reduce_bytes


class LocalSgd(Descent):
    """Local SGD: the nodes step alone, and average their models by a ring all-reduce. It ignores the mixing weights.

    x <- x - eta g
    x <- mean of x over the nodes  when (t + 1) mod period = 0
    """

    name = "local-sgd"
    needs_doubly_stochastic = False
    default_compression = None

    period: PositiveInt = 4
    """The steps from one average to the next."""

    async def step(self, comm: Communicator, task: DifferentiableTask, state: State, t: int) -> State:
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        x = self.descend(state, t)
        if (t + 1) % self.period == 0:
            x = await all_reduce(comm, x) / comm.size
        return replace(state, x=x)

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return all_reduce_bytes(mixing.size, model_bytes)
