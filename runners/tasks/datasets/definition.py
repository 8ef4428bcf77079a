"""Training any torch module on any map-style Dataset, with any loss."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

import numpy as np

from algorithms.base import Direction, usual_direction
from algorithms.descent import State
from netsim.errors import InputError
from netsim.payloads import Array
from runners.common.formatting import format_spread
from runners.common.metrics import Metric, Metrics
from runners.common.user_code import load_reference, problem_with_class, running_user_code
from runners.storage.results import RunFolder
from runners.tasks.base import CONSENSUS_DISTANCE, GRADIENT_NORM, Evaluation, Prediction, TaskSettings
from runners.tasks.datasets.torch_task import GivenTask, TorchTask
from runners.tasks.modules.definition import ModuleTask
from runners.tasks.modules.models import TasksModel, UserModel

if TYPE_CHECKING:
    from runners.tasks.datasets.learner import DatasetShard, Learner
    from runners.tasks.datasets.splits import Items, Splits

SPLIT_WORDS = {"test": "test", "val": "validation", "train": "training"}
# train_loss is taken on so many batches of each node, so that watching a large run stays cheap.
WATCHED_BATCHES = 4
# Where a step takes a node's whole shard, evaluation takes so many items at a time.
EVALUATED_AT_ONCE = 1024
MOST_OUTPUTS = 10_000


class DatasetTask(ModuleTask):
    """Any torch module, map-style Dataset and loss function, passed through the Python API."""

    name = "dataset"
    data_options: ClassVar[type[TorchTask]] = GivenTask
    default_model = TasksModel.name
    heeds: ClassVar = {"gradient_norm", "batch_nodes", "evaluate_nodes"}
    metrics = Metrics(
        CONSENSUS_DISTANCE | GRADIENT_NORM,
        loss=Metric("loss", "min"),
        **{f"{split}_loss": Metric(f"{word} loss", "min") for split, word in SPLIT_WORDS.items()},
    )
    predicts_with: ClassVar = {"data", "algorithm.batch_size"}
    not_exported = (
        "your own code prepares and calls its module; load model.safetensors into that, and give it to torch.export"
    )
    predicts_objects = True
    options: TorchTask

    def __init__(self, settings: TaskSettings) -> None:
        from runners.tasks.datasets.learner import keyed
        from runners.tasks.modules.flat_module import CPU_DEVICE

        super().__init__(settings)
        self.device = settings.device.open()
        # So that data which the task generates are the same in every process.
        with keyed(settings.seed % 2**32, CPU_DEVICE):
            self._splits = self._split()
        self._shards = {rank: self._open_shard(rank) for rank in settings.ranks}
        self._held_out = self._open_held_out(range(settings.nodes)) if 0 in settings.ranks else {}
        scored = settings.ranks if settings.evaluate_nodes else ()
        self._own_held_out = {rank: self._open_held_out(range(rank, rank + 1)) for rank in scored}
        self._learner = self._build_learner(settings, self._build_module, self._shards[settings.ranks[0]])
        self._adopt(self._learner.flat)
        self.warnings += self._learner.rehearse()
        if 0 in settings.ranks and "test" not in self._held_out:
            self.notes.append("there is no test set, so no test_loss; give data.test_path, or data.test_share")

    @classmethod
    def define(cls, metric: str) -> Metric | None:
        split, _, name = metric.partition("_")
        if metric in cls.metrics or split not in ("test", "val"):
            return cls.metrics.get(metric)
        direction = cls.data_options.metric_directions.get(name) or usual_direction(name)
        return Metric(f"{SPLIT_WORDS[split]} {name.replace('_', ' ')}", direction)

    @functools.cached_property
    def goals(self) -> list[str]:  # type: ignore[override]
        self._flat.load(*self._flat.start, training=False)
        judged = [*self._judge(self._held_out), "train_loss"]
        return [*judged, *["gradient_norm"] * self.settings.gradient_norm, *self._of_nodes(judged)]

    def can_pool(self) -> bool:
        return not self._splits.is_by_node()

    def share(self, rank: int) -> DatasetShard:
        from runners.tasks.datasets.learner import DatasetShard

        return DatasetShard(self.settings.seed, rank, self._shards.get(rank) or self._open_shard(rank), self._learner)

    def snapshot(self, share: DatasetShard, state: State) -> tuple[Array, ...]:
        """Each node takes its training loss itself, as no other loads its items."""
        return np.array(self._train_loss(share, state)), *super().snapshot(share, state)

    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        weights, distance = self._load_mean([snapshot[1:] for snapshot in snapshots])
        metrics = self._judge(self._held_out)
        metrics["train_loss"] = sum(float(loss) for loss, *_ in snapshots) / len(snapshots)
        metrics["consensus_distance"] = distance
        if self.settings.gradient_norm:
            metrics["gradient_norm"] = self._gradient_norm()
        return Evaluation(metrics, weights)

    def evaluate_node(self, share: DatasetShard, state: State) -> dict[str, float | None]:
        self._flat.load(state.x, state.buffers, training=False)
        return self._judge(self._own_held_out[share.rank]) | {"train_loss": self._train_loss(share, state)}

    def describe(self) -> dict[str, str]:
        counts = {split: sum(len(items.indices) for items in parts) for split, parts in self._held_out.items()}
        rows = super().describe() | {f"{SPLIT_WORDS[split]} items": f"{count:,}" for split, count in counts.items()}
        where = "a node" if len(self._shards) == self.settings.nodes else "on rank 0"
        return rows | {f"items {where}": format_spread([len(items.indices) for items in self._shards.values()])}

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Any, top: int | None) -> Prediction:
        from runners.tasks.datasets.splits import whole
        from runners.tasks.modules.weights import load_weights

        if top is not None:
            raise InputError("--top: this task's predictions have no ranking; remove it")
        with running_user_code("prediction_set"):
            dataset = settings.data.prediction_set(data) if isinstance(data, Path) else data
        if not (items := whole("the set to predict", dataset)).indices:
            raise InputError("the set to predict is empty")
        learner = cls._build_learner(settings, lambda: _build(settings), items, settings.data.predict)
        learner.flat.load(*learner.flat.start, training=False)
        load_weights(learner.flat.module, run.path, new_head=False)

        def rows() -> Iterator[list[object]]:
            done = 0
            with learner.evaluating():
                for batch, count in learner.batches([items]):
                    with running_user_code("predict"):
                        columns = _as_columns(settings.data.predict(learner.flat.module, batch), count)
                    if not done:
                        yield ["row", *columns]
                    yield from map(list, zip(range(done + 1, done + count + 1), *columns.values(), strict=True))
                    done += count

        return Prediction(list(rows()), {}, [])

    def _split(self) -> Splits:
        from runners.tasks.datasets.splits import split

        return split(self.options, self.settings.seed, self.settings.nodes)

    def _build_module(self) -> Any:
        return _build(self.settings)

    @staticmethod
    def _build_learner(
        settings: TaskSettings, build: Callable[[], Any], sample: Items, use: Callable[[Any, Any], Any] | None = None
    ) -> Learner:
        """Lazy layers get their sizes from a call of `use`, or else of the loss."""
        from runners.tasks.datasets.learner import Learner, keyed, load_batch
        from runners.tasks.modules.flat_module import CPU_DEVICE, FlatModule

        size = EVALUATED_AT_ONCE if settings.algorithm.batch_size == "all" else settings.algorithm.batch_size

        def probe(module: Any) -> None:
            with keyed(0, CPU_DEVICE):
                batch = load_batch(settings.data, sample, range(min(size, len(sample.indices))), CPU_DEVICE)
            with running_user_code("the model's first pass"):
                (use or settings.data.loss)(module, batch)

        with keyed(settings.seed % 2**32, CPU_DEVICE):
            flat = FlatModule(settings.model, build, probe, settings.seed, settings.device.open())
        return Learner(settings.data, flat, sample, size)

    def _open_shard(self, rank: int) -> Items:
        from netsim.seeding import random_stream
        from runners.tasks.datasets.learner import keyed
        from runners.tasks.modules.flat_module import CPU_DEVICE, torch_seed

        with keyed(torch_seed(random_stream(self.settings.seed, "own set", rank)), CPU_DEVICE):
            items = self._splits.shard(rank)
        if not len(items.indices):
            raise InputError(
                f"node {rank} has no items of {items.name}; give it some, lower topology.nodes, or share them out "
                "more evenly with data.partition"
            )
        return items

    def _open_held_out(self, ranks: range) -> dict[str, list[Items]]:
        from runners.tasks.datasets.learner import keyed
        from runners.tasks.modules.flat_module import CPU_DEVICE

        with keyed((self.settings.seed + 1) % 2**32, CPU_DEVICE):
            return self._splits.held_out(ranks)

    def _train_loss(self, share: DatasetShard, state: State) -> float:
        size = self.algorithm.batch_size
        self._flat.load(state.x, state.buffers, training=False)
        return self._learner.mean_loss([share.items if size == "all" else share.sample(WATCHED_BATCHES * size)])

    def _judge(self, held_out: dict[str, list[Items]]) -> dict[str, float | None]:
        """The loaded weights."""
        metrics: dict[str, float | None] = {}
        for split, parts in held_out.items():
            if not any(len(items.indices) for items in parts):
                continue
            metrics[f"{split}_loss"] = self._learner.mean_loss(parts)
            with self._learner.evaluating(), running_user_code("metrics"):
                found = self.options.metrics(self._flat.module, (batch for batch, _ in self._learner.batches(parts)))
                numbers = {f"{split}_{name}": math.nan if each is None else float(each) for name, each in found.items()}
            if f"{split}_loss" in numbers:
                raise InputError("`metrics` gives 'loss', which is reported anyway; rename it")
            metrics |= {name: value if math.isfinite(value) else None for name, value in numbers.items()}
        return metrics

    def _gradient_norm(self) -> float:
        """Of the mean of the nodes' mean losses on all their items, at the loaded weights and in evaluation mode."""
        from runners.tasks.datasets.learner import checked_loss, keyed

        x, buffers = self._flat.state()
        total = x.new_zeros(len(x))
        with keyed(0, self._flat.device), self._flat.differentiating_in_eval():
            for shard in map(self.share, range(self.settings.nodes)):
                for batch, count in self._learner.batches([shard.items]):
                    self._flat.load(x, buffers, training=False)
                    total += (
                        self._flat.backward(checked_loss(self.options, self._flat.module, batch)) * count / shard.rows
                    )
        return float(total.norm()) / self.settings.nodes


