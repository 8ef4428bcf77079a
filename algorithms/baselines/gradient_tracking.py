"""Di Lorenzo and Scutari: "NEXT: In-Network Nonconvex Optimization", 2016; Nedic, Olshevsky and Shi: "Achieving
Geometric Convergence for Distributed Optimization over Time-Varying Graphs", 2017."""

from dataclasses import dataclass, replace
from typing import ClassVar

from algorithms.annotations import Mixing, Tensor
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, gossip


@dataclass(frozen=True)
class TrackingState(State):
    correction: Tensor
    """W s - g of the last step. The nodes' corrections sum to zero, so the mean of s is that of g."""


class GradientTracking(Descent):
    """Gradient tracking: each node descends along s, its estimate of the mean gradient. It sends x and s together.

    s <- W s + g - (the last step's g)
    x <- W (x - eta s)
    """

    name = "gradient-tracking"
    # An erased message would change the sum of the corrections for good.
    tolerates: ClassVar = {"link_failure", "node_failure"}

    def init(self, task: DifferentiableTask) -> TrackingState:
        state = super().init(task)
        return TrackingState(**vars(state), correction=state.x.new_zeros(len(state.x)))

    async def step(self, comm: Communicator, task: DifferentiableTask, state: TrackingState, t: int) -> TrackingState:
        g, state = await self.gradient(comm, task, state, t)
        s = g + state.correction
        state = self.accumulate(state, s)
        x, mixed_s = await gossip(comm, (self.descend(state, t), s), round=t)
        return replace(state, x=x, correction=mixed_s - g)

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return 2 * mixing.messages_per_round * model_bytes
