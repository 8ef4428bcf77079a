"""Many nodes' shards of labelled rows, whose batches are drawn, taken and passed through the model together."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from algorithms.stacking import PerNode
from algorithms.tasks import Batch, Buffers, Forward, Gradient, constant
from runners.tasks.stacked.draws import draw_rows
from runners.tasks.stacked.shares import StackedGradients
from runners.tasks.supervised.inputs import Inputs, to_device
from runners.tasks.supervised.row_model import RowModel


class Pool(NamedTuple):
    """All nodes' rows in rank order, each node's from its place in `starts` on."""

    inputs: Inputs
    labels: np.ndarray
    starts: np.ndarray
    model: RowModel


class StackedShards(StackedGradients):
    def __init__(self, shares: Sequence[Any], pool: Pool) -> None:
        super().__init__(shares)
        self._pool, self._starts = pool, pool.starts[self.ranks, None]

    def part(self, places: np.ndarray) -> Self:
        return type(self)([self.shares[place] for place in places], self._pool)

    def _gradients(self, x: Tensor, buffers: Buffers, t: int, rows: int, **sizes: int) -> Gradient:
        drawn = self._draw(t, rows, **sizes)
        scores, backward, buffers = self._pool.model.forward_stacked(x, buffers, self._take(drawn))
        slopes = self.shares[0].loss_gradient(scores, to_device(self._pool.labels[drawn], x.device))
        return Gradient(backward(slopes), buffers, drawn.shape[1])

    def _draw(self, t: int, rows: int) -> np.ndarray:
        """Places in the pool."""
        drawn: np.ndarray = self._starts + draw_rows(self.seed, self.ranks, t, self._rows[:, None], (rows,))
        return drawn

    def _take(self, drawn: np.ndarray) -> Tensor:
        inputs: Tensor = self._pool.inputs.take(drawn.reshape(-1)).unflatten(0, drawn.shape)
        return inputs


class StackedBinaryShards(StackedShards):
    def __init__(self, shares: Sequence[Any], pool: Pool) -> None:
        super().__init__(shares, pool)
        self._positives = np.array([share.positives for share in shares])
        self._counts = np.stack([self._positives, self._rows], 1)
        self._positive_rows = np.flatnonzero(pool.labels)
        self._first_positives = np.searchsorted(self._positive_rows, self._starts)

    @property
    def positives(self) -> Any:
        return PerNode.of(self._positives)

    def sample(self, t: int, positives: int, rows: int) -> Batch:
        b, s = self.alike(np.minimum(self._positives, positives)), self.alike(np.minimum(self._rows, rows))
        anchors, drawn = self._draw_with_anchors(t, b, s)
        inputs = self._take(drawn)
        weights = (drawn[:, :b, None] != drawn[:, None, b:]) * (self._rows / s).astype(np.float32)[:, None, None]
        small = self._pool.labels[drawn].astype(np.float32), anchors, weights
        stacked = inputs, *(to_device(each, inputs.device) for each in small), 0
        return Batch(*self.axis.across(lambda _: stacked))

    def forward(self, x: Tensor, buffers: Buffers, batch: Batch) -> Forward:
        model, across = self._pool.model, self.axis.across
        if model.perceptron is not None:
            return model.perceptron.forward(x, batch.inputs)
        scores, backward, buffers = across(lambda given: model.forward_stacked(*given), (x, buffers, batch.inputs))
        return Forward(scores, lambda at_scores: across(backward, at_scores), buffers)

    def constant(self, like: Tensor, *values: Any) -> Tensor:
        if not any(isinstance(value, PerNode) for value in values):
            return constant(like, *values)
        columns = np.stack([np.broadcast_to(getattr(each, "values", each), len(self.ranks)) for each in values], 1)
        return self.axis.hide(to_device(columns, like.device).to(like.dtype))

    def add_rows(self, table: Tensor, places: Tensor, rows: Tensor, weight: Any) -> Tensor:
        # vmap would take index_add_ node by node.
        return table.scatter_add_(0, places[:, None].expand_as(rows), self.constant(rows, weight) * rows)

    def _draw(self, t: int, rows: int, positives: int = 0) -> np.ndarray:
        return self._draw_with_anchors(t, self.alike(np.minimum(self._positives, positives)), rows)[1]

    def _draw_with_anchors(self, t: int, b: int, s: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = draw_rows(self.seed, self.ranks, t, self._counts, (b, s))
        anchors = drawn[:, :b].copy()
        drawn[:, :b] = self._positive_rows[self._first_positives + anchors]
        drawn[:, b:] += self._starts
        return anchors, drawn
