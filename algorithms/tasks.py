"""What an algorithm sees of a node's data and model. The runners build these.

Algorithms use only the methods of the tensors that a task hands them. They never import torch, so their
options can be checked without waiting for it.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from algorithms.annotations import Tensor
from algorithms.batching import Batcher
from netsim import Communicator
from netsim.seeding import random_stream

Buffers: TypeAlias = "tuple[Tensor, ...]"


class Task:
    """One node's share of a task."""

    def __init__(self, seed: int, rank: int) -> None:
        self.seed = seed
        self.rank = rank

    def random(self, purpose: str, t: int = 0) -> np.random.Generator:
        """This node's random stream for one purpose and step."""
        return random_stream(self.seed, purpose, self.rank, t)


class Gradient(NamedTuple):
    value: Tensor
    buffers: Buffers
    """As the pass has left them."""
    rows: int
    """How many rows the batch had."""


class ProjectedGradient(Gradient):
    """From a pass that has moved the parameters itself, as an Embedding with `max_norm` does."""

    x: Tensor


class DifferentiableTask(Task, ABC):
    """A shard of rows, a model whose parameters are one flat vector x, and a loss that is a mean over rows."""

    rows: int
    fewest_rows = 2
    """A node with less only relays, since BatchNorm cannot take a batch of one row."""
    batcher: Batcher | None = None
    """Shared by the nodes of a process, if the scenario has `batch_nodes`."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the model's parameters, by name, in the order in which x holds them."""
        return {"x": (len(self.initial_model()[0]),)}

    @cached_property
    def layers(self) -> dict[str, slice]:
        """Where each layer lies in x. A numbered block, such as `layers.3`, is one layer with all that is in it."""
        layers: dict[str, slice] = {}
        end = 0
        for name, shape in self.shapes.items():
            block = re.match(r"(?:[^.]*\.)*?\d+(?=\.|$)", name)
            layer = block[0] if block else name.rpartition(".")[0] or name
            start, end = end, end + math.prod(shape)
            layers[layer] = slice(layers[layer].start if layer in layers else start, end)
        return layers

    def unflatten(self, x: Tensor) -> dict[str, Tensor]:
        """Views of x or of a gradient, with the parameters' names and shapes."""
        pieces = x.split_with_sizes([math.prod(shape) for shape in self.shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}

    @abstractmethod
    def initial_model(self) -> tuple[Tensor, Buffers]:
        """x and the buffers, such as BatchNorm's. All nodes start from the same."""

    @abstractmethod
    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int) -> Gradient:
        """Of the loss on step t's batch of so many rows, drawn without replacement; exact if they are all rows.

        The batch depends on the seed, the node and t alone, so a second call can take it at another x.
        """

    def groups(self, rows: Any, positives: int) -> Any:
        """Where this task stands for many nodes that cannot all take a batch in one call: their groups."""
        return None

    async def compute_gradient(self, comm: Communicator, x: Tensor, buffers: Buffers, t: int, **sizes: int) -> Gradient:
        """`gradient`, in the time that it takes."""
        return await comm.compute(partial(self.gradient, x, buffers, t, **sizes), work=lambda got: self.flops(got.rows))

    @abstractmethod
    def flops(self, rows: int) -> float:
        """The work of a gradient on so many rows."""


class Batch(NamedTuple):
    """The rows of B, which are positives, followed by those of S, which are drawn from all."""

    inputs: Tensor
    labels: Tensor
    anchors: Tensor
    """For each row of B, its place among the node's positives."""
    pair_weights: Tensor
    """|B| x |S|: n / |S|, or 0 where both are the same row."""
    seed: int
    """For the model's own randomness, such as dropout."""


class Forward(NamedTuple):
    scores: Tensor
    backward: Callable[[Tensor], Tensor]
    """Turns a gradient at the scores into the gradient at the flat parameters."""
    buffers: Buffers


class Forwards(NamedTuple):
    """The passes of several nodes. Scores and gradients have a first axis of nodes."""

    scores: Tensor
    backward: Callable[[Tensor], Tensor]
    buffers: Sequence[Buffers]


class BinaryTask(DifferentiableTask):
    """Rows labelled 0 or 1, a model that gives each row a score, and the cross-entropy as the loss.

    A method with a loss of its own builds its gradient from `sample` and `forward`.
    """

    @property
    @abstractmethod
    def positives(self) -> int: ...

    def constant(self, like: Tensor, *values: Any) -> Tensor:
        """A vector of numbers that may depend on this node's `rows` and `positives`."""
        return constant(like, *values)

    def add_rows(self, table: Tensor, places: Tensor, rows: Tensor, weight: Any) -> Tensor:
        """table[places] += weight * rows, for a weight that may depend on the node likewise."""
        return table.index_add_(0, places, rows, alpha=weight)

    @abstractmethod
    def sample(self, t: int, positives: int, rows: int) -> Batch:
        """Step t's batch, drawn without replacement, and smaller where the shard has too few."""

    @abstractmethod
    def forward(self, x: Tensor, buffers: Buffers, batch: Batch) -> Forward:
        """Score B and S in one pass, since BatchNorm would erase the difference between separate ones."""

    @abstractmethod
    def sample_together(self, tasks: Sequence[Self], ts: Sequence[int], positives: int, rows: int) -> Batch:
        """`sample` for several nodes whose batches are of one size, along a first axis. It has no seed."""

    @abstractmethod
    def forward_together(self, xs: Sequence[Tensor], buffers: Sequence[Buffers], batch: Batch) -> Forwards:
        """`forward` for the nodes of such a batch."""

    @abstractmethod
    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int, positives: int = 0) -> Gradient:
        """`positives` rebalances the batch, by adding so many."""


def cross_entropy_gradient(scores: Tensor, labels: Tensor) -> Tensor:
    """The gradient of the mean binary cross-entropy at the scores."""
    return (scores.sigmoid() - labels) / labels.shape[-1]


_made: dict[object, Tensor] = {}


def constant(like: Tensor, *values: float) -> Tensor:
    """A shared vector of these values, of that tensor's type and on its device.

    Torch makes a tensor of a Python number in each call, which doubles the time of a small one.
    """
    key = values, like.dtype, like.device
    if (vector := _made.get(key)) is None:
        from netsim.tensors import filled

        vector = _made[key] = filled(values, like.dtype, like.device)
    return vector
