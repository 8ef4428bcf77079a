"""Yuan, Ying, Zhao and Sayed: "Exact Diffusion for Distributed Optimization and Learning, Part I", 2018."""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import field_validator

from algorithms.annotations import Mixing, Tensor
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, gossip


@dataclass(frozen=True)
class DiffusionState(State):
    correction: Tensor
    """x - psi. At the optimum it is eta g, so it has to fall when eta does."""


class ExactDiffusion(Descent):
    """Exact diffusion, which removes DSGD's bias without sending more.

    psi = x - eta g
    phi = psi + (eta / the last eta) (x - the last psi)
    x <- (I + W) / 2 phi
    """

    name = "exact-diffusion"

    optimizer: Literal["sgd"] = "sgd"
    """Only `sgd`: where each node scales its own gradient, as under Adam, the method is no longer exact."""

    def check(self, mixing: Mixing) -> None:
        mixing.require_static_and_symmetric(self.name, "gradient-tracking")

    def init(self, task: DifferentiableTask) -> DiffusionState:
        state = super().init(task)
        return DiffusionState(**vars(state), correction=state.x.new_zeros(len(state.x)))

    async def step(self, comm: Communicator, task: DifferentiableTask, state: DiffusionState, t: int) -> DiffusionState:
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        psi = self.descend(state, t)
        last_rate = self.learning_rate(t - 1)
        phi = psi.add(state.correction, alpha=self.learning_rate(t) / last_rate if last_rate else 0)
        x = (phi + await gossip(comm, phi, round=t)) / 2
        return replace(state, x=x, correction=x - psi)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _refuse_adam(cls, optimizer: object) -> object:
        if optimizer == "adam":
            raise ValueError("exact-diffusion is not exact under Adam; remove this key, or use gradient-tracking")
        return optimizer
