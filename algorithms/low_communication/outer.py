"""What the methods with an outer step share: each node trains x alone, and z is the model that they agree on."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field, PositiveInt

from algorithms.annotations import Tensor
from algorithms.descent import Descent, Rate, State
from algorithms.optimizers import Moments, Sgd
from algorithms.tasks import DifferentiableTask
from netsim import Communicator

Momentum = Annotated[float, Field(ge=0, lt=1)]
S = TypeVar("S", bound=State)


@dataclass(frozen=True)
class OuterState(State):
    z: Tensor
    outer: tuple[Moments, ...]
    """The outer optimiser's, for each part of z that it steps by itself."""


class OuterDescent(Descent):
    needs_doubly_stochastic = False
    divergence_mend = "try a smaller algorithm.lr or algorithm.outer_lr"
    costless_keys: ClassVar = {"outer_lr", "outer_momentum"}

    period: PositiveInt = 20
    """H: the number of inner steps between outer steps."""
    outer_lr: Rate = 0.7
    """beta: the learning rate of the outer step."""
    outer_momentum: Momentum = 0.9
    """mu: the momentum coefficient of the outer step."""

    @abstractmethod
    def outer_rule(self) -> Sgd: ...

    def init(self, task: DifferentiableTask) -> OuterState:
        state = super().init(task)
        return OuterState(**vars(state), z=state.x, outer=(self.outer_rule().init(state.x),))

    async def inner_step(self, comm: Communicator, task: DifferentiableTask, state: S, t: int) -> S:
        """x <- x - eta g, by whichever inner optimiser the options choose."""
        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        return replace(state, x=self.descend(state, t))

    def outer_step(self, z: Tensor, moments: Moments, d: Tensor) -> tuple[Tensor, Moments]:
        return self.outer_rule().step(z, moments, d, self.outer_lr)

    def evaluated_state(self, task: Any, state: OuterState) -> OuterState | None:
        return replace(state, x=state.z)
