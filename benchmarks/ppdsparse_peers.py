"""PPDSparse beside LIBLINEAR, napkinXC's PLT and Omikuji: one run, one thread each, in CPU seconds.

    pip install napkinxc omikuji
    python benchmarks/ppdsparse_peers.py FOLDER [--name wordnet]

FOLDER holds NAME_train.txt and NAME_test.txt, compressed or not, with word counts as values. The peers keep
their default settings. Reading and converting the data, and compiling, are off the clock for all.
"""

import argparse
import importlib.util
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from algorithms.ppdsparse import PPDSparseClassifier
from runners.workloads.multilabel.metrics import precision_at
from runners.workloads.readers.sparse_text import read_sparse
from runners.workloads.sparse_scaling import fit_idf, tfidf

TOP = 5
LIBLINEAR_LABELS = 60


class Data(NamedTuple):
    train: csr_matrix
    train_labels: csr_matrix
    test: csr_matrix
    test_labels: csr_matrix


class Outcome(NamedTuple):
    training: float
    predicting: float
    best_labels: list[int]


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def load(folder: Path, name: str) -> Data:
    paths = [next(folder.glob(f"{name}_{split}.txt*"), folder / f"{name}_{split}.txt") for split in ("train", "test")]
    train = read_sparse(paths[0])
    test = read_sparse(paths[1], train.layout)
    idf = fit_idf(train.features)
    return Data(tfidf(train.features, idf), train.labels, tfidf(test.features, idf), test.labels)


def label_lists(labels: csr_matrix) -> list[list[int]]:
    return [row.tolist() for row in np.split(labels.indices, labels.indptr[1:-1])]


def pair_lists(features: csr_matrix) -> list[list[tuple[int, float]]]:
    return [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in features]


def ppdsparse(preset: str, data: Data, _: Path) -> Outcome:
    classifier = PPDSparseClassifier(preset=preset)
    classifier.fit(data.train[:100], data.train_labels[:100, :2]).predict_top_k(data.test[:1])
    _, training = timed(lambda: classifier.fit(data.train, data.train_labels))
    (top, _), predicting = timed(lambda: classifier.predict_top_k(data.test, TOP))
    return Outcome(training, predicting, top[:, 0].tolist())


def napkinxc_plt(data: Data, scratch: Path) -> Outcome:
    from napkinxc.models import PLT

    model, labels = PLT(str(scratch / "plt"), threads=1, seed=0), label_lists(data.train_labels)
    _, training = timed(lambda: model.fit(data.train, labels))
    model.predict(data.test[:1], top_k=TOP)  # loads the model from its folder
    top, predicting = timed(lambda: model.predict(data.test, top_k=TOP))
    return Outcome(training, predicting, [row[0] for row in top])


def omikuji_trees(data: Data, scratch: Path) -> Outcome:
    """Omikuji trains only from a file, so its time includes reading that file."""
    import omikuji

    lines = ["{} {} {}".format(*data.train.shape, data.train_labels.shape[1])]
    for labels, pairs in zip(label_lists(data.train_labels), pair_lists(data.train), strict=True):
        lines.append(" ".join([",".join(map(str, labels)), *(f"{j}:{value:.7g}" for j, value in pairs)]))
    path = scratch / "train.txt"
    path.write_text("\n".join(lines) + "\n")
    model, training = timed(lambda: omikuji.Model.train_on_data(str(path), n_threads=1))
    model.init_prediction_thread_pool(1)
    rows = pair_lists(data.test)
    top, predicting = timed(lambda: [model.predict(row, top_k=TOP) for row in rows])
    return Outcome(training, predicting, [row[0][0] for row in top])


def liblinear_dual(data: Data) -> float:
    """Seconds for all labels, from a sample at even steps through the order of frequency."""
    features, labels = data.train.astype(np.float64), data.train_labels.tocsc()
    positives = np.diff(labels.indptr)
    order = np.argsort(positives)[np.count_nonzero(positives == 0) :]
    sample = order[(2 * np.arange(LIBLINEAR_LABELS) + 1) * len(order) // (2 * LIBLINEAR_LABELS)]
    targets = [labels[:, label].toarray().ravel() for label in sample]
    svm = LinearSVC(dual=True, tol=0.1, random_state=0)  # LIBLINEAR's own default tolerance
    _, seconds = timed(lambda: [svm.fit(features, target) for target in targets])
    return seconds / len(sample) * len(order)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--name", default="wordnet")
    arguments = parser.parse_args()
    data = load(arguments.folder, arguments.name)
    methods = [
        ("PPDSparse tight", "numba", partial(ppdsparse, "tight")),
        ("PPDSparse fast", "numba", partial(ppdsparse, "fast")),
        ("napkinXC PLT", "napkinxc", napkinxc_plt),
        ("Omikuji", "omikuji", omikuji_trees),
    ]
    table = ["| Method | Training, s | Prediction, ms a row | P@1, % |", "|---|---|---|---|"]
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        for name, package, method in methods:
            if importlib.util.find_spec(package) is None:
                table.append(f"| {name} | skipped: pip install {package} | | |")
                continue
            training, predicting, best = method(data, Path(scratch))
            precision = precision_at(np.array(best)[:, None], data.test_labels, 1)
            table.append(f"| {name} | {training:.2f} | {1000 * predicting / len(best):.3f} | {100 * precision:.2f} |")
        table.append(f"| LIBLINEAR dual, from {LIBLINEAR_LABELS} labels | {liblinear_dual(data):.0f} | | |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
