"""What PD-Sparse remembers from one epoch to the next."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from algorithms.tasks import Task

Packed: TypeAlias = tuple[np.ndarray, ...]
"""A CSR matrix with a column for each label: its rows' starts, its labels and its values."""


class EpochState(NamedTuple):
    active: Packed | None = None
    """Each row's active labels, its own first, with their dual variables."""
    weights: Packed | None = None
    """Those of the refit. Until it begins, the weights follow from the dual variables."""
    epochs: int = 0
    refits: int = 0
    dual: float = 0.0
    best_precision: float = -1.0
    best_epoch: int = 0
    kept: Packed | None = None
    """The weights that would be the model if the run ended here."""
    kept_epoch: int = 0
    done: bool = False


class EpochTask(Task):
    def __init__(self, seed: int, rank: int, epoch: Callable[[EpochState], tuple[EpochState, float]]) -> None:
        super().__init__(seed, rank)
        self.epoch = epoch
