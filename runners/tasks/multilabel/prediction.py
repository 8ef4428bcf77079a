"""The best labels for new rows, from a one-versus-all run's model."""

from collections.abc import Iterator
from pathlib import Path

from algorithms.ppdsparse.model import SparseModel
from netsim.errors import InputError
from runners.data.sparse_formats import read_sparse
from runners.data.sparse_rows import describe_misfit
from runners.scenario.schema import Scenario
from runners.storage.results import MODEL, PREPROCESSING, RunFolder, read_weights
from runners.tasks.base import Prediction
from runners.tasks.devices import DeviceRequest
from runners.tasks.multilabel.dataset import Preprocessing
from runners.tasks.multilabel.scoring import RANKS, ranking_metrics

MOST_PREDICTIONS = 500_000_000


def predict(run: RunFolder, scenario: Scenario, data: Path, top: int | None, device: DeviceRequest) -> Prediction:
    preprocessing = run.read_record(PREPROCESSING, Preprocessing)
    arrays = read_weights(run.path)
    try:
        model, idf = SparseModel.from_arrays(arrays), arrays["idf"]
    except (KeyError, ValueError):
        raise InputError(f"{run.path / MODEL} is damaged, or belongs to another kind of run") from None
    layout = preprocessing.layout
    weighted = layout.features if preprocessing.transform == "tfidf" else 0
    if model.weights.shape != (layout.features, layout.labels) or idf.shape != (weighted,):
        raise InputError(f"{run.path}: {MODEL} and {PREPROCESSING} are of different runs")
    new = read_sparse(data, like=layout)
    notes = describe_misfit(data.name, new.features, new.dropped, first_is_known=model.weights[:1].nnz > 0)
    names = layout.label_names
    shown = min(top or max(RANKS), len(names))
    if shown * new.features.shape[0] > MOST_PREDICTIONS:
        raise InputError(f"--top {top} on {data} would be over {MOST_PREDICTIONS:,} predictions; ask for fewer")
    best, scores = model.top_k(preprocessing.apply(new.features, idf, data), max(shown, *RANKS))

    def rows() -> Iterator[list[object]]:
        yield ["row", *(f"{column}_{place + 1}" for place in range(shown) for column in ("label", "score"))]
        for row in range(len(best)):
            yield [row + 1, *(cell for place in range(shown) for cell in (names[best[row, place]], scores[row, place]))]

    metrics = ranking_metrics(best, new.labels, preprocessing.multiclass) if new.labels.nnz else {}
    return Prediction(rows(), metrics, notes)
