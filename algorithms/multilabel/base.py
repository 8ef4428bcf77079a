"""What a method for very many labels supplies: how the nodes train, and its own type of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from algorithms.annotations import csr_matrix
from algorithms.base import Algorithm
from algorithms.tasks import Task


class LabelModel(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Its features and its labels."""

    @property
    @abstractmethod
    def nonzeros(self) -> int:
        """The values that it stores, without their indices."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.to_arrays().values())

    @abstractmethod
    def top_k(self, features: csr_matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best min(k, labels) labels and their scores, best first."""

    def scores(self, features: csr_matrix) -> np.ndarray:
        """The dense rows x labels matrix."""
        best, ranked = self.top_k(features, self.shape[1])
        scores = np.empty_like(ranked)
        np.put_along_axis(scores, best, ranked, axis=1)
        return scores

    @abstractmethod
    def reads_feature(self, feature: int) -> bool: ...

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Raises KeyError or ValueError for any others than `to_arrays` gives."""


class Trained(NamedTuple):
    model: LabelModel
    extras: dict[str, float]
    """Numbers for the summary."""
    by_label: dict[str, np.ndarray]
    """Columns for labels.csv. The first two are drawn against the labels' positives."""
    warnings: list[str]


class LabelTraining(ABC):
    """A method's work on one data set. Read-only, so that all nodes of a host share it.

    It reaches the other ranks of a host as a pickle, whose arrays are not copied.
    """

    notes: list[str]
    rows: dict[str, str]
    """For the plan."""

    def warm_up(self) -> None:  # noqa: B027
        """Compile or load in this process what the steps need, so that none of it falls on the clock."""

    @abstractmethod
    def task(self, rank: int) -> Task: ...

    @abstractmethod
    def progress(self, state: Any) -> tuple[int, int]:
        """How much is done and of how much, from node 0's state."""

    @abstractmethod
    def snapshot(self, state: Any) -> tuple[np.ndarray, ...]:
        """What `assemble` needs of a node's final state."""

    @abstractmethod
    def assemble(self, snapshots: Sequence[tuple[np.ndarray, ...]]) -> Trained: ...


class MultilabelMethod(Algorithm):
    tasks = ("multilabel",)
    needs_doubly_stochastic = False
    ends_by_itself = True
    default_compression = None

    @classmethod
    @abstractmethod
    def model_type(cls) -> type[LabelModel]: ...

    @abstractmethod
    def prepare(self, features: csr_matrix, labels: csr_matrix, seed: int, nodes: int) -> LabelTraining:
        """Calls `require_memory` before it builds anything large, so that a table can tell why it was refused."""

    def train_alone(self, features: csr_matrix, labels: csr_matrix, seed: int) -> Trained:
        """The same model as a run's, in this process. Only a method with an estimator needs it."""
        raise NotImplementedError

    def bytes_per_round(self, mixing: Any, model_bytes: int) -> None:
        """There are no rounds."""
