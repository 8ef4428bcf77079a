"""No data and no model: each node just holds a vector."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from algorithms.consensus import Consensus, State
from algorithms.tasks import Task
from netsim.payloads import Array
from runners.devices import DeviceRequest
from runners.scenario.schema import Scenario
from runners.workloads.averaging import average, consensus_distance
from runners.workloads.base import Evaluation, Workload


class VectorWorkload(Workload):
    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__()
        self.model_bytes = 4 * cast(Consensus, scenario.algorithm).size
        self.goals = ["consensus_distance"]
        self._seed = scenario.seed

    def task(self, rank: int) -> Task:
        return Task(self._seed, rank)

    def show(self, state: State) -> tuple[Array, ...]:
        return (state.x,)

    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x for (x,) in shown]
        mean = average(vectors)
        return Evaluation({"consensus_distance": consensus_distance(vectors, mean)}, {"x": mean.astype(np.float32)})
