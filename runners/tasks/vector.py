"""No data and no model: each node just holds a vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from algorithms.consensus import Averaging, VectorState
from algorithms.tasks import Task
from netsim.payloads import Array
from runners.scenario.schema import Scenario
from runners.tasks.averaging import average, consensus_distance
from runners.tasks.base import Evaluation, Workload
from runners.tasks.devices import DeviceRequest


class VectorWorkload(Workload):
    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__()
        self._algorithm, self._nodes = cast(Averaging, scenario.algorithm), scenario.topology.nodes
        self.model_bytes = 4 * self._algorithm.size
        self.goals = ["consensus_distance", "mean_error"]
        self._seed = scenario.seed

    def task(self, rank: int) -> Task:
        return Task(self._seed, rank)

    def show(self, state: VectorState) -> tuple[Array, ...]:
        return (state.x,)

    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x for (x,) in shown]
        mean = average(vectors)
        metrics: dict[str, float | None] = {
            "consensus_distance": consensus_distance(vectors, mean),
            "mean_error": consensus_distance([mean], self._true_mean),
        }
        return Evaluation(metrics, {"x": mean.astype(np.float32)})

    @cached_property
    def _true_mean(self) -> np.ndarray:
        """Of the vectors that the nodes start with."""
        return average([self._algorithm.first_vector(self.task(rank)) for rank in range(self._nodes)])
