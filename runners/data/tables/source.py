"""Reads a delimited file as what training read: a table, or images with one in each row."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from netsim.errors import InputError
from runners.data.arrays import fit_array
from runners.data.examples import Source, Table
from runners.data.foreign import refuse_foreign
from runners.data.layout import ImageLayout, LibsvmLayout, ReadOptions, TableLayout
from runners.data.tables.reader import read_table


def read_delimited_text(path: Path, options: ReadOptions) -> Source:
    refuse_foreign(path, "CSV")
    if isinstance(options.like, LibsvmLayout):
        raise InputError(f"{path} is a table, but training read a LIBSVM file; give it in that format")
    if not isinstance(options.like, ImageLayout):
        return read_table(path, options)
    source = read_table(path, replace(options, like=TableLayout.numbered(math.prod(options.like.shape))))
    assert isinstance(source.train.features, Table)
    pixels = np.column_stack([np.asarray(column) for column in source.train.features.columns.values()])
    images = replace(source.train, features=fit_array(str(path), pixels, options.like))
    note = f"{path.name}: each row is read as one image, row by row and one channel after another"
    return Source(options.like, images, notes=[*source.notes, note])
