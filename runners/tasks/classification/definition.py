"""Training a torch model on labelled rows. Each kind of classification adds its loss and its metrics."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from algorithms.batching import Batcher
from algorithms.descent import Descent, State
from netsim.errors import InputError
from netsim.payloads import Array
from runners.common.formatting import format_bytes, format_spread
from runners.common.metrics import Metric, Metrics
from runners.common.user_code import short_name
from runners.storage.records import seal
from runners.storage.results import PREPROCESSING, RunFolder
from runners.tasks.base import (
    CONSENSUS_DISTANCE,
    GRADIENT_NORM,
    Curve,
    Evaluation,
    Guide,
    Prediction,
    TaskDefinition,
    TaskSettings,
    average,
    consensus_distance,
)

if TYPE_CHECKING:
    from torch import Tensor

    from runners.tasks.classification.inputs import Inputs
    from runners.tasks.classification.shards import LabelledShard

BATCHING_NOTE = (
    "batch_nodes: in simulation, the model's last bits depend on which nodes compute at the same time; "
    "under MPI each node computes alone, as without this key"
)


def on_each_split(**judged: Metric) -> Metrics:
    """Without a split, they are a prediction's."""
    return Metrics(
        CONSENSUS_DISTANCE | GRADIENT_NORM,
        **{
            prefix + name: metric._replace(label=word + metric.label)
            for prefix, word in {"": "", "test_": "test ", "val_": "validation "}.items()
            for name, metric in judged.items()
        },
    )


