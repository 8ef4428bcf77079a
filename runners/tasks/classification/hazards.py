"""What about a data set and its shards will make a run's results poor or undefined."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from runners.data.examples import listing

if TYPE_CHECKING:
    from runners.tasks.classification.dataset import Dataset


def find_hazards(dataset: Dataset) -> list[str]:
    labelling = dataset.preprocessing.labelling
    lacks: dict[str, Callable[[np.ndarray], bool]] = {"no rows, and only relay": lambda labels: not len(labels)}
    if labelling.positive:
        lacks["no positive rows"] = lambda labels: bool(len(labels) and not labels.any())
        lacks["no negative rows"] = lambda labels: bool(len(labels) and labels.all())
    warnings = [
        f"{len(nodes)} of {len(dataset.shards)} nodes have {lack} (node {listing(nodes)})"
        for lack, applies in lacks.items()
        if (nodes := [node for node, rows in enumerate(dataset.shards) if applies(dataset.train.labels[rows])])
    ]
    for name, split in (("test", dataset.test), ("validation", dataset.validation)):
        if split is not None:
            gaps = _one_sided(split.labels) if labelling.positive else _absent(split.labels, labelling.classes)
            warnings += [f"the {name} set has {gap}" for gap in gaps]
    return warnings


def _one_sided(positive: np.ndarray) -> Iterator[str]:
    if not positive.any():
        yield "no positive row, so its average precision is undefined"
    elif positive.all():
        yield "no negative row, so any model's average precision is 1"


def _absent(labels: np.ndarray, classes: list[str]) -> Iterator[str]:
    if absent := [repr(classes[place]) for place in np.setdiff1d(np.arange(len(classes)), labels)]:
        yield f"no row of {listing(absent)}, so its metrics leave out {len(absent)} of the {len(classes)} classes"
