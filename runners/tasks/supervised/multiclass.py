"""Training a model to tell all classes of a data set apart, scored by accuracy and cross-entropy."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from runners.common.formatting import format_spread
from runners.common.metrics import Metric
from runners.tasks.supervised.definition import Supervised, on_each_split
from runners.tasks.supervised.options import LabelledData

if TYPE_CHECKING:
    from runners.tasks.supervised.labelling import Census


class Multiclass(Supervised):
    """Classification into several classes, with one class per row."""

    name = "multiclass"
    data_options = LabelledData
    metrics = on_each_split(accuracy=Metric("accuracy", "max"), loss=Metric("loss", "min", vanishes=True))

    def describe(self) -> dict[str, str]:
        held = [len(share.counts) for share in self._data.shares]
        return super().describe() | {"classes a node": format_spread(held)}

    @staticmethod
    def _tally(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A row of a class that training never saw is an error. In the loss it would be infinite, and is left out."""
        if not len(labels):
            return np.zeros(4)
        seen = np.flatnonzero(labels >= 0)
        loss = -log_probabilities(scores)[seen, labels[seen]].sum()
        return np.array([len(labels), (scores.argmax(1) == labels).sum(), len(seen), loss])

    @staticmethod
    def _judge(tallies: Sequence[np.ndarray]) -> dict[str, float | None]:
        rows, right, seen, loss = np.sum(tallies, axis=0).tolist()
        return {"accuracy": right / rows, "loss": loss / seen if seen else None}

    @staticmethod
    def _predictions(names: list[Any], scores: np.ndarray, labelling: Any, top: int | None) -> Iterator[list[Any]]:
        probabilities = np.exp(log_probabilities(scores)).astype(np.float32)
        best = np.argsort(-scores, axis=1, kind="stable")[:, : top or 1]
        places = range(1, best.shape[1] + 1)
        yield [names[0], *(f"{column}_{place}" for place in places for column in ("label", "probability"))]
        for name, labels, chances in zip(names[1:], best, probabilities, strict=True):
            yield [name, *(cell for label in labels for cell in (labelling.classes[label], chances[label]))]

    def _describe_labels(self, census: "Census") -> str:
        return f"in {sum(label >= 0 for label in census.counts):,} classes"


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    import torch

    return torch.from_numpy(scores).log_softmax(1, dtype=torch.float64).numpy()
