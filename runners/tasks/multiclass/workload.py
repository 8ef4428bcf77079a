"""Training a model to tell all classes of a data set apart."""

import numpy as np
from torch import Tensor

from runners.common.formatting import format_spread
from runners.tasks.classification.workload import ClassificationWorkload
from runners.tasks.multiclass.metrics import accuracy_and_loss
from runners.tasks.multiclass.task import MulticlassShard, softmax_gradient


class MulticlassWorkload(ClassificationWorkload):
    shard_type = MulticlassShard
    metric_names = "accuracy", "loss"

    def describe(self) -> dict[str, str]:
        held = [len(np.unique(self._data.train.labels[shard])) for shard in self._data.shards]
        return super().describe() | {"classes a node": format_spread(held)}

    def _judge(self, scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        return accuracy_and_loss(scores, labels)

    def _objective_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return softmax_gradient(scores, labels)

    def _census(self, labels: np.ndarray) -> str:
        return f"in {len(np.unique(labels[labels >= 0])):,} classes"
