"""What an algorithm sees of a node's data and model. The runners build these.

Algorithms use only the methods of the tensors that a task hands them. They never import torch, so their
options can be checked without waiting for it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from netsim.seeding import random_stream

if TYPE_CHECKING:
    from torch import Tensor

Buffers: TypeAlias = "tuple[Tensor, ...]"


class Task:
    def __init__(self, seed: int, rank: int) -> None:
        self._seed = seed
        self.rank = rank

    def random(self, purpose: str, t: int = 0) -> np.random.Generator:
        """This node's random stream for one purpose and step."""
        return random_stream(self._seed, purpose, self.rank, t)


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


class BinaryTask(Task, ABC):
    """A shard of rows labelled 0 or 1, and a model that gives each row a score."""

    rows: int
    positives: int

    @abstractmethod
    def initial_model(self) -> tuple[Tensor, Buffers]:
        """The flat parameters and the buffers, such as BatchNorm's. All nodes start from the same."""

    @abstractmethod
    def sample(self, t: int, positives: int, rows: int) -> Batch:
        """Step t's batch, drawn without replacement, and smaller where the shard has too few."""

    @abstractmethod
    def forward(self, x: Tensor, buffers: Buffers, batch: Batch) -> Forward:
        """Score B and S in one pass, since BatchNorm would erase the difference between separate ones."""

    @abstractmethod
    def work(self, batch: Batch) -> Callable[[object], float]:
        """The cost of a forward and a backward pass, in the form that `Communicator.compute` takes."""
