"""Training a torch model on labelled rows. Each such task adds its loss and its metrics."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from algorithms.batching import Batcher
from algorithms.descent import State
from algorithms.tasks import BinaryTask
from netsim.errors import InputError
from netsim.payloads import Array, Payload
from runners.common.formatting import format_spread
from runners.common.metrics import LONE, MEAN_NODE, Metric, Metrics
from runners.common.user_code import running_user_code
from runners.data.site_files import SiteFiles
from runners.storage.records import seal
from runners.storage.results import PREPROCESSING, RunFolder
from runners.tasks.base import (
    CONSENSUS_DISTANCE,
    GRADIENT_NORM,
    Curve,
    Evaluation,
    Guide,
    Prediction,
    Standalone,
    TaskSettings,
)
from runners.tasks.modules.definition import ModuleTask
from runners.tasks.supervised.options import LabelledData

if TYPE_CHECKING:
    from torch import Tensor

    from runners.tasks.stacked.shares import StackedTask
    from runners.tasks.supervised.dataset import Dataset, Split
    from runners.tasks.supervised.inputs import Inputs
    from runners.tasks.supervised.labelling import Census
    from runners.tasks.supervised.preprocessing import Preprocessing
    from runners.tasks.supervised.row_model import RowModel
    from runners.tasks.supervised.shards import LabelledShard

# Rows are kept as float32, which has every whole number up to this.
LARGEST_ID = 2**24
GRADIENT = "gradient"


def on_each_split(**judged: Metric) -> Metrics:
    """Without a split, they are a prediction's."""
    splits = {"test_": "test ", "val_": "validation "}
    words = {"": ""} | splits | {LONE + prefix: f"lone models' {word}" for prefix, word in splits.items()}
    return Metrics(
        CONSENSUS_DISTANCE | GRADIENT_NORM,
        **{
            prefix + name: metric._replace(label=word + metric.label)
            for prefix, word in words.items()
            for name, metric in judged.items()
        },
    )


def with_columns(numbered_rows: Iterator[list[Any]], columns: Mapping[str, Sequence[Any]]) -> Iterator[list[Any]]:
    """They go last, so that the others are in the same places for any file."""
    header = next(numbered_rows)
    yield [*header, *(f"{name} (data)" if name in header else name for name in columns)]
    for row in numbered_rows:
        yield [*row, *(column[row[0] - 1] for column in columns.values())]


def _trained_model(run: RunFolder, settings: TaskSettings, preprocessing: Preprocessing) -> RowModel:
    from runners.tasks.modules.weights import load_weights
    from runners.tasks.supervised.row_model import RowModel

    outputs = preprocessing.labelling.outputs
    model = RowModel(settings.model, preprocessing.input_shape, settings.seed, settings.device.open(), outputs)
    model.load(*model.start, training=False)
    load_weights(model.module, run.path, new_head=False)
    return model


