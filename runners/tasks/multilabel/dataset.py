"""From a scenario's [data] table to transformed training and test rows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.options import Options
from netsim.seeding import random_stream
from runners.data.sparse_formats import read_sparse
from runners.data.sparse_rows import SparseLayout, describe_misfit
from runners.tasks.multilabel.options import MultilabelData
from runners.tasks.multilabel.synthetic import SparseSplit, generate
from runners.tasks.sparse_scaling import fit_idf, tfidf, unit_rows

ROWS_A_TEST_ROW = 5
# While they are generated and transformed.
BYTES_A_GENERATED_ROW, BYTES_A_GENERATED_LABEL = 800, 200


class SparsePreprocessing(Options):
    """What a new file needs in order to be read as the training file was. The idf is saved with the model."""

    layout: SparseLayout
    transform: str
    multiclass: bool

    def apply(self, features: csr_matrix, idf: np.ndarray, source: object) -> csr_matrix:
        if self.transform == "tfidf":
            try:
                return tfidf(features, idf)
            except InputError as error:
                raise InputError(f'{source}: {error} (data.transform = "unit" or "none")') from None
        return unit_rows(features) if self.transform == "unit" else features


class SparseDataset(NamedTuple):
    train: SparseSplit
    test: SparseSplit
    preprocessing: SparsePreprocessing
    idf: np.ndarray
    notes: list[str]


def load_dataset(options: MultilabelData, seed: int) -> SparseDataset:
    notes: list[str] = []
    train, test, layout = _read(options, seed, notes)
    if train.labels.nnz == 0:
        raise InputError(f"{options.path}: no training row has a label; each line should start with its labels")
    multiclass = bool((np.diff(train.labels.indptr) == 1).all())
    preprocessing = SparsePreprocessing(layout=layout, transform=options.transform, multiclass=multiclass)
    idf = fit_idf(train.features) if options.transform == "tfidf" else np.empty(0, np.float32)
    return SparseDataset(
        SparseSplit(preprocessing.apply(train.features, idf, options.path), train.labels),
        SparseSplit(preprocessing.apply(test.features, idf, options.test_path or options.path), test.labels),
        preprocessing,
        idf,
        notes,
    )


def _read(options: MultilabelData, seed: int, notes: list[str]) -> tuple[SparseSplit, SparseSplit, SparseLayout]:
    if options.path is None:
        rows, features, labels = options.rows or 0, options.features or 0, options.labels or 0
        size = BYTES_A_GENERATED_ROW * rows + BYTES_A_GENERATED_LABEL * labels
        require_memory(size, f"[data]: {rows:,} rows with {labels:,} labels", "lower data.rows or data.labels")
        train, test = generate(rows, max(1, rows // ROWS_A_TEST_ROW), features, labels, seed)
        return train, test, SparseLayout(features=features, labels=labels)
    whole = read_sparse(options.path, encoding=options.encoding)
    if options.test_path is not None:
        held_out = read_sparse(options.test_path, like=whole.layout, encoding=options.encoding)
        first_is_known = bool((whole.features.indices == 0).any())
        notes += describe_misfit(options.test_path.name, held_out.features, held_out.dropped, first_is_known)
        return SparseSplit(whole.features, whole.labels), SparseSplit(held_out.features, held_out.labels), whole.layout
    rows = whole.features.shape[0]
    if rows < 2:
        raise InputError(f"{options.path}: one row cannot be split for testing; add rows, or give data.test_path")
    is_test = random_stream(seed, "test split").permutation(rows) % ROWS_A_TEST_ROW == 0
    train, test = (SparseSplit(whole.features[part], whole.labels[part]) for part in (~is_test, is_test))
    return train, test, whole.layout
