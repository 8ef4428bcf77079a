"""Minimising the mean of the nodes' convex objectives, whose optimum is known."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, cast

import torch
from torch import Tensor

from algorithms.descent import State
from netsim.payloads import Array
from runners.scenario.schema import Scenario
from runners.tasks.averaging import average, consensus_distance
from runners.tasks.base import Evaluation, Workload
from runners.tasks.convex.losses import Logistic, Loss, Squared
from runners.tasks.convex.options import ConvexData
from runners.tasks.convex.synthetic import generate
from runners.tasks.convex.task import ConvexTask
from runners.tasks.devices import DeviceRequest

# Where float32 would overflow. Going on to float64's end would overflow the metrics, and the axes of their figures.
DIVERGED = 1e38


class ConvexWorkload(Workload):
    loss: ClassVar[Loss]
    itemsize = 8

    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__()
        # These problems are too small to gain from a GPU.
        self.device = DeviceRequest("cpu").open()
        self._seed, self._nodes = scenario.seed, scenario.topology.nodes
        self._options = cast(ConvexData, scenario.data)
        self.objective = generate(self._options, self.loss, self._seed, self._nodes)
        self.model_bytes = self.itemsize * self._options.features
        self.goals = ["suboptimality", "gradient_norm"]

    @cached_property
    def optimum(self) -> Tensor:
        return self.objective.minimise()

    def task(self, rank: int) -> ConvexTask:
        rows = self._options.rows_per_node
        return ConvexTask(self._seed, rank, self.objective.on(torch.arange(rank * rows, (rank + 1) * rows)))

    def show(self, state: State) -> tuple[Array, ...]:
        return (state.x,)

    def is_finite(self, state: State) -> bool:
        return abs(float(state.x.sum())) < DIVERGED

    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x.numpy() for (x,) in shown]
        mean = average(vectors)
        x = torch.tensor(mean)
        metrics: dict[str, float | None] = {
            "suboptimality": self.objective.suboptimality(x, self.optimum),
            "gradient_norm": float(self.objective.gradient(x).norm()),
            "consensus_distance": consensus_distance(vectors, mean),
        }
        return Evaluation(metrics, {"x": mean})

    def describe(self) -> dict[str, str]:
        options = self._options
        mu = float(torch.linalg.eigvalsh(self.objective.hessian(self.optimum))[0])
        where = "" if self.loss.least_curvature else f" at the optimum, and {options.l2:.4g} everywhere"
        pulls = torch.stack([self.task(rank).objective.gradient(self.optimum) for rank in range(self._nodes)])
        return {
            "data": f"{options.rows_per_node:,} rows a node, {options.features:,} features",
            "smoothness": f"L = {1 + options.l2:.4g}, the largest of any node",
            "strong convexity": f"mu = {mu:.4g}{where}",
            "heterogeneity": f"zeta = {pulls.norm() / math.sqrt(self._nodes):.4g}, "
            "the root mean square of the nodes' gradient norms at the optimum",
        }


class LeastSquaresWorkload(ConvexWorkload):
    loss = Squared()


class LogisticWorkload(ConvexWorkload):
    loss = Logistic()
