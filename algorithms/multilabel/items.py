"""Training as independent items: blocks of labels, trees, or clusters.

The items, and each one's result, depend on the data, the settings and the seed alone. So the model is the same
whoever solves an item, and in whatever order.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np

from algorithms.multilabel.base import Trained

Result: TypeAlias = tuple[np.ndarray, ...]
"""Only arrays, as many for each item, so that it can be sent and saved. It comes back as a plain tuple."""


class WorkItems(ABC):
    """Read-only once built, so that threads and simulated nodes can share it."""

    costs: Sequence[float]
    """An estimate of each item's work, the dearest first."""
    unit = "items"
    """What the items are made of, for messages."""

    @abstractmethod
    def solve(self, item: int) -> tuple[Result, float]:
        """An item's result, and the work that it took in FLOP-equivalents. Thread-safe."""

    @abstractmethod
    def assemble(self, results: list[Result]) -> Trained:
        """From every item's result, in the items' order. Nothing reads them afterwards, so it may use them up."""

    @abstractmethod
    def warm_up(self) -> None:
        """Compile or load whatever `solve` needs, so that none of it falls on the clock."""

    def divided(self, workers: int) -> Self:
        """The same work in smaller items, if so many threads in all would finish that sooner. The model is the same."""
        return self

    def size(self, item: int) -> int:
        """What an item adds to the progress that is shown."""
        return 1

    def describe(self) -> dict[str, str]:
        """For the plan."""
        return {}
