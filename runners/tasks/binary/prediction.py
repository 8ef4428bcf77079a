"""The scores of new rows, from a binary run's model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from runners.scenario.schema import Scenario
from runners.storage.results import RunFolder
from runners.tasks.base import Prediction
from runners.tasks.binary.metrics import RankedScores
from runners.tasks.classification.prediction import score_file
from runners.tasks.devices import DeviceRequest


def predict(run: RunFolder, scenario: Scenario, data: Path, top: int | None, device: DeviceRequest) -> Prediction:
    scored = score_file(run, scenario, data, device)
    new, scores, _ = scored

    def rows() -> Iterator[list[object]]:
        yield [scored.heading, "score"]
        for row in range(len(scores)) if top is None else np.argsort(-scores, kind="stable")[:top]:
            yield [scored.name(row), scores[row]]

    if new.labels is None:
        return Prediction(rows(), {}, new.notes)
    ranking = RankedScores(scores, new.labels)
    metrics = {"ap": ranking.average_precision(), "auroc": ranking.auroc()}
    lacking = "negative" if new.labels.any() else "positive"
    undefined = [f"{data.name} has no {lacking} row, so not all metrics are defined"] * (None in metrics.values())
    return Prediction(rows(), metrics, new.notes + undefined)