class Supervised(ModuleTask):
    default_model = "mlp"
    heeds: ClassVar = {"gradient_norm", "batch_nodes", "evaluate_nodes"}
    squashes_scores: ClassVar[bool] = True
    """Whether its loss begins with a sigmoid or a softmax."""
    _data: Dataset

    def __init__(self, settings: TaskSettings) -> None:
        import torch

        from runners.tasks.supervised.preprocessing import Preprocessing
        from runners.tasks.supervised.row_model import RowModel

        def build(options: LabelledData) -> None:
            self._data = self._load(options, earlier)
            shape, outputs = self._data.preprocessing.input_shape, self._data.preprocessing.labelling.outputs
            self._model = RowModel(settings.model, shape, settings.seed, self.device, outputs)

        super().__init__(settings)
        self.device = settings.device.open()
        earlier = self._earlier_record(Preprocessing)
        if isinstance(files := self.options.path, SiteFiles):
            by_name = files.names and not self.options.pool
            self._places = self._match_shares(files.names) if by_name else list(range(len(files.paths)))
            self.own_sites = self._places if self.options.pool else [self._places[rank] for rank in settings.ranks]
        build(self.options)
        if self._model.reads_ids and self._data.preprocessing.standardised:
            if self.options.standardise:
                raise InputError(f"data.standardise: {self._model.name} looks its inputs up as ids; set it to false")
            build(self.options.model_copy(update={"standardise": False}))
            self.notes.append(f"{self._model.name} looks its inputs up as ids, so no column is standardised")
        if self._model.takes_integers:
            self._check_ids()
        if self._data.shard_names:
            self._data = self._data.in_order(self._match_shares(self._data.shard_names))
        self.node_rows = [share.rows for share in self._data.shares]
        self.notes += self._data.notes
        splits = "test_", *["val_"] * (self._data.validation is not None)
        judged = [name for name in self.metrics if name.startswith(splits)]
        self.goals = [*judged, *["gradient_norm"] * settings.gradient_norm, *self._of_nodes(judged)]
        self._loaded: dict[tuple[str, int | None], tuple[Inputs, np.ndarray]] = {}
        if self.algorithm.batch_size == 1 and self._model.has_batch_norm:
            raise InputError(f"algorithm.batch_size: {self._model.name} has BatchNorm, which needs 2 rows or more")
        self._adopt(self._model)
        self.warnings += self._data.warnings + self._model.find_hazards(self.squashes_scores)
        if settings.batch_nodes and (reason := self._model.why_not_together()):
            self.notes.append(
                f"batch_nodes: each node's pass through {self._model.name} is its own call, since {reason}"
            )
        else:
            self.batches_gradients = settings.batch_nodes
        self._batcher = Batcher(torch.cat) if self.batches_gradients else None

    @classmethod
    def check(cls, settings: TaskSettings) -> None:
        super().check(settings)
        if not isinstance(files := getattr(settings.data, "path", None), SiteFiles):
            return
        if settings.data.pool and settings.nodes != 1:
            raise InputError("data.pool: one node takes all sites' rows; set topology.nodes = 1")
        if not settings.data.pool and (count := len(files.paths)) != settings.nodes:
            mend = "data.pool = true to train one node on all" if settings.nodes == 1 else f"topology.nodes = {count}"
            raise InputError(f"data.path lists {count} sites, and topology.nodes is {settings.nodes}; set {mend}")

    def _load(self, options: LabelledData, earlier: Preprocessing | None) -> Dataset:
        from runners.tasks.supervised.dataset import load_dataset
        from runners.tasks.supervised.sites import SiteLoader

        settings = self.settings
        if not isinstance(options.path, SiteFiles):
            return load_dataset(options, settings.seed, settings.nodes, earlier)
        return SiteLoader(options, self.own_sites, settings.others.exchange).load(settings.seed, self._places, earlier)

    def share(self, rank: int) -> LabelledShard:
        from runners.tasks.supervised.shards import SHARDS

        train, rows = self._data.train, self._data.shards[rank]
        inputs, labels = (
            self._inputs(train.features[rows]),
            self._data.preprocessing.labelling.encode(train.labels[rows]),
        )
        shard = SHARDS[self.name](self.settings.seed, rank, inputs, labels, self._model, self.options.augment)
        shard.batcher = self._batcher
        return shard

    def stack(self, shares: Sequence[Any]) -> StackedTask:
        from runners.tasks.supervised.stacked_shards import Pool, StackedBinaryShards, StackedShards

        if not self.batches_gradients or self.options.augment:
            return super().stack(shares)
        train, shards = self._data.train, self._data.shards
        rows, starts = np.concatenate(shards), np.cumsum([0, *map(len, shards)])
        labels = self._data.preprocessing.labelling.encode(train.labels[rows])
        pool = Pool(self._inputs(train.features[rows]), labels, starts, self._model)
        return (StackedBinaryShards if isinstance(shares[0], BinaryTask) else StackedShards)(shares, pool)

    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        weights, distance = self._load_mean(snapshots)
        tallies = self._tallies(of_sites := self._ask_sites())
        metrics = self._judge_splits(tallies) | {"consensus_distance": distance}
        if self.settings.gradient_norm:
            total: Any = sum(of_sites.get(GRADIENT) or [self._gradient()])
            metrics["gradient_norm"] = float(total.norm()) / self.settings.nodes
        owners = max(len(split.owned) for split in self._held_out.values()) * self.settings.evaluate_nodes
        pooled = [self._judge_own(site) for site in range(owners * self._pools)]
        if owners and self.settings.alone:
            metrics |= self._judge_lone(snapshots)
        return Evaluation(metrics, weights, lambda: self._files(tallies["test"]), of_pooled_sites=pooled)

    def answer(self, question: Payload) -> Payload:
        x, *buffers = question
        self._model.load(x, tuple(buffers), training=False)
        return self._site_report(*self.settings.ranks)

    def evaluate_node(self, share: LabelledShard, state: State) -> dict[str, float | None]:
        self._model.load(state.x, state.buffers, training=False)
        return self._judge_own(None if self._pools else share.rank)

    def model_files(self) -> dict[str, str]:
        return {PREPROCESSING: seal(self._data.preprocessing.model_dump())}

    def describe(self) -> dict[str, str]:
        splits = {"training": self._data.train, "validation": self._data.validation, "test": self._data.test}
        own = [site.rows for site in self._data.test.of_sites] or [len(rows) for rows in self._data.test.owned]
        each = "test rows a site" if self._pools else "test rows a node"
        return {
            **super().describe(),
            **{
                f"{name} rows": f"{(census := split.census).rows:,}, {self._describe_labels(census)}"
                for name, split in splits.items()
                if split is not None
            },
            "rows a node": format_spread(list(self.node_rows)),
            **({each: format_spread(own) if own else "all"} if self.settings.evaluate_nodes else {}),
        }

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Path, top: int | None) -> Prediction:
        from runners.tasks.supervised.inputs import Inputs
        from runners.tasks.supervised.preprocessing import Preprocessing, read_for_prediction

        preprocessing = run.read_record(PREPROCESSING, Preprocessing)
        new, labelling = read_for_prediction(data, preprocessing), preprocessing.labelling
        model = _trained_model(run, settings, preprocessing)
        with running_user_code(f"the model's pass over {data}"):
            scores = labelling.decode(model.score_all(Inputs(new.features, preprocessing, model.device)).cpu().numpy())
        if not np.isfinite(scores).all():
            row = np.argwhere(~np.isfinite(scores))[0, 0] + 1
            raise InputError(
                f"{data}: the score of row {row} is not finite; its values lie far outside the training data's"
            )
        names = ["row", *range(1, len(scores) + 1)] if new.names is None else ["file", *new.names]
        rows = cls._predictions(names, scores, labelling, top)
        metrics = {} if new.labels is None else cls._judge([cls._tally(scores, new.labels)])
        if new.labels is not None and None in metrics.values():
            lacking = "negative" if new.labels.any() else "positive"
            new.notes.append(f"{data.name} has no {lacking} row, so not all metrics are defined")
        return Prediction(with_columns(rows, new.passed_on) if new.passed_on else rows, metrics, new.notes)

    @classmethod
    def standalone(cls, run: RunFolder, settings: TaskSettings) -> Standalone:
        from runners.tasks.supervised.preprocessing import Preprocessing
        from runners.tasks.supervised.standalone import standalone

        preprocessing = run.read_record(PREPROCESSING, Preprocessing)
        return standalone(_trained_model(run, settings, preprocessing), preprocessing)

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
    def _tally(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The least that the metrics need to know of some rows, of which there may be none. It may leave a site."""

    @staticmethod
    @abstractmethod
    def _judge(tallies: Sequence[np.ndarray]) -> dict[str, float | None]:
        """All their rows together. The headline metric first."""

    @staticmethod
    @abstractmethod
    def _predictions(names: list[Any], scores: np.ndarray, labelling: Any, top: int | None) -> Iterator[list[Any]]:
        """`names` is the table's first column, with its heading."""

    @abstractmethod
    def _describe_labels(self, census: Census) -> str:
        """What the plan says of a split's labels."""

    def _objective_gradient(self, shard: LabelledShard, scores: Tensor, labels: Tensor) -> Tensor:
        """The exact gradient of a node's objective at the scores of all its rows."""
        return shard.loss_gradient(scores, labels)

    def _files(self, test_tallies: Sequence[np.ndarray]) -> dict[str, str]:
        return {}

    def _check_ids(self) -> None:
        ids = self._data.train.features
        if not isinstance(ids, np.ndarray) or (ids % 1).any() or np.abs(ids).max() >= LARGEST_ID:
            raise InputError(
                f"model.name: {self._model.name} takes only whole numbers, and not all the data's are, or not below "
                f"{LARGEST_ID:,}; leave the other columns out with data.ignore, or convert the ids inside the model"
            )

    def _inputs(self, features: Any) -> Inputs:
        from runners.tasks.supervised.inputs import Inputs

        return Inputs(features, self._data.preprocessing, self._model.device)

    @property
    def _held_out(self) -> dict[str, Split]:
        splits = {"test": self._data.test, "val": self._data.validation}
        return {name: split for name, split in splits.items() if split is not None}

    def _score(self, name: str, rank: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """What the loaded weights give the rows of a held-out split, or those of one node; and their labels."""
        if (name, rank) not in self._loaded:
            split = self._held_out[name]
            rows = split if rank is None else split[split.owned[rank]]
            self._loaded[name, rank] = self._inputs(rows.features), rows.labels
        inputs, labels = self._loaded[name, rank]
        return self._data.preprocessing.labelling.decode(self._model.score_all(inputs).cpu().numpy()), labels

    @property
    def _pools(self) -> bool:
        """If so, the held-out rows' owners are the sites, and not the one node."""
        return bool(self.options.pool and self.settings.nodes == 1)

    def _tallies(self, of_sites: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[np.ndarray]]:
        """Of all rows of each held-out split, for the loaded weights."""
        return {name: of_sites.get(name) or [self._tally(*self._score(name))] for name in self._held_out}

    def _judge_splits(self, tallies: Mapping[str, Sequence[np.ndarray]]) -> dict[str, float | None]:
        return {f"{split}_{name}": value for split in tallies for name, value in self._judge(tallies[split]).items()}

    def _judge_own(self, owner: int | None) -> dict[str, float | None]:
        """The loaded weights on an owner's rows of each split, or on all of a split that has no owners."""
        scored = {name: self._score(name, owner if split.owned else None) for name, split in self._held_out.items()}
        return self._judge_splits({name: [self._tally(*each)] for name, each in scored.items() if len(each[1])})

    def _judge_lone(self, snapshots: Sequence[tuple[Any, ...]]) -> dict[str, float | None]:
        """A mean of scores on the sites' own rows could not be compared with a score on all rows together."""
        found = []
        for x, *buffers in snapshots:
            self._model.load(x, tuple(buffers), training=False)
            found.append(self._judge_splits(self._tallies(self._ask_sites())))
        means = self.metrics.over_nodes(found)
        return {LONE + name: means[MEAN_NODE + name] for name in found[0]}

    @property
    def _kept_at_sites(self) -> list[str]:
        """What only the sites can find out about a model."""
        splits = [name for name, split in self._held_out.items() if split.of_sites]
        return splits + [GRADIENT] * bool(self.settings.gradient_norm and self._data.train.of_sites)

    def _ask_sites(self) -> dict[str, Sequence[Any]]:
        """Each site's part of those, for the loaded weights."""
        if not self._kept_at_sites:
            return {}
        x, buffers = self._model.state()
        reports = [*map(self._site_report, self.settings.ranks), *self.settings.others.ask((x, *buffers))]
        return dict(zip(self._kept_at_sites, zip(*reports, strict=True), strict=True))

    def _site_report(self, rank: int) -> tuple[Array, ...]:
        return tuple(
            self._gradient([rank]) if name == GRADIENT else self._tally(*self._score(name, rank))
            for name in self._kept_at_sites
        )

    def _gradient(self, ranks: Sequence[int] = ()) -> Any:
        """Of the sum of these nodes' objectives, or else of all, at the loaded weights."""
        total = self._model.start[0].new_zeros(self._model.size)
        for shard in map(self.share, ranks or range(self.settings.nodes)):
            if shard.rows:
                shard.add_exact_gradient(total, partial(self._objective_gradient, shard))
        return total
