"""What the gradient methods share: batches, the learning rate, momentum, Adam's scaling and weight decay.

A method subclasses `Descent` and writes `step`, as algorithms/dsgd.py does. One that remembers more adds fields:

    @dataclass(frozen=True)
    class Tracking(State):
        tracker: Tensor

    def init(self, task):
        state = super().init(task)
        return Tracking(**vars(state), tracker=0 * state.x)
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from algorithms.annotations import Tensor
from algorithms.base import Algorithm
from algorithms.tasks import Buffers, DifferentiableTask
from netsim import Communicator

Share = Annotated[float, Field(gt=0, le=1)]
# Far beyond any use, and small enough to be a float32.
Rate = Annotated[PositiveFloat, Field(le=1e38)]

ADAM_DEFAULTS = {"lr": 1e-3, "gamma": 0.1}
ADAM_DECAY, ADAM_EPSILON = 0.999, 1e-8
NEGLIGIBLE_SQUARE = {4: 1e-36, 8: 1e-72}
"""By a number's bytes: a floor whose root is lost in rounding beside epsilon. Roots of 0 and of denormals are slow."""


@dataclass(frozen=True, kw_only=True)
class State:
    x: Tensor
    buffers: Buffers
    momentum: Tensor
    second_moment: Tensor
    """Adam's mean of squared gradients. Empty under SGD."""
    updates: int
    """How many gradients the moments hold."""


S = TypeVar("S", bound=State)


def _count_or_all(rows: object) -> object:
    if rows != "all" and (type(rows) is not int or rows < 1):
        raise ValueError(f'expected a whole number of rows, 1 or more, or "all" for exact gradients; got {rows!r}')
    return rows


class Descent(Algorithm):
    tasks: ClassVar[tuple[str, ...]] = ("binary", "multiclass", "least-squares", "logistic")
    """A method that keeps all of these also works with any other task that gives gradients."""
    divergence_mend = "try a smaller algorithm.lr"
    costless_keys: ClassVar = {"lr", "lr_schedule", "lr_drops", "lr_horizon"}

    positives_per_batch: NonNegativeInt = 0
    """|B|: the positives that are added to each batch of a binary task."""
    batch_size: Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] = 64
    """The rows in each batch, drawn uniformly from the node's own; `"all"` for exact gradients."""
    lr: Rate = 0.1
    """The learning rate, eta. With Adam the default is 0.001."""
    lr_schedule: Literal["drops", "cosine"] = "drops"
    """How the learning rate falls: at `lr_drops`, or along half a cosine to zero at `lr_horizon`."""
    lr_drops: list[NonNegativeInt] | None = None
    """Steps at which the learning rate falls tenfold. By default one, at 75% of `steps`; `[]` for none."""
    lr_horizon: PositiveInt | None = None
    """The step at which the cosine reaches zero. `steps` if left out."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """`adam` divides the momentum by the root of a running mean of squared gradients."""
    gamma: Share = 1.0
    """The weight of the new gradient in the momentum; 1 is no momentum. With Adam the default is 0.1."""
    weight_decay: NonNegativeFloat = 0.0
    """Each step also takes lr times this share off the parameters."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_adams_rates(cls, table: dict[str, Any]) -> dict[str, Any]:
        return ADAM_DEFAULTS | table if table.get("optimizer") == "adam" else table

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        unused = "lr_drops" if self.lr_schedule == "cosine" else "lr_horizon"
        if getattr(self, unused) is not None:
            raise ValueError(f'{unused} has no effect with lr_schedule = "{self.lr_schedule}"; remove one of them')
        return self

    def for_steps(self, steps: int) -> Self:
        if self.lr_schedule == "cosine":
            return self.model_copy(update={"lr_horizon": self.lr_horizon or steps})
        drops = [math.ceil(0.75 * steps)] if self.lr_drops is None else self.lr_drops
        return self.model_copy(update={"lr_drops": drops})

    def acting_before(self, step: int) -> Self:
        return self.model_copy(update={"lr_drops": self.lr_drops and [drop for drop in self.lr_drops if drop < step]})

    def init(self, task: Any) -> State:
        x, buffers = task.initial_model()
        second_moment = x.new_zeros(len(x) if self.optimizer == "adam" else 0)
        return State(x=x, buffers=buffers, momentum=x.new_zeros(len(x)), second_moment=second_moment, updates=0)

    async def gradient(self, comm: Communicator, task: DifferentiableTask, state: S, t: int) -> tuple[Tensor, S]:
        """The gradient at state.x on step t's batch, and the state with its buffers brought up to date."""
        # BatchNorm cannot take a batch of one row, so a node with less than two only relays.
        if task.rows < 2:
            return state.x.new_zeros(len(state.x)), state
        sizes = {"rows": task.rows if self.batch_size == "all" else self.batch_size}
        if self.positives_per_batch:
            sizes["positives"] = self.positives_per_batch
        found = await task.compute_gradient(comm, state.x, state.buffers, t, **sizes)
        return found.value, replace(state, buffers=found.buffers)

    def learning_rate(self, t: int) -> float:
        if self.lr_horizon is not None:
            return self.lr * (1 + math.cos(math.pi * min(t / self.lr_horizon, 1))) / 2
        return self.lr * 0.1 ** sum(t >= drop for drop in self.lr_drops or ())

    def accumulate(self, state: S, v: Tensor) -> S:
        """momentum <- (1 - gamma) momentum + gamma v"""
        momentum = v if self.gamma == 1 else state.momentum.lerp(v, self.gamma)
        second_moment = state.second_moment
        if self.optimizer == "adam":
            second_moment = second_moment.lerp(v * v, 1 - ADAM_DECAY)
        return replace(state, momentum=momentum, second_moment=second_moment, updates=state.updates + 1)

    def descend(self, state: State, t: int) -> Tensor:
        """x - eta momentum"""
        direction = state.momentum
        if self.optimizer == "adam":
            squares = state.second_moment / (1 - ADAM_DECAY**state.updates)
            spread = squares.clamp_(min=NEGLIGIBLE_SQUARE[squares.itemsize]).sqrt_().add_(ADAM_EPSILON)
            direction = direction / spread.mul_(1 - (1 - self.gamma) ** state.updates)
        if self.weight_decay:
            direction = direction + self.weight_decay * state.x
        return state.x.add(direction, alpha=-self.learning_rate(t))
