"""Training a linear classifier for each of very many labels."""

import io
import time
from collections.abc import Sequence
from typing import cast

import numpy as np

from algorithms.ppdsparse.method import LabelState, OneVersusAll
from algorithms.ppdsparse.model import SparseModel
from algorithms.ppdsparse.plan import LabelTask, Plan
from algorithms.ppdsparse.problem import BlockResult, assemble_model
from netsim.payloads import Array
from runners.scenario.schema import Scenario
from runners.storage.records import seal
from runners.storage.results import LABELS, PREPROCESSING
from runners.storage.saving import write_csv
from runners.tasks.base import Evaluation, Workload
from runners.tasks.devices import DeviceRequest
from runners.tasks.multilabel.dataset import load_dataset
from runners.tasks.multilabel.metrics import inverse_propensities
from runners.tasks.multilabel.options import MultilabelData
from runners.tasks.multilabel.scoring import RANKS, ranking_metrics


class MultilabelWorkload(Workload):
    # Nodes hold no copy of a shared model, and its size is known only at the end.
    model_bytes = 0

    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        super().__init__()
        options, algorithm = cast(MultilabelData, scenario.data), cast(OneVersusAll, scenario.algorithm)
        self._seed = scenario.seed
        self._stops_early = getattr(algorithm, "preset", None) == "fast"
        train, self._test, self._preprocessing, self._idf, notes = load_dataset(options, scenario.seed)
        self.notes += notes
        self._shape = *train.features.shape, train.features.nnz
        self._propensities = inverse_propensities(train.labels, self._test.labels.shape[1], *options.propensity)
        self.goals = ["test_accuracy"] * self._preprocessing.multiclass
        self.goals += [f"{family}_at_{k}" for family in ("p", "ndcg", "psp") for k in RANKS]
        problem = algorithm.problem(train.features, train.labels, scenario.seed)
        problem.warm_up()
        self._plan = Plan(problem, scenario.topology.nodes, algorithm.threads)
        counts = {
            "training rows without a label": np.count_nonzero(np.diff(train.labels.indptr) == 0),
            "labels without a training row": np.count_nonzero(problem.positives == 0),
            "labels on every training row": np.count_nonzero(problem.positives == train.labels.shape[0]),
            "test labels that training lacks": self._test.labels.shape[1] - train.labels.shape[1],
        }
        self.notes += [f"{what}: {count:,}; they are kept and counted" for what, count in counts.items() if count]
        if (idle := scenario.topology.nodes - len(self._plan.chunks)) > 0:
            self.notes.append(f"the labels make {len(self._plan.chunks):,} pieces of work, so {idle:,} nodes get none")

    def task(self, rank: int) -> LabelTask:
        return LabelTask(self._seed, rank, self._plan)

    def show(self, state: LabelState) -> tuple[Array, ...]:
        return tuple(array for result in state.results for array in result)

    def progress(self, state: LabelState) -> tuple[int, int]:
        labels_before = self._plan.labels_before
        return int(labels_before[-1 if state.done else state.schedule.passed]), int(labels_before[-1])

    def evaluate(self, shown: Sequence[tuple[Array, ...]]) -> Evaluation:
        gathered, width = shown[0], len(BlockResult._fields)
        results = [BlockResult(*gathered[start : start + width]) for start in range(0, len(gathered), width)]
        model = assemble_model(results, self._plan.problem.feature_count)
        top, seconds_a_row = self._predict(model)
        unconverged = sum(int(np.count_nonzero(~result.converged)) for result in results)
        warnings = []
        if unconverged and not self._stops_early:
            warnings.append(f"{unconverged:,} labels did not converge; set data.transform, or lower algorithm.c")
        metrics = ranking_metrics(top, self._test.labels, self._preprocessing.multiclass, self._propensities)
        return Evaluation(
            {"test_accuracy" if name == "accuracy" else name: value for name, value in metrics.items()},
            model.to_arrays() | {"idf": self._idf},
            lambda: {PREPROCESSING: seal(self._preprocessing.model_dump()), LABELS: self._labels_csv(results)},
            {"nonzero_weights": model.weights.nnz, "model_bytes": model.nbytes, "prediction_s_per_row": seconds_a_row},
            warnings,
        )

    def describe(self) -> dict[str, str]:
        rows, features, entries = self._shape
        problem = self._plan.problem
        return {
            "training rows": f"{rows:,}, with {entries:,} entries in {features:,} features",
            "test rows": f"{self._test.features.shape[0]:,}",
            "labels": f"{len(problem.positives):,}, with a median of {np.median(problem.positives):,.0f} positives",
            **({"search": search} if (search := getattr(problem, "search", None)) else {}),
        }

    def _predict(self, model: SparseModel) -> tuple[np.ndarray, float]:
        # The first call loads the compiled kernel, which is no part of predicting.
        model.top_k(self._test.features[:1], 1)
        started = time.perf_counter()
        top, _ = model.top_k(self._test.features, max(RANKS))
        return top, (time.perf_counter() - started) / len(top)

    def _labels_csv(self, results: list[BlockResult]) -> str:
        names, positives = self._preprocessing.layout.label_names, self._plan.problem.positives
        rows = sorted(
            row
            for each in results
            for row in np.column_stack([each.labels, each.weight_counts, each.active_rows, each.converged]).tolist()
        )
        text = io.StringIO()
        header = "label", "positives", "nonzero_weights", "active_rows", "converged"
        write_csv([header, *([names[label], positives[label], *rest] for label, *rest in rows)], text)
        return text.getvalue()
