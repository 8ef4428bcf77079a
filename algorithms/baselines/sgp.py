"""Assran, Loizou, Ballas and Rabbat: "Stochastic Gradient Push for Distributed Deep Learning", ICML 2019."""

from dataclasses import dataclass, replace

from algorithms.annotations import Tensor
from algorithms.baselines.push_sum import Ledger, Pushing, push
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator

DRAINED = 0.1


@dataclass(frozen=True)
class PushState(State):
    weight: float
    ledger: Ledger


class Sgp(Pushing, Descent):
    """Stochastic gradient push. It uses the graph's edges and ignores its weights, so it works on directed graphs.

    u <- P (u - eta g), with g taken at x, where P gives a node and each of its targets an equal share
    w <- P w
    x = u / w
    """

    name = "sgp"

    def init(self, task: DifferentiableTask) -> PushState:
        return PushState(**vars(super().init(task)), weight=1.0, ledger=Ledger({}, {}))

    async def step(self, comm: Communicator, task: DifferentiableTask, state: PushState, t: int) -> PushState:
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        u, w, ledger = await push(comm, self.descend_u(state, t), state.weight, state.ledger, t)
        return replace(state, x=u / w, weight=w, ledger=ledger)

    def descend_u(self, state: PushState, t: int) -> Tensor:
        """u is w x, and takes the step that x would have taken. So x moves 1 / w times as far."""
        return self.descend(state, t).add(state.x, alpha=state.weight - 1)


class DrainableSgp(Sgp):
    """For faults under which a node may send and hear nothing until its w is nearly gone. Its x then steps by eta."""

    def descend_u(self, state: PushState, t: int) -> Tensor:
        return state.weight * self.descend(state, t) if state.weight < DRAINED else super().descend_u(state, t)
