"""Overlap-SGP, after Assran, Loizou, Ballas and Rabbat (2019): push-sum whose shares travel during the next gradient.

gossiplab sim least_squares --set algorithm.name=./examples/overlap_sgp.py:OverlapSgp
"""

from dataclasses import dataclass, replace

import numpy as np

from gossiplab import Descent, State


@dataclass(frozen=True)
class PushState(State):
    weight: float
    senders: tuple[int, ...]
    """Those whose shares of the last step are on their way."""


class OverlapSgp(Descent):
    needs_doubly_stochastic = False
    default_compression = None

    def init(self, task):
        return PushState(**vars(super().init(task)), weight=1.0, senders=())

    async def step(self, comm, task, state, t):
        u, w = state.weight * state.x, state.weight
        for sender in state.senders:
            their_u, their_w = await comm.recv(sender, "share")
            u, w = u + their_u, w + float(their_w)

        sources, targets = comm.neighbours(t)
        u, w = u / (1 + len(targets)), w / (1 + len(targets))
        comm.send((u, np.array(w)), targets, "share")

        g, state = await self.gradient(comm, task, replace(state, x=u / w), t)
        u = u - self.learning_rate(t) * g
        return replace(state, x=u / w, weight=w, senders=tuple(each for each in sources if each != comm.rank))
