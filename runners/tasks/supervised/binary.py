"""Training a model to rank the positives of an imbalanced data set first, scored by average precision."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from algorithms.auprc.method import ApMethod
from runners.common.annotations import Axes
from runners.common.formatting import format_spread
from runners.common.metrics import Metric
from runners.storage.results import PRECISION_RECALL, PRECISION_RECALL_FIGURE, RunFolder
from runners.tasks.base import TaskFigure, TaskSettings
from runners.tasks.supervised.definition import Supervised, on_each_split
from runners.tasks.supervised.options import BinaryData

if TYPE_CHECKING:
    from torch import Tensor

    from runners.tasks.supervised.labelling import Census
    from runners.tasks.supervised.shards import LabelledShard


class Binary(Supervised):
    """Binary classification of imbalanced data, with the aim of ranking the positive rows first."""

    name = "binary"
    data_options = BinaryData
    heeds: ClassVar = {*Supervised.heeds, "algorithm.positives_per_batch"}
    metrics = on_each_split(ap=Metric("AP", "max"), auroc=Metric("AUROC", "max"))

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self._positives = [share.counts[True] for share in self._data.shares]
        asked = self.algorithm.positives_per_batch
        if short := sum(0 < count < asked for count in self._positives):
            self.warnings.append(
                f"{short} of {len(self._positives)} nodes hold fewer positives than algorithm.positives_per_batch "
                f"({asked}), and use all that they have in each step"
            )

    def describe(self) -> dict[str, str]:
        return super().describe() | {"positives a node": format_spread(self._positives)}

    @classmethod
    def figures(cls, run: RunFolder, summary: dict[str, Any]) -> list[TaskFigure]:
        def draw(axes: list[Axes]) -> None:
            (panel,), curve = axes, run.read_table(PRECISION_RECALL)
            recall, precision = curve["recall"], curve["precision"]
            label = f"test set, AP {cls.metrics['ap'].format(summary['metrics']['test_ap'])}"
            # Drawn as steps, so that the area under the curve is the average precision.
            panel.step([0, *recall], [precision[0], *precision], where="pre", label=label)
            panel.axhline(precision[-1], color="0.5", linestyle=":", linewidth=1, label="random scores")
            panel.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.03))
            panel.legend(loc="best")

        return [TaskFigure(PRECISION_RECALL_FIGURE, draw, width=1.3)] if (run.path / PRECISION_RECALL).exists() else []

    @staticmethod
    def _tally(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The number of positives, their scores, and the negatives'. Sorted, so that no score tells its row."""
        return np.concatenate([[labels.sum()], np.sort(scores[labels]), np.sort(scores[~labels])], dtype=np.float64)

    @staticmethod
    def _judge(tallies: Sequence[np.ndarray]) -> dict[str, float | None]:
        ranking, is_finite = RankedScores.of(tallies), all(np.isfinite(tally).all() for tally in tallies)
        return {"ap": ranking.average_precision() if is_finite else math.nan, "auroc": ranking.auroc()}

    @staticmethod
    def _predictions(names: list[Any], scores: np.ndarray, labelling: Any, top: int | None) -> Iterator[list[Any]]:
        yield [names[0], "score"]
        for row in range(len(scores)) if top is None else np.argsort(-scores, kind="stable")[:top]:
            yield [names[row + 1], scores[row]]

    def _describe_labels(self, census: Census) -> str:
        return f"of which {census.counts[True]:,} positive"

    def _objective_gradient(self, shard: LabelledShard, scores: Tensor, labels: Tensor) -> Tensor:
        if isinstance(self.algorithm, ApMethod):
            return self.algorithm.objective_gradient(scores, labels.to(scores))
        return super()._objective_gradient(shard, scores, labels)

    def _files(self, test_tallies: Sequence[np.ndarray]) -> dict[str, str]:
        has_positives = self._data.test.census.counts[True]
        return {PRECISION_RECALL: RankedScores.of(test_tallies).curve_csv()} if has_positives else {}


class RankedScores:
    """Rows with equal scores count as one threshold, so their order never matters."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        order = np.argsort(-scores, kind="stable")
        ordered = scores[order]
        last_of_tie = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(scores) > 0))
        self._thresholds = ordered[last_of_tie]
        self._hits = np.cumsum(labels[order])[last_of_tie]
        self._taken = last_of_tie + 1
        self._positives = int(np.count_nonzero(labels))
        self._negatives = len(labels) - self._positives

    @classmethod
    def of(cls, tallies: Sequence[np.ndarray]) -> RankedScores:
        labels = [np.arange(len(tally) - 1) < tally[0] for tally in tallies]
        return cls(np.concatenate([tally[1:] for tally in tallies]), np.concatenate(labels))

    def average_precision(self) -> float | None:
        """The mean precision at the positives. Undefined without one."""
        if not self._positives:
            return None
        return float((np.diff(self._hits, prepend=0) * self._hits / self._taken).sum() / self._positives)

    def auroc(self) -> float | None:
        """The chance that a positive outscores a negative, a tie counting half. Undefined without both."""
        if not (self._positives and self._negatives):
            return None
        area = np.trapezoid(np.append(0, self._hits), np.append(0, self._taken - self._hits))
        return float(area / self._positives / self._negatives)

    def curve_csv(self) -> str:
        """Precision and recall at each threshold that gains a positive, and at the lowest."""
        kept = np.diff(self._hits, prepend=0) > 0
        kept[-1] = True
        columns = self._thresholds, self._hits / self._taken, self._hits / self._positives
        rows = np.column_stack(columns)[kept]
        return "threshold,precision,recall\n" + "".join(f"{t:.9g},{p:.9g},{r:.9g}\n" for t, p, r in rows)
