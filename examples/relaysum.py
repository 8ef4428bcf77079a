"""RelaySum, after Vogels et al. (2021): on a tree, each model reaches every node once and undiluted, but late.

gossiplab sim least_squares --set algorithm.name=./examples/relaysum.py:RelaySum --set topology.kind=path
"""

from dataclasses import dataclass, replace

import numpy as np

from gossiplab import Descent, InputError, State


@dataclass(frozen=True)
class RelayState(State):
    heard: dict
    """From each neighbour in the last step: a sum of models, and how many they are."""


class RelaySum(Descent):
    needs_doubly_stochastic = False
    default_compression = None

    def check(self, mixing):
        if mixing.period != 1 or not mixing.symmetric or mixing.messages_per_round != 2 * (mixing.size - 1):
            raise InputError('RelaySum needs a tree; use a topology.kind such as "path" or "star"')

    def init(self, task):
        return RelayState(**vars(super().init(task)), heard={})

    async def step(self, comm, task, state, t):
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        y, neighbours = self.descend(state, t), comm.neighbours().targets
        for target in neighbours:
            others = [message for source, message in state.heard.items() if source != target]
            comm.send((y + sum(s for s, _ in others), np.array(1 + sum(c for _, c in others))), target)
        heard = {source: await comm.recv(source) for source in neighbours}
        # The first model stands in for those that have not come this far yet.
        missing = comm.size - 1 - int(sum(c for _, c in heard.values()))
        x = (y + sum(s for s, _ in heard.values()) + missing * task.initial_model()[0]) / comm.size
        return replace(state, x=x, heard=heard)
