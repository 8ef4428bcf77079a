"""One node's shard of labelled rows, with the model that scores them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from algorithms.tasks import (
    Batch,
    BinaryTask,
    Buffers,
    DifferentiableTask,
    Forward,
    Forwards,
    Gradient,
    cross_entropy_gradient,
)
from netsim import Communicator
from runners.tasks.modules.flat_module import torch_seed
from runners.tasks.supervised.inputs import Inputs, crop_and_flip, to_device
from runners.tasks.supervised.row_model import RowModel

# NumPy draws several steps' rows in a row faster than each between two passes, which empty the caches.
DRAWN_AHEAD, MOST_ROWS_AHEAD = 16, 512


class LabelledBatch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    seed: int
    """For the model's own randomness, such as dropout."""


class LabelledShard(DifferentiableTask):
    def __init__(
        self, seed: int, rank: int, inputs: Inputs, labels: np.ndarray, model: RowModel, augment: bool
    ) -> None:
        super().__init__(seed, rank)
        self.rows = len(labels)
        self._inputs = inputs
        self._labels = labels
        self._model = model
        self._augment = augment

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self._model.shapes

    def initial_model(self) -> tuple[Tensor, Buffers]:
        return self._model.start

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

    def add_exact_gradient(self, total: Tensor, at_scores_of: Callable[[Tensor, Tensor], Tensor]) -> None:
        """On all its rows, at the model's loaded weights and in evaluation mode."""
        x, buffers = self._model.state()
        scores = self._model.score_all(self._inputs)
        at_scores = at_scores_of(scores, torch.from_numpy(self._labels).to(scores.device))
        for batch in self._inputs.batches():
            total += self._model.forward(x, buffers, batch, 0, training=False).backward(at_scores[: len(batch)])
            at_scores = at_scores[len(batch) :]

    def flops(self, rows: int) -> float:
        return self._model.flops_per_row * rows

    def _batch(self, t: int, rows: int) -> LabelledBatch:
        stream = self.random("batch", t)
        drawn = self._draw(rows, stream)
        inputs = self._take(drawn, stream)
        return LabelledBatch(inputs, to_device(self._labels[drawn], inputs.device), torch_seed(stream))

    @abstractmethod
    def loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        """At the scores. Both may have a first axis of nodes."""

    def _gradient_on(self, x: Tensor, buffers: Buffers, batch: LabelledBatch) -> Gradient:
        slope = partial(self.loss_gradient, labels=batch.labels)
        return self._model.loss_gradient(x, buffers, batch.inputs, batch.seed, slope)

    def _gradients_on(
        self, xs: Sequence[Tensor], buffers: Sequence[Buffers], batches: Sequence[LabelledBatch]
    ) -> list[Gradient]:
        inputs, labels, _ = zip(*batches, strict=True)
        scores, backward, buffers = self._model.forward_together(xs, buffers, torch.stack(inputs))
        values = backward(self.loss_gradient(scores, torch.stack(labels))).unbind()
        return [Gradient(*own, scores.shape[1]) for own in zip(values, buffers, strict=True)]

    def _draw(self, rows: int, stream: np.random.Generator) -> np.ndarray:
        return stream.choice(self.rows, min(rows, self.rows), replace=False)

    def _take(self, rows: np.ndarray, stream: np.random.Generator) -> Tensor:
        """The inputs of these rows, on the model's device."""
        inputs = self._inputs.take(rows)
        return crop_and_flip(inputs, stream) if self._augment else inputs


class BinaryShard(LabelledShard, BinaryTask):
    """Its batches may be rich in positives."""

    _drawn: Mapping[tuple[int, int, int], tuple[Any, ...]] = {}

    @cached_property
    def positives(self) -> int:
        return len(self._positive_rows)

    def sample(self, t: int, positives: int, rows: int) -> Batch:
        return _on_device(*self._draw_batch(t, positives, rows))

    def sample_together(self, tasks: Sequence[Self], ts: Sequence[int], positives: int, rows: int) -> Batch:
        batches = [task._draw_batch(t, positives, rows) for task, t in zip(tasks, ts, strict=True)]
        inputs, labels, anchors, pair_weights, _ = zip(*batches, strict=True)
        return _on_device(torch.stack(inputs), np.array(labels), np.array(anchors), np.array(pair_weights), seed=0)

    def forward(self, x: Tensor, buffers: Buffers, batch: Batch) -> Forward:
        return self._model.forward(x, buffers, batch.inputs, batch.seed)

    def forward_together(self, xs: Sequence[Tensor], buffers: Sequence[Buffers], batch: Batch) -> Forwards:
        return self._model.forward_together(xs, buffers, batch.inputs)

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int, positives: int = 0) -> Gradient:
        return self._gradient_on(x, buffers, self._batch(t, rows, positives))

    def _batch(self, t: int, rows: int, positives: int = 0) -> LabelledBatch:
        batch = self.sample(t, positives, rows)
        return LabelledBatch(batch.inputs, batch.labels, batch.seed)

    def loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy_gradient(scores, labels.to(scores))

    def _draw_batch(self, t: int, positives: int, rows: int) -> tuple[Any, ...]:
        """A `Batch` whose small arrays have not gone to the device yet."""
        b, s = min(positives, self.positives), min(rows, self.rows)
        if self._augment:
            anchors, drawn, stream = self._draw_rows(t, b, s)
            inputs, seed = self._take(drawn, stream), torch_seed(stream)
        else:
            if (t, b, s) not in self._drawn:
                steps = range(t, t + (DRAWN_AHEAD if b + s <= MOST_ROWS_AHEAD else 1))
                draws = {(step, b, s): self._draw_rows(step, b, s) for step in steps}
                self._drawn = {key: (*rows, torch_seed(stream)) for key, (*rows, stream) in draws.items()}
            anchors, drawn, seed = self._drawn[t, b, s]
            inputs = self._inputs.take(drawn)
        pair_weights = (drawn[:b, None] != drawn[b:]) * np.float32(self.rows / s)
        return inputs, self._labels[drawn].astype(np.float32), anchors.copy(), pair_weights, seed

    def _draw_rows(self, t: int, b: int, s: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        stream = self.random("batch", t)
        anchors = stream.choice(self.positives, b, replace=False)
        return anchors, np.concatenate([self._positive_rows[anchors], self._draw(s, stream)]), stream

    @cached_property
    def _positive_rows(self) -> np.ndarray:
        return np.flatnonzero(self._labels)


def _on_device(inputs: Tensor, labels: np.ndarray, anchors: np.ndarray, pair_weights: np.ndarray, seed: int) -> Batch:
    device = inputs.device
    return Batch(inputs, to_device(labels, device), to_device(anchors, device), to_device(pair_weights, device), seed)


class MulticlassShard(LabelledShard):
    """Its loss is the cross-entropy of the softmax."""

    def loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        truth = torch.zeros_like(scores).scatter_(-1, labels.unsqueeze(-1), 1)
        return (scores.softmax(-1) - truth) / labels.shape[-1]


class RegressionShard(LabelledShard):
    """Its loss is the mean squared error."""

    def loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (scores - labels) * (2 / labels.shape[-1])


SHARDS: dict[str, type[LabelledShard]] = {
    "binary": BinaryShard,
    "multiclass": MulticlassShard,
    "regression": RegressionShard,
}
