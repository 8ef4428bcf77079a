"""Scoring the rows of a new file with a run's model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from netsim.errors import InputError
from runners.scenario.schema import Scenario
from runners.storage.results import PREPROCESSING, RunFolder
from runners.tasks.classification.flat_model import FlatModel
from runners.tasks.classification.inputs import Inputs
from runners.tasks.classification.preprocessing import NewRows, Preprocessing, read_for_prediction
from runners.tasks.classification.saved_weights import fit_weights
from runners.tasks.devices import DeviceRequest


class ScoredFile(NamedTuple):
    rows: NewRows
    scores: np.ndarray
    classes: list[str]

    @property
    def heading(self) -> str:
        return "row" if self.rows.names is None else "file"

    def name(self, row: int) -> int | str:
        return row + 1 if self.rows.names is None else self.rows.names[row]


def score_file(run: RunFolder, scenario: Scenario, data: Path, device: DeviceRequest) -> ScoredFile:
    assert scenario.model is not None
    preprocessing = run.read_record(PREPROCESSING, Preprocessing)
    new, labelling = read_for_prediction(data, preprocessing), preprocessing.labelling
    scorer = FlatModel(scenario.model, preprocessing.input_shape, scenario.seed, device.open(), labelling.outputs)
    scorer.set_weights(fit_weights(run.path, scorer.weights(), new_head=False)[0])
    scores = scorer.score_all(Inputs(new.features, preprocessing, scorer.device)).cpu().numpy()
    if not np.isfinite(scores).all():
        row = np.argwhere(~np.isfinite(scores))[0, 0] + 1
        raise InputError(
            f"{data}: the score of row {row} is not finite; its values lie far outside the training data's"
        )
    return ScoredFile(new, scores, labelling.classes)
