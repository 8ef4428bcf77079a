"""The likeliest classes of new rows, from a multiclass run's model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from runners.scenario.schema import Scenario
from runners.storage.results import RunFolder
from runners.tasks.base import Prediction
from runners.tasks.classification.prediction import score_file
from runners.tasks.devices import DeviceRequest
from runners.tasks.multiclass.metrics import accuracy_and_loss, log_probabilities


def predict(run: RunFolder, scenario: Scenario, data: Path, top: int | None, device: DeviceRequest) -> Prediction:
    scored = score_file(run, scenario, data, device)
    new, scores, classes = scored
    probabilities = np.exp(log_probabilities(scores)).astype(np.float32)
    best = np.argsort(-scores, axis=1, kind="stable")[:, : top or 1]

    def rows() -> Iterator[list[object]]:
        places = range(1, best.shape[1] + 1)
        yield [scored.heading, *(f"{column}_{place}" for place in places for column in ("label", "probability"))]
        for row, labels in enumerate(best):
            yield [
                scored.name(row),
                *(cell for label in labels for cell in (classes[label], probabilities[row, label])),
            ]

    if new.labels is None:
        return Prediction(rows(), {}, new.notes)
    accuracy, loss = accuracy_and_loss(scores, new.labels)
    return Prediction(rows(), {"accuracy": accuracy, "loss": loss}, new.notes)