def user_task(reference: str) -> type[DatasetTask]:
    return _task_for(reference, load_reference(reference))


@functools.cache
def _task_for(reference: str, found: Any) -> type[DatasetTask]:
    if not (isinstance(found, type) and issubclass(found, TorchTask)):
        raise InputError(f"{reference} is no task; name a subclass of gossiplab.TorchTask")
    if missing := [name for name in ("train_set", "loss") if getattr(found, name, None) is getattr(TorchTask, name)]:
        raise InputError(f"{reference} lacks the method {' and '.join(missing)}")
    if problem := problem_with_class(found, TorchTask, {}, "and load data in train_set"):
        raise InputError(f"{reference} {problem}")
    if taken := [key for key in found.model_fields if key in vars(TorchTask)]:
        raise InputError(f"{reference} declares {taken[0]} as an option; rename it, or write it without a type")
    if not isinstance(found.metric_directions, dict) or {*found.metric_directions.values()} - {*get_args(Direction)}:
        raise InputError(f'{reference} must give metric_directions as a dict of "min" and "max"')
    return type(found.__name__, (DatasetTask,), {"name": reference, "data_options": found})


def _build(settings: TaskSettings) -> Any:
    from torch import nn

    if not isinstance(settings.model, TasksModel | UserModel):
        raise InputError(f"model.name: {settings.model.name} needs shapes that a Dataset does not tell; give your own")
    with running_user_code("building the model"):
        module = settings.model.build() if isinstance(settings.model, UserModel) else settings.data.build_model()
    if not isinstance(module, nn.Module):
        raise InputError(f"build_model returned a {type(module).__name__}, not a torch.nn.Module")
    # Small steps would be lost in rounding. model.precision is the way to compute in bfloat16.
    return module.float() if any(each.requires_grad and each.itemsize < 4 for each in module.parameters()) else module


def _as_columns(predicted: Any, count: int) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, values in (predicted if isinstance(predicted, Mapping) else {"output": predicted}).items():
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        if array.shape[:1] != (count,) or array[0].size > MOST_OUTPUTS:
            raise InputError(
                f"the prediction {name!r} has shape {array.shape} for {count} items; it needs a row for each, of "
                f"{MOST_OUTPUTS:,} values at most. A task of your own chooses its columns in `predict`"
            )
        table = array.reshape(count, -1).T
        table = table if array.dtype.kind in "biuf" else table.tolist()
        columns |= {str(name) + f"_{place}" * (len(table) > 1): column for place, column in enumerate(table, 1)}
    return columns
