"""One node's share of a convex problem."""

import torch
from torch import Tensor

from algorithms.tasks import Buffers, DifferentiableTask, Gradient
from runners.tasks.convex.objective import Objective


class ConvexTask(DifferentiableTask):
    def __init__(self, seed: int, rank: int, objective: Objective) -> None:
        super().__init__(seed, rank)
        self.objective = objective
        self.rows, self._width = objective.features.shape

    def initial_model(self) -> tuple[Tensor, Buffers]:
        return self.objective.features.new_zeros(self._width), ()

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int) -> Gradient:
        if rows >= self.rows:
            return Gradient(self.objective.gradient(x), buffers, self.rows)
        batch = torch.from_numpy(self.random("batch", t).choice(self.rows, rows, replace=False))
        return Gradient(self.objective.on(batch).gradient(x), buffers, rows)

    def flops(self, rows: int) -> float:
        return 4.0 * rows * self._width
