"""How gradients become a step. A node's own optimiser and the outer one of DiLoCo or FedAvg are made of these.

Each is a few numbers with no state of its own: `init` gives its moments, and `update` the next ones.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from algorithms.annotations import Tensor

NEGLIGIBLE_SQUARE = {4: 1e-36, 8: 1e-72}
"""By a number's bytes: a floor whose root is lost in rounding beside epsilon. Roots of 0 and of denormals are slow."""


class Moments(NamedTuple):
    momentum: Tensor
    second_moment: Tensor
    """Adam's mean of squared gradients. Empty in the others."""
    updates: int
    """How many gradients they hold."""


class HasMoments(Protocol):
    @property
    def momentum(self) -> Tensor: ...
    @property
    def second_moment(self) -> Tensor: ...
    @property
    def updates(self) -> int: ...


@dataclass
class Sgd:
    """m <- (1 - gamma) m + gamma g, and the step goes along m."""

    gamma: float = 1.0

    def init(self, x: Tensor) -> Moments:
        return Moments(x.new_zeros(len(x)), x.new_zeros(0), 0)

    def update(self, moments: HasMoments, g: Tensor) -> Moments:
        momentum = g if self.gamma == 1 else moments.momentum.lerp(g, self.gamma)
        return Moments(momentum, self._second_moment(moments, g), moments.updates + 1)

    def direction(self, moments: HasMoments) -> Tensor:
        return moments.momentum

    def step(self, x: Tensor, moments: HasMoments, g: Tensor, lr: float) -> tuple[Tensor, Moments]:
        updated = self.update(moments, g)
        return x.add(self.direction(updated), alpha=-lr), updated

    def _second_moment(self, moments: HasMoments, g: Tensor) -> Tensor:
        return moments.second_moment


class HeavyBall(Sgd):
    """v <- mu v + g with mu = 1 - gamma, as torch's SGD has it. That v is m / gamma."""

    def direction(self, moments: HasMoments) -> Tensor:
        return moments.momentum / self.gamma


class Nesterov(HeavyBall):
    """The step goes along g + mu v, which is what v would be after the same gradient again."""

    def step(self, x: Tensor, moments: HasMoments, g: Tensor, lr: float) -> tuple[Tensor, Moments]:
        updated = self.update(moments, g)
        return super().step(x, updated, g, lr)[0], updated


@dataclass
class Adam(Sgd):
    """The momentum is divided by the root of a running mean of squared gradients."""

    beta2: float = 0.999
    epsilon: float = 1e-8
    corrects_bias: bool = True

    def init(self, x: Tensor) -> Moments:
        return super().init(x)._replace(second_moment=x.new_zeros(len(x)))

    def direction(self, moments: HasMoments) -> Tensor:
        first, second = (
            1 - beta**moments.updates if self.corrects_bias else 1 for beta in (1 - self.gamma, self.beta2)
        )
        squares = moments.second_moment / second
        spread = squares.clamp_min_(NEGLIGIBLE_SQUARE[squares.itemsize]).sqrt_().add_(self.epsilon)
        return moments.momentum / spread.mul_(first)

    def _second_moment(self, moments: HasMoments, g: Tensor) -> Tensor:
        return moments.second_moment.lerp(g * g, 1 - self.beta2)
