"""A shard of a multiclass data set. Its loss is the cross-entropy of the softmax."""

import torch
from torch import Tensor

from runners.tasks.classification.flat_model import torch_seed
from runners.tasks.classification.inputs import to_device
from runners.tasks.classification.task import LabelledShard, Rows


class MulticlassShard(LabelledShard):
    def _batch(self, t: int, rows: int) -> Rows:
        stream = self.random("batch", t)
        drawn = self._draw(rows, stream)
        inputs = self._take(drawn, stream)
        return Rows(inputs, to_device(self._labels[drawn], inputs.device), torch_seed(stream))

    def _loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return softmax_gradient(scores, labels)


def softmax_gradient(scores: Tensor, labels: Tensor) -> Tensor:
    """The gradient of the mean cross-entropy at the scores."""
    return (scores.softmax(-1) - torch.zeros_like(scores).scatter_(-1, labels.unsqueeze(-1), 1)) / labels.shape[-1]
