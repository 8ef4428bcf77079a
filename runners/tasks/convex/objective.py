"""The mean loss of some rows, with a ridge, and a node's share of it.

All is float64 in torch, whose one thread gives the same bits each time.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from algorithms.tasks import Buffers, DifferentiableTask, Gradient

# Below this the series is the more exact of the two forms, and both are good to nine digits.
SMALL_CHANGE = 1e-3
STEP_SIZES = [0.5**halvings for halvings in range(20)]


class Loss(ABC):
    """Of one row, as a function of its score s = a . x and its target y."""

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


class CrossEntropy(Loss):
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


LOSSES = {"squared": Squared(), "cross-entropy": CrossEntropy()}


@dataclass(frozen=True)
class Objective:
    """f(x) = mean over rows of loss(a . x, y) + l2 |x|^2 / 2"""

    loss: Loss
    features: Tensor
    targets: Tensor
    l2: float

    def on(self, rows: np.ndarray) -> "Objective":
        index = torch.from_numpy(rows)
        return Objective(self.loss, self.features.index_select(0, index), self.targets.index_select(0, index), self.l2)

    def gradient(self, x: Tensor) -> Tensor:
        slopes = self.loss.slope(self.features.mv(x), self.targets)
        return x.addmv(self.features.T, slopes, beta=self.l2, alpha=1 / len(slopes))

    def hessian(self, x: Tensor) -> Tensor:
        weights = self.loss.curvature(self.features.mv(x)) / len(self.targets)
        return (self.features.T * weights) @ self.features + self.l2 * torch.eye(len(x), dtype=x.dtype)

    def minimise(self) -> Tensor:
        """Newton's method, until rounding stops it. For least squares, its first step is the closed form."""
        x = self.features.new_zeros(self.features.shape[1])
        while (better := self._newton_step(x)) is not None:
            x = better
        return x

    def suboptimality(self, x: Tensor, optimum: Tensor) -> float:
        """f(x) - f(optimum), as a sum of terms that are all positive, since the tangent at the optimum is flat."""
        error = x - optimum
        rises = self.loss.above_tangent(self.features.mv(optimum), self.features.mv(error))
        return float(rises.mean() + self.l2 * error.dot(error) / 2)

    def least_curvature(self, x: Tensor) -> float:
        return float(torch.linalg.eigvalsh(self.hessian(x))[0])

    def _newton_step(self, x: Tensor) -> Tensor | None:
        """Judged by the gradient's norm, which goes on falling long after f has stopped changing."""
        gradient = self.gradient(x)
        direction: Tensor = torch.linalg.solve(self.hessian(x), gradient)
        for size in STEP_SIZES:
            if self.gradient(moved := x - size * direction).norm() < (1 - size / 2) * gradient.norm():
                return moved
        return None


class ConvexShard(DifferentiableTask):
    def __init__(self, seed: int, rank: int, objective: Objective) -> None:
        super().__init__(seed, rank)
        self.objective = objective
        self.rows, self._width = objective.features.shape

    def initial_model(self) -> tuple[Tensor, Buffers]:
        return self.objective.features.new_zeros(self._width), ()

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int) -> Gradient:
        if rows >= self.rows:
            return Gradient(self.objective.gradient(x), buffers, self.rows)
        batch = self.random("batch", t).choice(self.rows, rows, replace=False)
        return Gradient(self.objective.on(batch).gradient(x), buffers, rows)

    def flops(self, rows: int) -> float:
        return 4.0 * rows * self._width
