"""Ranking very many labels for each sparse row, with whichever kind of model the method trains."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from algorithms.multilabel.base import LabelModel, LabelTraining, MultilabelMethod, Trained
from algorithms.multilabel.metrics import RANKS, ranking_metrics
from algorithms.multilabel.propensities import inverse_propensities
from algorithms.tasks import Task
from netsim.errors import InputError
from netsim.payloads import Array
from runners.common.annotations import Axes
from runners.common.formatting import format_bytes, format_seconds
from runners.common.metrics import Metric, Metrics
from runners.storage.records import seal
from runners.storage.results import (
    CONVERGENCE_FIGURE,
    LABELS,
    MODEL,
    PREPROCESSING,
    SPARSITY_FIGURE,
    RunFolder,
    read_weights,
)
from runners.storage.saving import csv_text
from runners.tasks.base import Evaluation, Prediction, TaskDefinition, TaskFigure, TaskSettings
from runners.tasks.multilabel.options import MultilabelData

MOST_PREDICTIONS = 500_000_000
RANKING_METRICS = {
    f"{label.lower()}_at_{k}": Metric(f"{label}@{k}", "max") for label in ("P", "nDCG", "PSP") for k in RANKS
}
VALIDATION_METRICS = {
    f"val_{name}": Metric(f"validation {metric.label}", "max") for name, metric in RANKING_METRICS.items()
}
FAMILIES = {"p": "precision", "ndcg": "nDCG", "psp": "propensity-scored precision"}


class Multilabel(TaskDefinition):
    """Extreme classification: each sparse row has a few labels out of very many."""

    name = "multilabel"
    algorithm_base = MultilabelMethod
    data_options = MultilabelData
    metrics = Metrics(
        RANKING_METRICS | VALIDATION_METRICS,
        accuracy=Metric("accuracy", "max"),
        test_accuracy=Metric("test accuracy", "max"),
        val_accuracy=Metric("validation accuracy", "max"),
        nonzero_weights=Metric("non-zero weights", "min"),
        model_bytes=Metric("model size", "min", unit="bytes"),
        prediction_s_per_row=Metric("prediction time", "min", unit="s a row"),
        prediction_cpu_s_per_row=Metric("prediction CPU time", "min", unit="s a row"),
        training_cpu_s=Metric("training CPU time", "min", unit="s"),
    )
    many_labels_a_row = True
    not_exported = (
        "its model is sparse, and no torch module; docs/reference/formats.md describes the arrays in model.safetensors"
    )
    predicts_with: ClassVar = {"algorithm"}
    # Nodes hold no copy of a shared model, and its size is known only at the end.
    model_bytes = 0
    _cpu_at_start = 0.0
    algorithm: MultilabelMethod
    _training: LabelTraining

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self._training, self._shape, labels, *rest = settings.once_a_host(self._prepare)
        self._test, self._preprocessing, self._idf, self.notes, self._validation = rest
        self._training.warm_up()
        self._positives = np.bincount(labels.indices, minlength=labels.shape[1])
        self._propensities = inverse_propensities(labels, self._test.labels.shape[1], *self.options.propensity)
        self.goals = ["test_accuracy"] * self._preprocessing.multiclass + list(RANKING_METRICS)
        if self._validation:
            self.goals += ["val_accuracy"] * self._preprocessing.multiclass + list(VALIDATION_METRICS)
        counts = {
            "training rows without a label": np.count_nonzero(np.diff(labels.indptr) == 0),
            "labels without a training row": np.count_nonzero(self._positives == 0),
            "labels on every training row": np.count_nonzero(self._positives == labels.shape[0]),
            "test labels that training lacks": self._test.labels.shape[1] - labels.shape[1],
        }
        self.notes += [f"{what}: {count:,}; they are kept and counted" for what, count in counts.items() if count]
        self.notes += self._training.notes

    def _prepare(self) -> tuple[Any, ...]:
        """The method's work, and the data set without its training features, which the method has in its own form."""
        from runners.tasks.multilabel.dataset import load_dataset

        dataset = load_dataset(self.options, self.settings.seed)
        features, labels = dataset.train
        training = self.algorithm.prepare(features, labels, self.settings.seed, self.settings.nodes)
        return training, (*features.shape, features.nnz), labels, *dataset[1:]

    @classmethod
    def is_of_test_data(cls, metric: str) -> bool:
        return metric in RANKING_METRICS or super().is_of_test_data(metric)

    def share(self, rank: int) -> Task:
        self._cpu_at_start = self._cpu_at_start or time.process_time()
        return self._training.task(rank)

    def snapshot(self, share: Task, state: Any) -> tuple[Array, ...]:
        return self._training.snapshot(state)

    def progress(self, state: Any) -> tuple[int, int]:
        return self._training.progress(state)

    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        trained = self._training.assemble(snapshots)
        training_cpu_s = time.process_time() - self._cpu_at_start
        arrays, (top, times) = trained.model.to_arrays(), self._rank_test_rows(trained.model)
        metrics = ranking_metrics(top, self._test.labels, self._preprocessing.multiclass, self._propensities)
        if self._validation:
            top, _ = trained.model.top_k(self._validation.features, max(RANKS))
            held_out = ranking_metrics(top, self._validation.labels, self._preprocessing.multiclass, self._propensities)
            metrics |= {f"val_{name}": value for name, value in held_out.items()}
        size = {"nonzero_weights": trained.model.nonzeros, "model_bytes": trained.model.nbytes}
        return Evaluation(
            {"test_accuracy" if name == "accuracy" else name: value for name, value in metrics.items()},
            arrays | {"idf": self._idf},
            lambda: {PREPROCESSING: seal(self._preprocessing.model_dump()), LABELS: self._labels_csv(trained)},
            trained.extras | size | times | {"training_cpu_s": training_cpu_s},
            trained.warnings,
        )

    def describe(self) -> dict[str, str]:
        rows, features, entries = self._shape
        return {
            "training rows": f"{rows:,}, with {entries:,} entries in {features:,} features",
            **({"validation rows": f"{self._validation.features.shape[0]:,}"} if self._validation else {}),
            "test rows": f"{self._test.features.shape[0]:,}",
            "labels": f"{len(self._positives):,}, with a median of {np.median(self._positives):,.0f} positives",
            **self._training.rows,
        }

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Path, top: int | None) -> Prediction:
        from runners.data.sparse_formats import read_sparse
        from runners.data.sparse_rows import describe_misfit
        from runners.tasks.multilabel.dataset import SparsePreprocessing

        preprocessing, arrays = run.read_record(PREPROCESSING, SparsePreprocessing), read_weights(run.path)
        try:
            model, idf = settings.algorithm.model_type().from_arrays(arrays), arrays["idf"]
        except (KeyError, ValueError):
            raise InputError(f"{run.path / MODEL} is damaged, or belongs to another kind of run") from None
        layout = preprocessing.layout
        weighted = layout.features if preprocessing.transform == "tfidf" else 0
        if model.shape != (layout.features, layout.labels) or idf.shape != (weighted,):
            raise InputError(f"{run.path}: {MODEL} and {PREPROCESSING} are of different runs")
        new = read_sparse(data, like=layout)
        first_is_known = bool(layout.attributes) or model.reads_feature(0)
        notes = [*new.notes, *describe_misfit(data.name, new, first_is_known)]
        names = layout.label_names
        shown = min(top or max(RANKS), len(names))
        if shown * new.features.shape[0] > MOST_PREDICTIONS:
            raise InputError(f"--top {top} on {data} would be over {MOST_PREDICTIONS:,} predictions; ask for fewer")
        best, scores = model.top_k(preprocessing.apply(new.features, idf, data), max(shown, *RANKS))

        def rows() -> Iterator[list[object]]:
            yield ["row", *(f"{column}_{place + 1}" for place in range(shown) for column in ("label", "score"))]
            for row in range(len(best)):
                yield [row + 1, *(cell for at in range(shown) for cell in (names[best[row, at]], scores[row, at]))]

        metrics = ranking_metrics(best, new.labels, preprocessing.multiclass) if new.labels.nnz else {}
        return Prediction(rows(), metrics, notes)

    @classmethod
    def figures(cls, run: RunFolder, summary: dict[str, Any]) -> list[TaskFigure]:
        return label_figures(run, summary, cls.metrics)

    def _rank_test_rows(self, model: LabelModel) -> tuple[np.ndarray, dict[str, float]]:
        # The first call loads the compiled kernel, which is no part of predicting.
        model.top_k(self._test.features[:1], 1)
        clocks = {"prediction_s_per_row": time.perf_counter, "prediction_cpu_s_per_row": time.process_time}
        started = {name: clock() for name, clock in clocks.items()}
        top, _ = model.top_k(self._test.features, max(RANKS))
        return top, {name: (clock() - started[name]) / len(top) for name, clock in clocks.items()}

    def _labels_csv(self, trained: Trained) -> str:
        columns = {"label": self._preprocessing.layout.label_names, "positives": self._positives, **trained.by_label}
        return csv_text([columns, *zip(*columns.values(), strict=True)])


