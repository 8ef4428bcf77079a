"""One node's shard of labelled rows, with the model that scores them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from algorithms.tasks import Buffers, DifferentiableTask, Gradient
from netsim import Communicator
from runners.tasks.classification.flat_model import FlatModel
from runners.tasks.classification.inputs import Inputs, crop_and_flip


class Rows(NamedTuple):
    inputs: Tensor
    labels: Tensor
    seed: int
    """For the model's own randomness, such as dropout."""


class LabelledShard(DifferentiableTask):
    def __init__(
        self,
        seed: int,
        rank: int,
        inputs: Inputs,
        labels: np.ndarray,
        model: FlatModel,
        start: tuple[Tensor, Buffers],
        augment: bool,
    ) -> None:
        super().__init__(seed, rank)
        self.rows = len(labels)
        self._inputs = inputs
        self._labels = labels
        self._model = model
        self._start = start
        self._augment = augment

    def initial_model(self) -> tuple[Tensor, Buffers]:
        return self._start

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int) -> Gradient:
        return self._gradient_on(x, buffers, self._batch(t, rows))

    async def compute_gradient(self, comm: Communicator, x: Tensor, buffers: Buffers, t: int, **sizes: int) -> Gradient:
        if self.batcher is None:
            return await super().compute_gradient(comm, x, buffers, t, **sizes)
        batch = self._batch(t, **sizes)
        rows = len(batch.labels)
        return await self.batcher.compute(
            comm, self._gradient_on, self._gradients_on, x, buffers, batch, kind=rows, work=lambda _: self.flops(rows)
        )

    def flops(self, rows: int) -> float:
        return self._model.flops_per_row * rows

    @abstractmethod
    def _batch(self, t: int, rows: int) -> Rows: ...

    @abstractmethod
    def _loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        """At the scores. Both may have a first axis of nodes."""

    def _gradient_on(self, x: Tensor, buffers: Buffers, batch: Rows) -> Gradient:
        scores, backward, buffers = self._model.forward(x, buffers, batch.inputs, batch.seed)
        return Gradient(backward(self._loss_gradient(scores, batch.labels)), buffers, len(scores))

    def _gradients_on(
        self, xs: Sequence[Tensor], buffers: Sequence[Buffers], batches: Sequence[Rows]
    ) -> list[Gradient]:
        inputs, labels, _ = zip(*batches, strict=True)
        scores, backward, buffers = self._model.forward_together(xs, buffers, torch.stack(inputs))
        values = backward(self._loss_gradient(scores, torch.stack(labels))).unbind()
        return [Gradient(*own, scores.shape[1]) for own in zip(values, buffers, strict=True)]

    def _draw(self, rows: int, stream: np.random.Generator) -> np.ndarray:
        return stream.choice(self.rows, min(rows, self.rows), replace=False)

    def _take(self, rows: np.ndarray, stream: np.random.Generator) -> Tensor:
        """The inputs of these rows, on the model's device."""
        inputs = self._inputs.take(rows)
        return crop_and_flip(inputs, stream) if self._augment else inputs
