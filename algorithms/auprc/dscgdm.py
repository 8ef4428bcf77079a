"""Gao, Duan, Zhan and Wu: "Decentralized Stochastic Compositional Gradient Descent for AUPRC Maximization"."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import PositiveInt

from algorithms.annotations import Tensor
from algorithms.auprc.method import ApMethod, ApState
from algorithms.batching import Batcher
from algorithms.descent import Share
from algorithms.tasks import BinaryTask, constant
from netsim import Communicator, gossip


class DecayingRanks(ApMethod):
    gamma: Share = 0.9
    beta: Share | None = None
    """The rate at which the rank estimates forget old batches. By default 0.5 |B| / m on each node, which keeps the
    step size independent of the amount of data on the node."""

    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        kept, added = self._rates(anchors.shape[0], task.positives)
        ranks = task.add_rows(task.constant(g, kept) * state.ranks, anchors, g, added)
        return ranks, ranks.index_select(0, anchors)

    def estimate_together(
        self, batcher: Batcher, tasks: Sequence[BinaryTask], states: Sequence[ApState], anchors: Tensor, g: Tensor
    ) -> tuple[Sequence[Tensor], Tensor]:
        """The nodes' ranks differ in number, and so are laid end to end."""
        b, counts = anchors.shape[1], [task.positives for task in tasks]
        kept, added = batcher.cat([constant(g, *self._rates(b, m)) for m in counts]).view(-1, 2, 1).unbind(1)
        lengths = batcher.cat([constant(anchors, m) for m in counts])
        places = (anchors + (lengths.cumsum(0) - lengths).unsqueeze(1)).flatten()
        ranks = batcher.cat([state.ranks for state in states])
        ranks *= kept.repeat_interleave(lengths, 0, output_size=sum(counts))
        ranks.index_add_(0, places, (added.unsqueeze(1) * g).flatten(0, 1))
        return ranks.split_with_sizes(counts), ranks.index_select(0, places).view_as(g)

    def _rates(self, b: int, m: int) -> tuple[float, float]:
        """1 - beta, and beta m / |B|"""
        beta = self.beta or 0.5 * (b / m)
        return 1 - beta, beta / (b / m)


class SeDscgdm(DecayingRanks):
    """Sample-efficient decentralized stochastic compositional gradient descent with momentum.

    U <- (1 - beta) U;  U_i += beta (m / |B|) g_i for i in B
    v = mean over i in B of grad(g_i)^T grad f(U_i)
    momentum <- (1 - gamma) momentum + gamma v
    x <- W (x - eta momentum)
    """

    name = "se-dscgdm"
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        v, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, v)
        return replace(state, x=await gossip(comm, self.descend(state, t), round=t))


class CeDscgdm(DecayingRanks):
    """The communication-efficient form of SE-DSCGDM, which gossips only every `period` steps.

    x <- x - eta momentum
    x <- W x  when (t + 1) mod period = 0
    """

    name = "ce-dscgdm"
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}

    period: PositiveInt = 4
    """The steps from one gossip round to the next."""

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        v, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, v)
        x = self.descend(state, t)
        if (t + 1) % self.period == 0:
            x = await gossip(comm, x, round=t // self.period)
        return replace(state, x=x)
