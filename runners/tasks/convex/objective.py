"""The mean loss of some rows, with a ridge. All is float64 in torch, whose one thread gives the same bits each time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from runners.tasks.convex.losses import Loss

STEP_SIZES = [0.5**halvings for halvings in range(20)]


@dataclass(frozen=True)
class Objective:
    """f(x) = mean over rows of loss(a . x, y) + l2 |x|^2 / 2"""

    loss: Loss
    features: Tensor
    targets: Tensor
    l2: float

    def on(self, rows: Tensor) -> "Objective":
        return Objective(self.loss, self.features.index_select(0, rows), self.targets.index_select(0, rows), self.l2)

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

    def _newton_step(self, x: Tensor) -> Tensor | None:
        """Judged by the gradient's norm, which goes on falling long after f has stopped changing."""
        gradient = self.gradient(x)
        direction: Tensor = torch.linalg.solve(self.hessian(x), gradient)
        for size in STEP_SIZES:
            if self.gradient(moved := x - size * direction).norm() < (1 - size / 2) * gradient.norm():
                return moved
        return None
