"""Training a torch model on labelled rows. Each kind of classification adds its loss and its metrics."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from algorithms.batching import Batcher
from algorithms.descent import Descent, State
from algorithms.tasks import Buffers
from netsim.errors import InputError
from netsim.payloads import Array
from runners.common.formatting import format_bytes, format_spread
from runners.common.user_code import short_name
from runners.scenario.schema import Scenario
from runners.storage.records import seal
from runners.storage.results import PREPROCESSING
from runners.tasks.averaging import average, consensus_distance
from runners.tasks.base import Evaluation, Workload
from runners.tasks.classification.dataset import load_dataset
from runners.tasks.classification.flat_model import FlatModel
from runners.tasks.classification.inputs import Inputs
from runners.tasks.classification.options import LabelledData
from runners.tasks.classification.saved_weights import fit_weights
from runners.tasks.classification.task import LabelledShard
from runners.tasks.devices import DeviceRequest

BATCHING_NOTE = (
    "batch_nodes: in simulation, the model's last bits depend on which nodes compute at the same time; "
    "under MPI each node computes alone, as without this key"
)


class ClassificationWorkload(Workload):
    shard_type: ClassVar[type[LabelledShard]]
    metric_names: ClassVar[tuple[str, ...]]
    """What `_judge` gives, the headline first."""

    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__()
        assert scenario.model is not None
        self._scenario = scenario
        self._options = cast(LabelledData, scenario.data)
        self._algorithm = cast(Descent, scenario.algorithm)
        self.device = device.open()
        self._data = load_dataset(self._options, scenario.seed, scenario.topology.nodes)
        splits = ["test"] + ["val"] * (self._data.validation is not None)
        self.goals = [f"{split}_{metric}" for split in splits for metric in self.metric_names]
        self.goals += ["gradient_norm"] * scenario.gradient_norm
        self.notes += self._data.notes
        self.warnings += self._data.warnings

        shape, outputs = self._data.preprocessing.input_shape, self._data.preprocessing.labelling.outputs
        self._model = FlatModel(scenario.model, shape, scenario.seed, self.device, outputs)
        self._model_name = short_name(scenario.model.name)
        if self._algorithm.batch_size == 1 and self._model.has_batch_norm:
            raise InputError(f"algorithm.batch_size: {self._model_name} has BatchNorm, which needs 2 rows or more")
        if scenario.model.start_from is not None:
            weights, notes = fit_weights(scenario.model.start_from, self._model.weights(), new_head=True)
            self._model.set_weights(weights)
            self.notes += notes
        self._start = self._model.state()
        self.model_bytes = 4 * self._model.size
        # Torch's first pass is slow, and should not be on the clock.
        self._model.rehearse()
        self._batcher = Batcher(torch.cat) if scenario.batch_nodes else None
        if scenario.batch_nodes:
            self._model.rehearse_together()
            self.notes.append(BATCHING_NOTE)

    def task(self, rank: int) -> LabelledShard:
        inputs, labels = self._shard(rank)
        seed, augment = self._scenario.seed, self._options.augment
        shard = self.shard_type(seed, rank, inputs, labels, self._model, self._start, augment)
        shard.batcher = self._batcher
        return shard

    def show(self, state: State) -> tuple[Array, ...]:
        return (state.x, *state.buffers)

    def is_finite(self, state: State) -> Tensor | bool:
        total = state.x.sum()
        # Reading a number is the quicker test on the CPU, but would wait for a GPU.
        return math.isfinite(total.item()) if total.is_cpu else total.isfinite()

    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        vectors = [x.cpu().numpy() for x, *_ in shown]
        mean = average(vectors)
        self._model.load(torch.from_numpy(mean), self._average_buffers([buffers[1:] for buffers in shown]))
        scores = {split: self._model.score_all(inputs).cpu().numpy() for split, (inputs, _) in self._held_out.items()}
        metrics = {
            f"{split}_{name}": value
            for split, (_, labels) in self._held_out.items()
            for name, value in zip(self.metric_names, self._judge(scores[split], labels), strict=True)
        }
        metrics["consensus_distance"] = consensus_distance(vectors, mean)
        if self._scenario.gradient_norm:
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

    @abstractmethod
    def _judge(self, scores: np.ndarray, labels: np.ndarray) -> Sequence[float | None]: ...

    @abstractmethod
    def _objective_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The exact gradient of a node's objective at the scores of all its rows."""

    @abstractmethod
    def _census(self, labels: np.ndarray) -> str:
        """What the plan says of a split's labels."""

    def _files(self, test_scores: np.ndarray) -> dict[str, str]:
        return {}

    @cached_property
    def _held_out(self) -> dict[str, tuple[Inputs, np.ndarray]]:
        return {
            name: (Inputs(split.features, self._data.preprocessing, self._model.device), split.labels)
            for name, split in {"test": self._data.test, "val": self._data.validation}.items()
            if split is not None
        }

    def _shard(self, rank: int) -> tuple[Inputs, np.ndarray]:
        train, rows = self._data.train, self._data.shards[rank]
        return Inputs(train.features[rows], self._data.preprocessing, self._model.device), train.labels[rows]

    def _average_buffers(self, by_node: Sequence[Buffers]) -> Buffers:
        """Over the nodes that have trained: one that only relays still holds BatchNorm's first statistics."""
        initial = self._start[1]
        trained = [buffers for buffers in by_node if not all(map(torch.equal, buffers, initial))] or [initial]
        return tuple(
            torch.from_numpy(average([copy.cpu().numpy() for copy in copies])) if first.is_floating_point() else first
            for copies in zip(*trained, strict=True)
            for first in copies[:1]
        )

    def _gradient_norm(self) -> float:
        """Of the mean of the nodes' objectives on all their rows, at the loaded weights, in evaluation mode."""
        x, buffers = self._model.state()
        total = torch.zeros_like(x)
        for rank in range(len(self._data.shards)):
            inputs, labels = self._shard(rank)
            if inputs.count:
                scores = self._model.score_all(inputs)
                at_scores = self._objective_gradient(scores, torch.from_numpy(labels).to(scores.device))
                for batch in inputs.batches():
                    total += self._model.forward(x, buffers, batch, 0, training=False).backward(at_scores[: len(batch)])
                    at_scores = at_scores[len(batch) :]
        return float(total.norm()) / len(self._data.shards)
