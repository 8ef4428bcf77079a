from dataclasses import replace
from typing import ClassVar

from algorithms.annotations import Mixing
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, all_reduce
from netsim.collectives import all_reduce_bytes


class AllReduceSgd(Descent):
    """Minibatch SGD, with the nodes' gradients averaged by a ring all-reduce. It ignores the mixing weights.

    x <- x - eta (mean of g over the nodes)
    """

    name = "allreduce-sgd"
    needs_doubly_stochastic = False
    compresses: ClassVar = {"all_reduce"}
    averages_gradients = True

    async def step(self, comm: Communicator, task: DifferentiableTask, state: State, t: int) -> State:
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, await all_reduce(comm, g) / comm.size)
        return replace(state, x=self.descend(state, t))

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return all_reduce_bytes(mixing.size, model_bytes)
