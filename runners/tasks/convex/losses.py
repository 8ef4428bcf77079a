"""The loss of one row, as a function of its score s = a . x and its target y."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

# Below this the series is the more exact of the two forms, and both are good to nine digits.
SMALL_CHANGE = 1e-3


class Loss(ABC):
    least_curvature: float
    most_curvature: float

    @abstractmethod
    def targets(self, scores: Tensor) -> Tensor:
        """What rows with these true scores are labelled."""

    @abstractmethod
    def slope(self, scores: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def curvature(self, scores: Tensor) -> Tensor: ...

    @abstractmethod
    def above_tangent(self, scores: Tensor, change: Tensor) -> Tensor:
        """loss(s + change) - loss(s) - slope(s) change, without cancellation."""


class Squared(Loss):
    """(s - y)^2 / 2"""

    least_curvature = most_curvature = 1.0

    def targets(self, scores: Tensor) -> Tensor:
        return scores

    def slope(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores - targets

    def curvature(self, scores: Tensor) -> Tensor:
        return torch.ones_like(scores)

    def above_tangent(self, scores: Tensor, change: Tensor) -> Tensor:
        return change**2 / 2


class Logistic(Loss):
    """ln(1 + e^s) - y s, with y 0 or 1"""

    least_curvature, most_curvature = 0.0, 0.25

    def targets(self, scores: Tensor) -> Tensor:
        return (scores > 0).to(scores)

    def slope(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores.sigmoid() - targets

    def curvature(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() * (-scores).sigmoid()

    def above_tangent(self, scores: Tensor, change: Tensor) -> Tensor:
        # Mirroring leaves the value as it is, and makes the terms that cancel small.
        s, d = -scores.abs(), torch.where(scores > 0, -change, change)
        p, zero = s.sigmoid(), s.new_zeros(())
        v = p * (1 - p)
        series = v * d**2 / 2 * (1 + (1 - 2 * p) * d / 3 + (1 - 6 * v) * d**2 / 12)
        return torch.where(d.abs() < SMALL_CHANGE, series, (s + d).logaddexp(zero) - s.logaddexp(zero) - p * d)
