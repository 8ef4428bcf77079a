"""What is learnt from the training rows, and from no others, to turn any rows into a model's input.

A table's columns become inputs of about unit size, whatever their scales, tails and gaps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from algorithms.annotations import csr_matrix
from netsim.limits import require_memory
from runners.data.examples import MISSING, Categories, FeatureTable, RawFeatures, listing
from runners.data.formats import read_source
from runners.data.layout import DataLayout, ReadOptions, Saved
from runners.tasks.classification.labelling import Labelling

LINEAR_SPREADS = 4.0
LEAST_STD = 0.1
LARGEST_INPUT = 10.0
MAX_LEVELS = 100
MAX_DENSE_BYTES = 10**9

Entries = tuple[int | np.ndarray, float | np.ndarray]
"""One value for each row, and the input, among its column's own, at which it goes."""


class NumberEncoding(Saved):
    """Standardises asinh((x - median) / scale): linear near the median, and logarithmic in the tails.

    Plain standardisation would let one outlier flatten all other values to zero.
    """

    kind: Literal["number"] = "number"
    name: str
    median: float = 0.0
    scale: float | None = None
    """None for a column that is constant in training. Its weights learn nothing, so its input stays zero."""
    mean: float = 0.0
    std: float = 1.0
    flags_gaps: bool = False
    """Whether a second input says that the value is missing. A missing value itself becomes the median."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self:
        present = values[~np.isnan(values)]
        if not len(present):
            return cls(name=name)
        median = middle(present)
        encoding = cls(name=name, median=median, flags_gaps=len(present) < len(values))
        deviations = np.abs(present[present != median] / 2 - median / 2)  # halved, so that none overflows
        if not deviations.any():
            return encoding
        scale = min(LINEAR_SPREADS * 2 * middle(deviations[deviations > 0]), 1e308)
        encoding = encoding.model_copy(update={"scale": scale})
        squashed = encoding.squash(values)
        # The floor keeps a nearly constant column's rare values from becoming huge.
        std = max(float(squashed.std()), LEAST_STD)
        return encoding.model_copy(update={"mean": float(squashed.mean()), "std": std})

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps

    def squash(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return np.zeros(len(values))
        with np.errstate(over="ignore"):
            squashed: np.ndarray = np.arcsinh(np.nan_to_num((values - self.median) / self.scale))
        return squashed

    def entries(self, values: np.ndarray | Categories) -> Iterator[Entries]:
        assert isinstance(values, np.ndarray)
        yield 0, ((self.squash(values) - self.mean) / self.std).clip(-LARGEST_INPUT, LARGEST_INPUT)
        if self.flags_gaps:
            yield 1, np.isnan(values)


class CategoryEncoding(Saved):
    """One input for each common level, then one for all rare or unseen levels, and one for a gap."""

    kind: Literal["category"] = "category"
    name: str
    levels: list[str]

    @classmethod
    def fit(cls, name: str, values: Categories) -> Self:
        counts = values.counts()
        commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        # A level seen once could only memorise its row; as "rare", it teaches what to do with unseen ones.
        return cls(name=name, levels=[values.names[code] for code in commonest if counts[code] > 1])

    @property
    def width(self) -> int:
        return len(self.levels) + 2

    def entries(self, values: np.ndarray | Categories) -> Iterator[Entries]:
        assert isinstance(values, Categories)
        rare = len(self.levels)
        position = {level: place for place, level in enumerate(self.levels)}
        places = np.array([*(position.get(name, rare) for name in values.names), rare])
        yield np.where(values.codes == MISSING, rare + 1, places[values.codes]), 1.0


ColumnEncoding = NumberEncoding | CategoryEncoding


def middle(values: np.ndarray) -> float:
    """A median that is one of the values, so that it cannot overflow."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def fit_columns(table: FeatureTable) -> list[ColumnEncoding]:
    return [
        CategoryEncoding.fit(name, values) if isinstance(values, Categories) else NumberEncoding.fit(name, values)
        for name, values in table.columns.items()
    ]


def describe_strange_levels(table: FeatureTable, encodings: Sequence[ColumnEncoding]) -> list[str]:
    """A note for each column of which the model can read next to nothing, as when an export changes its spelling."""
    notes = []
    for encoding in encodings:
        # With all places taken, or none, training itself saw mostly rare levels.
        if isinstance(encoding, CategoryEncoding) and 0 < len(encoding.levels) < MAX_LEVELS:
            values = table.columns[encoding.name]
            assert isinstance(values, Categories)
            strange = (values.codes != MISSING) & ~values.among(encoding.levels)
            if 2 * strange.sum() > values.counts().sum():
                notes.append(
                    f"column {encoding.name!r}: most values, such as {values.names[values.codes[strange][0]][:40]!r}, "
                    f"are new to the model and count as one; it knows {listing(map(repr, encoding.levels), 5)}"
                )
    return notes


def encode_table(table: FeatureTable, encodings: Sequence[ColumnEncoding]) -> "np.ndarray | csr_matrix":
    """float32 rows x inputs: dense, unless that would be both large and mostly the zeros of categories."""
    rows, inputs = table.shape[0], sum(encoding.width for encoding in encodings)
    per_row = sum(1 if encoding.kind == "category" else encoding.width for encoding in encodings)
    stays_sparse = 4 * rows * inputs > MAX_DENSE_BYTES and inputs > 4 * per_row
    size = 4 * rows * (3 * per_row if stays_sparse else per_row + inputs)
    require_memory(size, f"[data]: {rows:,} rows of {inputs:,} inputs", "use fewer rows or columns")
    places = np.empty((per_row, rows), dtype=np.int32)
    values = np.empty((per_row, rows), dtype=np.float32)
    entry, start = 0, 0
    for encoding in encodings:
        for place, value in encoding.entries(table.columns[encoding.name]):
            places[entry], values[entry] = start + place, value
            entry += 1
        start += encoding.width
    if per_row == inputs:
        return np.ascontiguousarray(values.T)
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((values.T.ravel(), places.T.ravel(), np.arange(rows + 1) * per_row), (rows, inputs))
    return matrix if stays_sparse else matrix.toarray()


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
    from runners.data.sparse_rows import unit_rows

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