class Classification(TaskDefinition):
    default_model = "mlp"
    heeds: ClassVar = {"gradient_norm", "batch_nodes"}
    algorithm: Descent

    def __init__(self, settings: TaskSettings) -> None:
        import torch

        from runners.tasks.classification.dataset import load_dataset
        from runners.tasks.classification.flat_model import FlatModel, fit_weights

        super().__init__(settings)
        self.device = settings.device.open()
        self._data = load_dataset(self.options, settings.seed, settings.nodes)
        self.notes, self.warnings = list(self._data.notes), list(self._data.warnings)
        splits = "test_", *["val_"] * (self._data.validation is not None)
        self.goals = [name for name in self.metrics if name.startswith(splits)]
        self.goals += ["gradient_norm"] * settings.gradient_norm

        shape, outputs = self._data.preprocessing.input_shape, self._data.preprocessing.labelling.outputs
        self._model = FlatModel(settings.model, shape, settings.seed, self.device, outputs)
        self._model_name = short_name(settings.model.name)
        if self.algorithm.batch_size == 1 and self._model.has_batch_norm:
            raise InputError(f"algorithm.batch_size: {self._model_name} has BatchNorm, which needs 2 rows or more")
        if settings.model.start_from is not None:
            weights, notes = fit_weights(settings.model.start_from, self._model.weights(), new_head=True)
            self._model.set_weights(weights)
            self.notes += notes
        self.model_bytes = self.itemsize * self._model.size
        # Torch's first pass is slow, and should not be on the clock.
        self._model.rehearse()
        self._batcher = Batcher(torch.cat) if settings.batch_nodes else None
        if settings.batch_nodes:
            self._model.rehearse_together()
            self.notes.append(BATCHING_NOTE)

    def share(self, rank: int) -> LabelledShard:
        from runners.tasks.classification.shards import BinaryShard, MulticlassShard

        train, rows = self._data.train, self._data.shards[rank]
        kind = BinaryShard if self._data.preprocessing.labelling.positive else MulticlassShard
        inputs, labels = self._inputs(train.features[rows]), train.labels[rows]
        shard = kind(self.settings.seed, rank, inputs, labels, self._model, self.options.augment)
        shard.batcher = self._batcher
        return shard

    def snapshot(self, state: State) -> tuple[Array, ...]:
        return (state.x, *state.buffers)

    def is_finite(self, state: State) -> Tensor | bool:
        total = state.x.sum()
        # Reading a number is the quicker test on the CPU, but would wait for a GPU.
        return math.isfinite(total.item()) if total.is_cpu else total.isfinite()

    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x.cpu().numpy() for x, *_ in snapshots]
        mean = average(vectors)
        self._model.load_mean(mean, [snapshot[1:] for snapshot in snapshots])
        scores = {split: self._model.score_all(inputs).cpu().numpy() for split, (inputs, _) in self._held_out.items()}
        metrics = {
            f"{split}_{name}": value
            for split, (_, labels) in self._held_out.items()
            for name, value in self._judge(scores[split], labels).items()
        }
        metrics["consensus_distance"] = consensus_distance(vectors, mean)
        if self.settings.gradient_norm:
            metrics["gradient_norm"] = self._gradient_norm()

        def files() -> dict[str, str]:
            return {PREPROCESSING: seal(self._data.preprocessing.model_dump()), **self._files(scores["test"])}

        return Evaluation(metrics, self._model.weights(), files)

    def describe(self) -> dict[str, str]:
        splits = {"training": self._data.train, "validation": self._data.validation, "test": self._data.test}
        return {
            "model": f"{self._model_name}, {self._model.size:,} parameters, {format_bytes(self.model_bytes)}",
            **{
                f"{name} rows": f"{len(split.labels):,}, {self._census(split.labels)}"
                for name, split in splits.items()
                if split is not None
            },
            "rows a node": format_spread([len(shard) for shard in self._data.shards]),
        }

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Path, top: int | None) -> Prediction:
        from runners.tasks.classification.flat_model import FlatModel, fit_weights
        from runners.tasks.classification.inputs import Inputs
        from runners.tasks.classification.preprocessing import Preprocessing, read_for_prediction

        preprocessing = run.read_record(PREPROCESSING, Preprocessing)
        new, labelling = read_for_prediction(data, preprocessing), preprocessing.labelling
        model = FlatModel(
            settings.model, preprocessing.input_shape, settings.seed, settings.device.open(), labelling.outputs
        )
        model.set_weights(fit_weights(run.path, model.weights(), new_head=False)[0])
        scores = model.score_all(Inputs(new.features, preprocessing, model.device)).cpu().numpy()
        if not np.isfinite(scores).all():
            row = np.argwhere(~np.isfinite(scores))[0, 0] + 1
            raise InputError(
                f"{data}: the score of row {row} is not finite; its values lie far outside the training data's"
            )
        names = ["row", *range(1, len(scores) + 1)] if new.names is None else ["file", *new.names]
        metrics = {} if new.labels is None else cls._judge(scores, new.labels)
        if new.labels is not None and None in metrics.values():
            lacking = "negative" if new.labels.any() else "positive"
            new.notes.append(f"{data.name} has no {lacking} row, so not all metrics are defined")
        return Prediction(cls._predictions(names, scores, labelling.classes, top), metrics, new.notes)

    @classmethod
    def guides(cls, metric: str, groups: list[list[Curve]]) -> list[Guide]:
        """The two terms of DSCGDM's bound on the squared norm. Their constants are unknown, so only slopes count."""
        tables = [table for curves in groups for _, table in curves if len(table.get(metric, ())) > 2]
        if metric not in GRADIENT_NORM or not tables:
            return []
        longest = max(tables, key=lambda table: table["step"][-1])
        # From the peak on: near its random start a model's scores are flat, and so is the objective.
        peak = 1 + longest[metric][1:].argmax()
        steps, start = longest["step"][peak:], longest[metric][peak]
        terms = {"1/\N{SQUARE ROOT}T": -0.25, "1/T": -0.5}
        return [Guide(f"squared norm as {term}", steps, start * (steps / steps[0]) ** n) for term, n in terms.items()]

    @staticmethod
    @abstractmethod
    def _judge(scores: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
        """The headline metric first."""

    @staticmethod
    @abstractmethod
    def _predictions(names: list[Any], scores: np.ndarray, classes: list[str], top: int | None) -> Iterator[list[Any]]:
        """`names` is the table's first column, with its heading."""

    @abstractmethod
    def _census(self, labels: np.ndarray) -> str:
        """What the plan says of a split's labels."""

    def _objective_gradient(self, shard: LabelledShard, scores: Tensor, labels: Tensor) -> Tensor:
        """The exact gradient of a node's objective at the scores of all its rows."""
        return shard.loss_gradient(scores, labels)

    def _files(self, test_scores: np.ndarray) -> dict[str, str]:
        return {}

    def _inputs(self, features: Any) -> Inputs:
        from runners.tasks.classification.inputs import Inputs

        return Inputs(features, self._data.preprocessing, self._model.device)

    @cached_property
    def _held_out(self) -> dict[str, tuple[Inputs, np.ndarray]]:
        splits = {"test": self._data.test, "val": self._data.validation}
        return {name: (self._inputs(split.features), split.labels) for name, split in splits.items() if split}

    def _gradient_norm(self) -> float:
        """Of the mean of the nodes' objectives, at the loaded weights."""
        total = self._model.start[0].new_zeros(self._model.size)
        for shard in map(self.share, range(self.settings.nodes)):
            if shard.rows:
                shard.add_exact_gradient(total, partial(self._objective_gradient, shard))
        return float(total.norm()) / self.settings.nodes
