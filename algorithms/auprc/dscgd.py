"""Decentralized stochastic compositional gradient descent, which keeps one rank estimate for a whole node."""

from dataclasses import dataclass, replace
from typing import ClassVar

from algorithms.annotations import Mixing, Tensor
from algorithms.auprc.method import ApMethod, ApState
from algorithms.descent import Share
from algorithms.tasks import BinaryTask
from netsim import Communicator, gossip


@dataclass(frozen=True)
class TrackedApState(ApState):
    tracker: Tensor
    last_gradient: Tensor


class PooledRank(ApMethod):
    step_share: Share = 0.5
    """The fraction of the way that x moves towards the result of gossip and the gradient step."""
    beta: Share = 0.5
    """The weight of the batch's mean rank in the node's estimate."""

    def remembered_ranks(self, task: BinaryTask) -> int:
        return 1

    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        u = state.ranks.lerp(g.mean(0, keepdim=True), self.beta if state.updates else 1.0)
        return u, u

    def move(self, state: ApState, mixed: Tensor, t: int) -> Tensor:
        """x + step_share (W x - eta direction - x)"""
        return state.x.lerp(mixed + (self.descend(state, t) - state.x), self.step_share)


class GpDscgd(PooledRank):
    """GP-DSCGD, the form with plain gossip.

    u <- (1 - beta) u + beta (mean of g_i over B), starting at the first such mean
    z = grad(mean of g_i)^T grad f(u)
    x <- x + step_share (W x - eta z - x)
    """

    name = "gp-dscgd"
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        z, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, z)
        return replace(state, x=self.move(state, await gossip(comm, state.x, round=t), t))


class GtDscgd(PooledRank):
    """GT-DSCGD: GP-DSCGD with gradient tracking. It sends x and s in one message.

    s <- W s + z - (the last step's z)
    x <- x + step_share (W x - eta s - x)
    """

    name = "gt-dscgd"
    # An erased message would change the sum of the trackers for good.
    tolerates: ClassVar = {"link_failure", "node_failure"}

    def init(self, task: BinaryTask) -> TrackedApState:
        state = super().init(task)
        zero = state.x.new_zeros(len(state.x))
        return TrackedApState(**vars(state), tracker=zero, last_gradient=zero)

    async def step(self, comm: Communicator, task: BinaryTask, state: TrackedApState, t: int) -> TrackedApState:
        z, state = await self.gradient(comm, task, state, t)
        mixed, mixed_tracker = await gossip(comm, (state.x, state.tracker), round=t)
        tracker = mixed_tracker + z - state.last_gradient
        state = self.accumulate(state, tracker)
        return replace(state, x=self.move(state, mixed, t), tracker=tracker, last_gradient=z)

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return 2 * mixing.messages_per_round * model_bytes
