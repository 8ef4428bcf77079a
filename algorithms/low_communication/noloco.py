"""Kolehmainen et al.: "NoLoCo: No-all-reduce Low Communication Training Method for Large Models", 2025."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from algorithms.annotations import Mixing
from algorithms.low_communication.outer import Momentum, OuterDescent, OuterState
from algorithms.optimizers import HeavyBall
from algorithms.tasks import DifferentiableTask
from netsim import Communicator
from netsim.seeding import random_stream


class NoLoCo(OuterDescent):
    """NoLoCo: an outer step within random pairs, so no node waits for all. The mean of z is evaluated.

    x <- x - eta g
    every period steps, within a new pair:  v <- mu v + mean(z - x) + z - mean(z);  z <- z - beta v;  x <- z
    """

    name = "noloco"
    default_compression = None

    outer_momentum: Momentum = 0.5
    """mu: the momentum coefficient of the outer step."""

    def outer_rule(self) -> HeavyBall:
        return HeavyBall(1 - self.outer_momentum)

    async def step(self, comm: Communicator, task: DifferentiableTask, state: OuterState, t: int) -> OuterState:
        state = await self.inner_step(comm, task, state, t)
        if (t + 1) % self.period:
            return state
        d, z = state.z - state.x, state.z
        their_d, their_z = await comm.swap((d, z), draw_partners(comm.size, task.seed, t))
        d = (d + their_d) / 2 + (z - their_z) / 2
        z, v = self.outer_step(z, state.outer[0], d)
        return replace(state, x=z, z=z, outer=(v,))

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return 2 * (mixing.size - mixing.size % 2) * model_bytes


# Every node asks for the same.
@lru_cache(16)
def draw_partners(nodes: int, seed: int, t: int) -> tuple[int, ...]:
    """Neighbours in a random permutation. The odd one out is its own partner."""
    order = random_stream(seed, "pairs", step=t).permutation(nodes)
    return tuple(order[np.minimum(order.argsort() ^ 1, nodes - 1)].tolist())
