"""SCAFFOLD, after Karimireddy et al. (2020): FedAvg whose clients correct their drift. Node 0 is also the server.

gossiplab sim least_squares --set algorithm.name=./examples/scaffold.py:Scaffold
"""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field
from torch import Tensor

from gossiplab import Descent, State, broadcast, gather


@dataclass(frozen=True)
class ScaffoldState(State):
    z: Tensor  # the server's model, as this node last heard of it
    c: Tensor  # the server's control variate, likewise
    own_c: Tensor


class Scaffold(Descent):
    needs_doubly_stochastic = False
    default_compression = None
    period: int = Field(5, ge=1)
    participation: float = Field(0.5, gt=0, le=1)

    def init(self, task):
        state = super().init(task)
        return ScaffoldState(**vars(state), z=state.x, c=0 * state.x, own_c=0 * state.x)

    async def step(self, comm, task, state, t):
        round, place = divmod(t, self.period)
        count = max(1, int(self.participation * comm.size))
        clients = np.random.default_rng([task.seed, round]).permutation(comm.size)[:count].tolist()
        if comm.rank not in (group := {0, *clients}):
            return state
        if place == 0:
            z, c = await broadcast(comm, (state.z, state.c), group=group)
            state = replace(state, x=z, z=z, c=c)
        if is_client := comm.rank in clients:
            g, state = await self.gradient(comm, task, state, t)
            state = replace(state, x=state.x - self.learning_rate(t) * (g - state.own_c + state.c))
        if place < self.period - 1:
            return state
        rates = sum(self.learning_rate(t - back) for back in range(self.period))
        change = is_client * ((state.z - state.x) / rates - state.c)
        if changes := await gather(comm, (state.x - state.z, change), group=group):
            moves, changes = map(sum, zip(*changes, strict=True))
            state = replace(state, z=state.z + moves / count, c=state.c + changes / comm.size)
        return replace(state, own_c=state.own_c + change)

    def evaluated_state(self, task, state):
        return replace(state, x=state.z) if task.rank == 0 else None
