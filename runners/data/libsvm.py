"""Reads LIBSVM files that have one label a row. Narrow ones become a table; wide ones stay sparse."""

from pathlib import Path

import numpy as np

from netsim.errors import InputError
from netsim.memory import require_memory
from runners.data.examples import MISSING, Categories, Examples, Source, Table
from runners.data.layout import LibsvmLayout, ReadOptions
from runners.data.sparse_rows import describe_dropped
from runners.data.sparse_text import read_sparse_text

MAX_DENSE_COLUMNS = 2_000
MAX_DENSE_CELLS = 10**8


def read_libsvm(path: Path, options: ReadOptions) -> Source:
    features, labels, found, _ = read_sparse_text(path)
    rows, columns = features.shape
    notes = []
    if options.like is None:
        dense = columns <= MAX_DENSE_COLUMNS and rows * columns <= MAX_DENSE_CELLS
        layout = LibsvmLayout(columns=columns, dense=dense)
        if not dense:
            notes.append(f"{columns:,} columns are kept sparse; each row is scaled to unit length")
    elif isinstance(options.like, LibsvmLayout):
        layout = options.like
        if unknown := int((features.indices >= layout.columns).sum()):
            notes.append(describe_dropped(path.name, unknown))
        features.resize(rows, layout.columns)
    else:
        raise InputError(f"{path} is a LIBSVM file, but the training data were not; give it in their format")

    counts = np.diff(labels.indptr)
    if (wrong := counts > 1 if options.predicting else counts != 1).any():
        raise InputError(
            f"{path}: row {wrong.argmax() + 1} has {counts[wrong.argmax()]} labels, and classification takes one "
            "a row; for multi-label data, use the ppdsparse algorithm"
        )
    codes = np.full(rows, MISSING)
    codes[counts == 1] = labels.indices
    classes = Categories.from_codes(codes, found.label_names)
    if layout.dense:
        require_memory(8 * rows * layout.columns, f"{path}, as a table,", "use fewer rows")
        matrix = features.T.astype(np.float64).toarray(order="C")
        features = Table({str(index): column for index, column in enumerate(matrix)})
    return Source(layout, Examples(features, classes), notes=notes)