def label_figures(run: RunFolder, summary: dict[str, Any], metrics: Metrics) -> list[TaskFigure]:
    def draw_scores(axes: list[Axes]) -> None:
        """In the place of a course of convergence, since the model exists only after the final gather."""
        for panel, (family, label) in zip(axes, FAMILIES.items(), strict=True):
            scores = {
                "top " + name.removeprefix(f"{family}_at_"): np.nan if value is None else value
                for name, value in summary["metrics"].items()
                if name.startswith(f"{family}_at_")
            }
            panel.bar_label(panel.bar(list(scores), list(scores.values()), width=0.6), fmt="%.3f")
            panel.set(xlabel=label, ylim=(0, 1.08))
            panel.grid(False, axis="x")
        axes[0].set_ylabel("on the test rows")

    def draw_sparsity(axes: list[Axes]) -> None:
        """What a label costs follows its positives, and not the size of the data."""
        shown = table["positives"] > 0
        positives = table["positives"][shown]
        for panel, column in zip(axes, columns, strict=True):
            counts = np.maximum(table[column][shown], 1)
            panel.plot(positives, counts, ".", markersize=3, alpha=float(np.clip(500 / len(counts), 0.1, 1)))
            if np.ptp(positives) > 0 and np.ptp(counts) > 0:
                power, scale = np.polyfit(np.log(positives), np.log(counts), 1)
                ends = np.array([positives.min(), positives.max()])
                panel.plot(ends, np.exp(scale) * ends**power, label=f"fit: power {power:.2f}")
                panel.legend(loc="upper left")
            panel.set(xlabel="positive training rows", ylabel=metrics[column].label)

    costs = f"trained in {format_seconds(summary['time_s'])}, {format_bytes(summary['bytes_sent'])} sent"
    figures = [TaskFigure(CONVERGENCE_FIGURE, draw_scores, len(FAMILIES), costs)]
    table = run.read_table(LABELS, without={"label"})
    if columns := list(table)[1:3]:
        figures.append(
            TaskFigure(SPARSITY_FIGURE, draw_sparsity, len(columns), "a point for each label", logarithmic=True)
        )
    return figures
