"""What is learnt from the training rows, and from no others, to turn any rows into a model's input."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self, TypeAlias

import numpy as np
from pydantic import Field

from algorithms.annotations import csr_matrix
from runners.data.examples import MISSING, FeatureTable, RawFeatures
from runners.data.formats import read_source
from runners.data.layout import DataLayout, ReadOptions, Saved
from runners.tasks.classification.column_encoding import (
    ColumnEncoding,
    describe_strange_levels,
    encode_table,
    fit_columns,
)
from runners.tasks.classification.labelling import Labelling

Features: TypeAlias = "np.ndarray | csr_matrix"
"""Finished float32 rows x inputs, dense or CSR; or raw images, as uint8 N x C x H x W."""


class Preprocessing(Saved):
    layout: DataLayout
    labelling: Labelling
    input_shape: tuple[int, ...]
    """Of one row: (inputs,), or (channels, height, width)."""
    columns: list[Annotated[ColumnEncoding, Field(discriminator="kind")]] = Field(default_factory=list)
    channel_mean: list[float] | None = None
    channel_std: list[float] | None = None
    """Of images, in units of 0 to 255. They are applied to each batch, so that the data stay bytes."""

    @classmethod
    def fit(cls, train: RawFeatures, layout: DataLayout, labelling: Labelling) -> Self:
        if isinstance(train, FeatureTable):
            columns = fit_columns(train)
            inputs = sum(column.width for column in columns)
            return cls(layout=layout, labelling=labelling, input_shape=(inputs,), columns=columns)
        mean, std = channel_statistics(train) if isinstance(train, np.ndarray) else (None, None)
        return cls(layout=layout, labelling=labelling, input_shape=train.shape[1:], channel_mean=mean, channel_std=std)

    def apply(self, raw: RawFeatures) -> Features:
        if isinstance(raw, FeatureTable):
            return encode_table(raw, self.columns)
        return raw if isinstance(raw, np.ndarray) else tame(raw)


def channel_statistics(images: np.ndarray) -> tuple[list[float], list[float]]:
    """Sums of integers: exact, so the same on every machine, and without a floating copy of the images."""
    total, squares = np.zeros((2, images.shape[1]), dtype=np.uint64)
    for start in range(0, len(images), 256):
        block = images[start : start + 256]
        total += block.sum(axis=(0, 2, 3), dtype=np.uint64)
        squares += np.square(block, dtype=np.uint16).sum(axis=(0, 2, 3), dtype=np.uint64)
    count = images[:, 0].size
    mean = total / count
    return mean.tolist(), np.sqrt(np.maximum(squares / count - mean**2, 1.0)).tolist()


def tame(rows: "csr_matrix") -> "csr_matrix":
    """Logarithms tame counts and large scales; centring would fill in the zeros."""
    from runners.tasks.sparse_scaling import unit_rows

    return unit_rows(rows.arcsinh())


@dataclass(frozen=True)
class NewRows:
    features: Features
    labels: np.ndarray | None
    """None unless every row has one."""
    names: list[str] | None
    """Of an image folder, each row's file."""
    notes: list[str]


def read_for_prediction(path: Path, preprocessing: Preprocessing) -> NewRows:
    """Read a new file as training read its own, with a row of features for each of its rows."""
    source = read_source(path, ReadOptions(like=preprocessing.layout, predicting=True))
    rows, notes, labels = source.train, list(source.notes), None
    if rows.classes is not None and rows.classes.names:
        labelling = preprocessing.labelling
        if unlabelled := int((rows.classes.codes == MISSING).sum()):
            notes.append(f"labels are not used, as {unlabelled:,} of {len(rows):,} rows have none")
        elif rows.file_names is not None and not all(map(labelling.find, rows.classes.names)):
            notes.append("labels are not used, as the subfolders are not named after the training classes")
        else:
            labels = labelling.apply(str(path), rows.classes, notes)
    if isinstance(rows.features, FeatureTable):
        notes += describe_strange_levels(rows.features, preprocessing.columns)
    names = None if rows.file_names is None else rows.file_names.tolist()
    return NewRows(preprocessing.apply(rows.features), labels, names, notes)
