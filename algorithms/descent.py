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
from functools import partial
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
from algorithms.optimizers import Adam, Sgd
from algorithms.tasks import Buffers, DifferentiableTask
from netsim import Communicator

Share = Annotated[float, Field(gt=0, le=1)]
# Far beyond any use, and small enough to be a float32.
Rate = Annotated[PositiveFloat, Field(le=1e38)]

ADAM_DEFAULTS = {"lr": 1e-3, "gamma": 0.1}
# Torch adds it to the norm by which it divides.
CLIP_EPSILON = 1e-6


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
    averages_gradients: ClassVar[bool] = False
    """Whether it hands `accumulate` the nodes' mean gradient. That is then clipped, and not each node's own."""
    reserved_options: ClassVar[set[str]] = set()
    """Options that a user's method declares and heeds itself, as it may have before ours of that name existed."""
    divergence_mend = "try a smaller algorithm.lr"
    costless_keys: ClassVar = {"lr", "lr_schedule", "lr_drops", "lr_horizon", "lr_warmup", "adam_beta2", "adam_epsilon"}

    positives_per_batch: NonNegativeInt = 0
    """|B|: the number of positive rows added to each batch of a binary task."""
    batch_size: Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] = 64
    """The number of rows in a batch, drawn uniformly from the node's own rows. `"all"` gives exact gradients."""
    lr: Rate = 0.1
    """The learning rate, eta. With Adam the default is 0.001."""
    lr_schedule: Literal["drops", "cosine"] = "drops"
    """How the learning rate falls: at `lr_drops`, or along half a cosine to zero at `lr_horizon`."""
    lr_drops: list[NonNegativeInt] | None = None
    """Steps at which the learning rate falls tenfold. By default one, at 75% of `steps`; `[]` for none."""
    lr_horizon: PositiveInt | None = None
    """The step at which the cosine reaches zero. `steps` by default."""
    lr_warmup: NonNegativeInt = 0
    """The length of a linear warm-up: step t, counted from 1, uses t / `lr_warmup` of the scheduled rate. It differs
    from the AUPRC methods' `warmup_steps`, which changes the loss."""
    clip_norm: Rate | None = None
    """A gradient with a larger norm is scaled down to this one, as by torch's `clip_grad_norm_`. Each node clips its
    own; a method that averages gradients clips their mean."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """`adam` divides the momentum by the root of a running mean of squared gradients."""
    gamma: Share = 1.0
    """The weight of the new gradient in the momentum; 1 is no momentum. With Adam the default is 0.1."""
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    """Adam's beta2, the decay of its mean of squared gradients. Adam's beta1 is 1 - `gamma`."""
    adam_epsilon: float = Field(1e-8, ge=1e-30, le=1e30)
    """Adam's epsilon, which is added to the denominator."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay: each step also subtracts the learning rate times this fraction of the parameters."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_adams_rates(cls, table: dict[str, Any]) -> dict[str, Any]:
        return ADAM_DEFAULTS | table if table.get("optimizer") == "adam" else table

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        unused = "lr_drops" if self.lr_schedule == "cosine" else "lr_horizon"
        if getattr(self, unused) is not None:
            raise ValueError(f'{unused} has no effect with lr_schedule = "{self.lr_schedule}"; remove one of them')
        for key in "adam_beta2", "adam_epsilon":
            if self.optimizer != "adam" and self._option(key) != Descent.model_fields[key].default:
                raise ValueError(f'{key} has no effect without optimizer = "adam"; set that, or remove it')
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
        return State(x=x, buffers=buffers, **self._inner_rule().init(x)._asdict())

    async def gradient(self, comm: Communicator, task: DifferentiableTask, state: S, t: int) -> tuple[Tensor, S]:
        """The gradient at state.x on step t's batch, and the state with its buffers brought up to date."""
        if groups := task.groups(self.batch_size, self.positives_per_batch):
            return await groups.each(comm, partial(Descent.gradient, self, t=t), state)  # type: ignore[no-any-return]
        if task.rows < task.fewest_rows:
            return state.x.new_zeros(len(state.x)), state
        sizes = {"rows": task.rows if self.batch_size == "all" else self.batch_size}
        if self.positives_per_batch:
            sizes["positives"] = self.positives_per_batch
        found = await task.compute_gradient(comm, state.x, state.buffers, t, **sizes)
        value = found.value if self.averages_gradients else self._clipped(found.value)
        return value, replace(state, x=getattr(found, "x", state.x), buffers=found.buffers)

    def learning_rate(self, t: int) -> float:
        lr = self._ramped(self.lr, t)
        if self.lr_horizon is not None:
            return lr * (1 + math.cos(math.pi * min(t / self.lr_horizon, 1))) / 2
        return lr * 0.1 ** sum(t >= drop for drop in self.lr_drops or ())

    def accumulate(self, state: S, v: Tensor) -> S:
        """momentum <- (1 - gamma) momentum + gamma v"""
        momentum, squares, updates = self._inner_rule().update(
            state, self._clipped(v) if self.averages_gradients else v
        )
        return replace(state, momentum=momentum, second_moment=squares, updates=updates)

    def descend(self, state: State, t: int) -> Tensor:
        """x - eta momentum"""
        direction = self._inner_rule().direction(state)
        if self.weight_decay:
            direction = direction + self.weight_decay * state.x
        return state.x.add(direction, alpha=-self.learning_rate(t))

    def _inner_rule(self) -> Sgd:
        if self.optimizer == "adam":
            return Adam(self.gamma, self._option("adam_beta2"), self._option("adam_epsilon"))
        return Sgd(self.gamma)

    def _ramped(self, lr: float, t: int) -> float:
        ramp: int = self._option("lr_warmup")
        return lr * (t + 1) / ramp if t + 1 < ramp else lr

    def _clipped(self, v: Tensor) -> Tensor:
        if (limit := self._option("clip_norm")) is None:
            return v
        scaled: Tensor = v * (limit / (v.norm() + CLIP_EPSILON)).clamp_max_(1)
        return scaled

    def _option(self, key: str) -> Any:
        return Descent.model_fields[key].default if key in self.reserved_options else getattr(self, key)
