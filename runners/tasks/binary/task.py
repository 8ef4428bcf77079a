"""A shard of a binary data set, whose batches may be rich in positives."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from algorithms.tasks import Batch, BinaryTask, Buffers, Forward, Forwards, Gradient, cross_entropy_gradient
from netsim.seeding import WORD, key_words
from runners.tasks.classification.flat_model import torch_seed
from runners.tasks.classification.inputs import to_device
from runners.tasks.classification.task import LabelledShard, Rows

MOST_COMPILED = 200
"""For a larger B or S, NumPy may sample in another way than the kernel does."""


class HostBatch(NamedTuple):
    """A `Batch` whose small arrays have not gone to the device yet."""

    inputs: Tensor
    labels: np.ndarray
    anchors: np.ndarray
    pair_weights: np.ndarray
    seed: int


class ShardTask(LabelledShard, BinaryTask):
    @cached_property
    def positives(self) -> int:
        return len(self._positive_rows)

    def sample(self, t: int, positives: int, rows: int) -> Batch:
        return _on_device(*self._sample(t, positives, rows))

    def sample_together(self, tasks: Sequence[Self], ts: Sequence[int], positives: int, rows: int) -> Batch:
        batches = [task._sample(t, positives, rows) for task, t in zip(tasks, ts, strict=True)]
        inputs, labels, anchors, pair_weights, _ = zip(*batches, strict=True)
        return _on_device(torch.stack(inputs), np.array(labels), np.array(anchors), np.array(pair_weights), seed=0)

    def forward(self, x: Tensor, buffers: Buffers, batch: Batch) -> Forward:
        return self._model.forward(x, buffers, batch.inputs, batch.seed)

    def forward_together(self, xs: Sequence[Tensor], buffers: Sequence[Buffers], batch: Batch) -> Forwards:
        return self._model.forward_together(xs, buffers, batch.inputs)

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int, positives: int = 0) -> Gradient:
        return self._gradient_on(x, buffers, self._batch(t, rows, positives))

    def _batch(self, t: int, rows: int, positives: int = 0) -> Rows:
        batch = self.sample(t, positives, rows)
        return Rows(batch.inputs, batch.labels, batch.seed)

    def _loss_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy_gradient(scores, labels)

    def _sample(self, t: int, positives: int, rows: int) -> HostBatch:
        b, s = min(positives, self.positives), min(rows, self.rows)
        if self._kernel is None or max(b, s) > MOST_COMPILED or not 0 <= t < WORD:
            return self._sample_plainly(t, b, s)
        drawn, labels, anchors, pair_weights, seed = self._kernel(t, b, s)
        return HostBatch(self._inputs.take(drawn), labels, anchors, pair_weights, seed)

    def _sample_plainly(self, t: int, b: int, s: int) -> HostBatch:
        stream = self.random("batch", t)
        anchors = stream.choice(self.positives, b, replace=False)
        drawn = np.concatenate([self._positive_rows[anchors], self._draw(s, stream)])
        inputs, labels = self._take(drawn, stream), self._labels[drawn].astype(np.float32)
        pair_weights = (drawn[:b, None] != drawn[b:]) * np.float32(self.rows / s)
        return HostBatch(inputs, labels, anchors, pair_weights, torch_seed(stream))

    @cached_property
    def _kernel(self) -> Callable[[int, int, int], tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]] | None:
        """The same draws, compiled. Only the simulator has loaded Numba, which would cost an MPI rank more time."""
        key = key_words(self.seed, "batch", self.rank)
        if "numba" not in sys.modules or self._augment or not key:
            return None
        from runners.tasks.binary.draw_kernel import agrees_with_numpy, draw_batch

        arrays = np.array(key), self._positive_rows, self._labels.astype(bool)
        return partial(draw_batch, *arrays) if agrees_with_numpy() else None

    @cached_property
    def _positive_rows(self) -> np.ndarray:
        return np.flatnonzero(self._labels)


def _on_device(inputs: Tensor, labels: np.ndarray, anchors: np.ndarray, pair_weights: np.ndarray, seed: int) -> Batch:
    device = inputs.device
    return Batch(inputs, to_device(labels, device), to_device(anchors, device), to_device(pair_weights, device), seed)
