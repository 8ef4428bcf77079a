"""Training a model to rank the positives of a binary data set first."""

import math

import numpy as np
from torch import Tensor

from algorithms.auprc.method import ApMethod
from algorithms.tasks import cross_entropy_gradient
from runners.common.formatting import format_spread
from runners.scenario.schema import Scenario
from runners.storage.results import PRECISION_RECALL
from runners.tasks.binary.metrics import RankedScores
from runners.tasks.binary.task import ShardTask
from runners.tasks.classification.workload import ClassificationWorkload
from runners.tasks.devices import DeviceRequest


class BinaryWorkload(ClassificationWorkload):
    shard_type = ShardTask
    metric_names = "ap", "auroc"

    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__(scenario, device)
        self._positives = [int(self._data.train.labels[shard].sum()) for shard in self._data.shards]
        asked = self._algorithm.positives_per_batch
        if short := sum(0 < count < asked for count in self._positives):
            self.warnings.append(
                f"{short} of {len(self._positives)} nodes hold fewer positives than algorithm.positives_per_batch "
                f"({asked}), and use all that they have in each step"
            )

    def describe(self) -> dict[str, str]:
        return super().describe() | {"positives a node": format_spread(self._positives)}

    def _judge(self, scores: np.ndarray, labels: np.ndarray) -> tuple[float | None, float | None]:
        ranking = RankedScores(scores, labels)
        return ranking.average_precision() if np.isfinite(scores).all() else math.nan, ranking.auroc()

    def _objective_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        if isinstance(self._algorithm, ApMethod):
            return self._algorithm.objective_gradient(scores, labels.to(scores))
        return cross_entropy_gradient(scores, labels.to(scores))

    def _census(self, labels: np.ndarray) -> str:
        return f"of which {labels.sum():,} positive"

    def _files(self, test_scores: np.ndarray) -> dict[str, str]:
        labels = self._data.test.labels
        return {PRECISION_RECALL: RankedScores(test_scores, labels).curve_csv()} if labels.any() else {}
