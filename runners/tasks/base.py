"""A workload hands each node its task, and judges what the nodes have learnt."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algorithms.tasks import Task
from netsim.payloads import Array


class Evaluation(NamedTuple):
    metrics: dict[str, float | None]
    """The headline metric first. None is undefined."""
    weights: dict[str, np.ndarray]
    files: Callable[[], dict[str, str]] = dict
    """Makes further text files by name, if this turns out to be the last evaluation."""
    extras: Mapping[str, float] = {}
    """Further numbers for the summary."""
    warnings: Sequence[str] = ()


class Prediction(NamedTuple):
    rows: Iterable[list[object]]
    """The table to write, its header first."""
    metrics: dict[str, float | None]
    """Empty where the data have no labels."""
    notes: list[str]


class Workload(ABC):
    """Built from a scenario and a DeviceRequest, in every process."""

    device = "cpu"
    model_bytes: int
    itemsize = 4
    """The bytes of each of the model's numbers."""
    goals: list[str]
    """The metrics that it reports and that training improves, on which a sweep may set a target."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @abstractmethod
    def task(self, rank: int) -> Task: ...

    @abstractmethod
    def show(self, state: Any) -> tuple[Array, ...]:
        """What `evaluate` needs of a node's state."""

    @abstractmethod
    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        """Judge what all nodes showed at one step, in rank order."""

    def is_finite(self, state: Any) -> Any:
        """False once a node has diverged. May be a tensor."""
        return True

    def progress(self, state: Any) -> tuple[int, int] | None:
        """How much is done and of how much, from node 0's state, where that is not counted in steps."""
        return None

    def describe(self) -> dict[str, str]:
        """Rows for the plan that is shown before a run."""
        return {}
