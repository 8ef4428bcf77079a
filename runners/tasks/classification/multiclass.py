"""Training a model to tell all classes of a data set apart, scored by accuracy and cross-entropy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from runners.common.formatting import format_spread
from runners.common.metrics import Metric
from runners.tasks.classification.definition import Classification, on_each_split
from runners.tasks.classification.options import LabelledData


class Multiclass(Classification):
    """Classification into several classes, one a row."""

    name = "multiclass"
    data_options = LabelledData
    metrics = on_each_split(accuracy=Metric("accuracy", "max"), loss=Metric("loss", "min", vanishes=True))

    def describe(self) -> dict[str, str]:
        held = [len(np.unique(self._data.train.labels[shard])) for shard in self._data.shards]
        return super().describe() | {"classes a node": format_spread(held)}

    @staticmethod
    def _judge(scores: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
        """A row of a class that training never saw is an error. In the loss it would be infinite, and is left out."""
        seen = np.flatnonzero(labels >= 0)
        loss = -log_probabilities(scores)[seen, labels[seen]].mean()
        return {"accuracy": float((scores.argmax(1) == labels).mean()), "loss": float(loss)}

    @staticmethod
    def _predictions(names: list[Any], scores: np.ndarray, classes: list[str], top: int | None) -> Iterator[list[Any]]:
        probabilities = np.exp(log_probabilities(scores)).astype(np.float32)
        best = np.argsort(-scores, axis=1, kind="stable")[:, : top or 1]
        places = range(1, best.shape[1] + 1)
        yield [names[0], *(f"{column}_{place}" for place in places for column in ("label", "probability"))]
        for name, labels, chances in zip(names[1:], best, probabilities, strict=True):
            yield [name, *(cell for label in labels for cell in (classes[label], chances[label]))]

    def _census(self, labels: np.ndarray) -> str:
        return f"in {len(np.unique(labels[labels >= 0])):,} classes"


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    import torch

    return torch.from_numpy(scores).log_softmax(1, dtype=torch.float64).numpy()
