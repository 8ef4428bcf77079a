"""Training a model to predict a number for each row, by the mean squared error."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from runners.common.metrics import Metric
from runners.tasks.supervised.definition import Supervised, on_each_split
from runners.tasks.supervised.options import RegressionData


class Regression(Supervised):
    """Predicting a number for each row of a table."""

    name = "regression"
    data_options = RegressionData
    metrics = on_each_split(rmse=Metric("RMSE", "min"), mae=Metric("MAE", "min"))
    squashes_scores = False

    @staticmethod
    def _judge(scores: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
        errors = scores - labels
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.mean(np.abs(errors)))}

    @staticmethod
    def _predictions(names: list[Any], scores: np.ndarray, labelling: Any, top: int | None) -> Iterator[list[Any]]:
        yield [names[0], "prediction"]
        for row in range(len(scores)) if top is None else np.argsort(-scores, kind="stable")[:top]:
            yield [names[row + 1], scores[row]]

    def _census(self, labels: np.ndarray) -> str:
        return f"with labels of mean {labels.mean():.4g} and standard deviation {labels.std():.4g}"
