"""A convex problem: its generated rows, their mean loss with a ridge, and a node's share of it.

All is float64 in torch, whose one thread gives the same bits each time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from algorithms.tasks import Buffers, DifferentiableTask, Gradient
from netsim.errors import InputError
from netsim.seeding import random_stream
from runners.tasks.convex.options import ConvexData
from runners.tasks.stacked.shares import StackedGradients

# Below this the series is the more exact of the two forms, and both are good to nine digits.
SMALL_CHANGE = 1e-3
STEP_SIZES = [0.5**halvings for halvings in range(20)]
MOST_VALUES = 20_000_000
# Of the drawn features' second moment. Beyond it, rounding would spoil the spectrum that is asked for.
WORST_CONDITION = 1e10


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


class StackedConvexShards(StackedGradients):
    def __init__(self, shares: Sequence[ConvexShard]) -> None:
        super().__init__(shares)
        self._features = torch.stack([share.objective.features for share in shares])
        self._targets = torch.stack([share.objective.targets for share in shares])

    def _gradients(self, x: Tensor, buffers: Buffers, t: int, rows: int, **_: int) -> Gradient:
        from runners.tasks.stacked.draws import draw_rows

        def gradient(features: Tensor, targets: Tensor, x: Tensor) -> Tensor:
            own: Objective = replace(self.shares[0].objective, features=features, targets=targets)
            return own.gradient(x)

        batch: Any = slice(None)
        if rows < self.rows:
            batch = np.arange(len(x))[:, None], draw_rows(self.seed, self.ranks, t, self._rows[:, None], (rows,))
        return Gradient(torch.vmap(gradient)(self._features[batch], self._targets[batch], x), buffers, rows)


def generate(options: ConvexData, loss: Loss, seed: int, nodes: int) -> Objective:
    """Over all rows: those of node 0, then those of node 1, and so on.

    Each feature, weight of the true model and noise is sqrt(1 - h^2) times a normal draw that all nodes share plus h
    times the node's own, for heterogeneity h. One linear map then gives the features their spectrum.
    """
    rows, width, h = options.rows_per_node, options.features, options.heterogeneity
    if nodes * rows * width > MOST_VALUES:
        raise InputError(
            f"data.rows_per_node: {nodes:,} nodes with {rows:,} rows of {width:,} features make "
            f"{nodes * rows * width:,} values, and the limit is {MOST_VALUES:,}; "
            "lower data.rows_per_node, data.features or topology.nodes"
        )

    def draw(purpose: str, *shape: int) -> Tensor:
        shared = math.sqrt(1 - h * h) * random_stream(seed, f"shared {purpose}").standard_normal(shape)
        own = (random_stream(seed, purpose, rank).standard_normal(shape) for rank in range(nodes))
        return torch.stack([torch.from_numpy(shared + h * values) for values in own])

    features = _with_condition(draw("features", rows, width), options.condition)
    largest = torch.linalg.svdvals(features).max() ** 2 / rows
    features /= (loss.most_curvature * largest).sqrt()
    true_models = draw("true model", width, 1) * math.sqrt(nodes * rows) / features.norm()
    scores = (features @ true_models).reshape(-1) + options.noise * draw("noise", rows).reshape(-1)
    return Objective(loss, features.reshape(-1, width), loss.targets(scores), options.l2)


def _with_condition(features: Tensor, condition: float) -> Tensor:
    """The eigenvalues of A^T A become a geometric series. Its eigenvectors stay, and are random."""
    pooled = features.flatten(0, 1)
    drawn, vectors = torch.linalg.eigh(pooled.T @ pooled)
    if drawn[0] * WORST_CONDITION < drawn[-1]:
        raise InputError(
            f"data.rows_per_node: the nodes hold too few different rows to determine {len(drawn):,} weights; "
            f"raise data.rows_per_node above {len(drawn):,}, or lower data.features"
        )
    wanted = condition ** torch.linspace(-1, 0, len(drawn), dtype=drawn.dtype)
    mapped: Tensor = features @ ((vectors * (wanted / drawn).sqrt()) @ vectors.T)
    return mapped
