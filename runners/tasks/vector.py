"""No data and no model: each node just holds a vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from algorithms.consensus import Averaging, Consensus
from algorithms.tasks import Task
from netsim.payloads import Array
from runners.common.metrics import Metric, Metrics
from runners.tasks.base import (
    CONSENSUS_DISTANCE,
    Curve,
    Evaluation,
    Guide,
    TaskDefinition,
    TaskSettings,
    average,
    consensus_distance,
)


class Vector(TaskDefinition):
    """Finding the mean of the nodes' random vectors."""

    name = "vector"
    algorithm_base = Averaging
    heeds: ClassVar = {"batch_nodes"}
    metrics = Metrics(CONSENSUS_DISTANCE, mean_error=Metric("mean error", "min", vanishes=True))

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self.model_bytes = self.itemsize * self.algorithm.size
        self.goals = list(self.metrics)

    def share(self, rank: int) -> Task:
        return Task(self.settings.seed, rank)

    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x for (x,) in snapshots]
        mean = average(vectors)
        metrics: dict[str, float | None] = {
            "consensus_distance": consensus_distance(vectors, mean),
            "mean_error": consensus_distance([mean], self._true_mean),
        }
        return Evaluation(metrics, {"x": mean.astype(np.float32)})

    @classmethod
    def guides(cls, metric: str, groups: list[list[Curve]]) -> list[Guide]:
        """Under plain gossip, the distance from the mean shrinks by lambda a round."""
        guides = []
        for group, curves in enumerate(groups if metric in CONSENSUS_DISTANCE else ()):
            plain = [(summary, table) for summary, table in curves if summary["algorithm"] == Consensus.name]
            # A graph that averages exactly has no rate.
            if plain and all(summary["contraction"] > 0 for summary, _ in plain):
                steps = plain[0][1]["step"]
                lines = [table[metric][0] * summary["contraction"] ** steps for summary, table in plain]
                guides.append(Guide("theory: \N{GREEK SMALL LETTER LAMDA} a step", steps, np.mean(lines, 0), group))
        return guides

    @cached_property
    def _true_mean(self) -> np.ndarray:
        """Of the vectors that the nodes start with."""
        return average([self.algorithm.first_vector(self.share(rank)) for rank in range(self.settings.nodes)])
