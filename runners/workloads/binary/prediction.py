"""Scoring new rows with a binary run's model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from netsim.errors import InputError
from runners.devices import DeviceRequest
from runners.results import PREPROCESSING, RunFolder
from runners.scenario.schema import Scenario
from runners.workloads.base import Prediction
from runners.workloads.binary.inputs import Inputs
from runners.workloads.binary.metrics import RankedScores
from runners.workloads.binary.preprocessing import Preprocessing, read_for_prediction
from runners.workloads.binary.saved_weights import fit_weights
from runners.workloads.binary.scorer import Scorer


def predict(run: RunFolder, scenario: Scenario, data: Path, top: int | None, device: DeviceRequest) -> Prediction:
    assert scenario.model is not None
    preprocessing = run.read_record(PREPROCESSING, Preprocessing)
    new = read_for_prediction(data, preprocessing)
    scorer = Scorer(scenario.model, preprocessing.input_shape, scenario.seed, device.open())
    scorer.set_weights(fit_weights(run.path, scorer.weights(), new_head=False)[0])
    scores = scorer.score_all(Inputs(new.features, preprocessing, scorer.device)).cpu().numpy()
    if not np.isfinite(scores).all():
        row = np.flatnonzero(~np.isfinite(scores))[0] + 1
        raise InputError(
            f"{data}: the score of row {row} is not finite; its values lie far outside the training data's"
        )

    def rows() -> Iterator[list[object]]:
        yield ["row" if new.names is None else "file", "score"]
        for row in range(len(scores)) if top is None else np.argsort(-scores, kind="stable")[:top]:
            yield [row + 1 if new.names is None else new.names[row], scores[row]]

    if new.labels is None:
        return Prediction(rows(), {}, new.notes)
    ranking = RankedScores(scores, new.labels)
    return Prediction(rows(), {"ap": ranking.average_precision(), "auroc": ranking.auroc()}, new.notes)
