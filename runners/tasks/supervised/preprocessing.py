"""What is learnt from the training rows, and from no others, to turn any rows into a model's input.

A table's columns become inputs of about unit size, whatever their scales, tails and gaps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from algorithms.annotations import csr_matrix
from netsim.errors import InputError
from netsim.limits import require_memory
from runners.data.examples import MISSING, Categories, FeatureTable, RawFeatures, listing
from runners.data.formats import read_source
from runners.data.layout import DataLayout, ImageLayout, ReadOptions, Saved
from runners.tasks.supervised.labelling import Labelling, Scaling, numbers_of

LINEAR_SPREADS = 4.0
LEAST_STD = 0.1
LARGEST_INPUT = 10.0
MAX_LEVELS = 100
MAX_DENSE_BYTES = 2 * 10**7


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
        encoding = cls(name=name, median=middle(present), flags_gaps=len(present) < len(values))
        if not len(deviations := encoding.deviations(values)):
            return encoding
        encoding = encoding.with_spread(middle(deviations))
        squashed = encoding.squash(values)
        return encoding.with_moments(float(squashed.mean()), float(squashed.std()))

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """From the median, where there are any. They are halved, so that none overflows."""
        halves: np.ndarray = np.abs(values / 2 - self.median / 2)
        return halves[halves > 0]

    def with_spread(self, middle_deviation: float) -> Self:
        return self.model_copy(update={"scale": min(LINEAR_SPREADS * 2 * middle_deviation, 1e308)})

    def with_moments(self, mean: float, std: float) -> Self:
        """Of the squashed values. The floor keeps a nearly constant column's rare values from becoming huge."""
        return self.model_copy(update={"mean": mean, "std": max(std, LEAST_STD)})

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps

    def squash(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return np.zeros(len(values))
        with np.errstate(over="ignore"):
            squashed: np.ndarray = np.arcsinh(np.nan_to_num((values - self.median) / self.scale))
        return squashed

    def encode(self, values: np.ndarray | Categories) -> Iterator[np.ndarray]:
        assert isinstance(values, np.ndarray)
        yield ((self.squash(values) - self.mean) / self.std).clip(-LARGEST_INPUT, LARGEST_INPUT)
        if self.flags_gaps:
            yield np.isnan(values)


class RawEncoding(Saved):
    kind: Literal["raw"] = "raw"
    name: str
    width: ClassVar[int] = 1

    def encode(self, values: np.ndarray | Categories) -> Iterator[np.ndarray]:
        assert isinstance(values, np.ndarray)
        if not (fits := np.abs(values) <= np.finfo(np.float32).max).all():
            raise InputError(
                f"column {self.name!r} has values that are missing or beyond float32 ({np.count_nonzero(~fits):,}), "
                "and its numbers reach the model as they are; fill them in, or let data.standardise do so"
            )
        yield values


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

    def encode(self, values: np.ndarray | Categories) -> Iterator[np.ndarray]:
        """For each row, which of the column's inputs is 1."""
        assert isinstance(values, Categories)
        rare = len(self.levels)
        position = {level: place for place, level in enumerate(self.levels)}
        places = np.array([*(position.get(name, rare) for name in values.names), rare])
        yield np.where(values.codes == MISSING, rare + 1, places[values.codes])


ColumnEncoding = NumberEncoding | RawEncoding | CategoryEncoding


def middle(values: np.ndarray) -> float:
    """A median that is one of the values, so that it cannot overflow."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def fit_columns(table: FeatureTable, standardise: bool = True) -> list[ColumnEncoding]:
    def fit(name: str, values: np.ndarray | Categories) -> ColumnEncoding:
        if isinstance(values, Categories):
            return CategoryEncoding.fit(name, values)
        return NumberEncoding.fit(name, values) if standardise else RawEncoding(name=name)

    return [fit(name, values) for name, values in table.columns.items()]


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


@dataclass(frozen=True)
class CodedRows:
    """Rows of inputs in which each category is still a code. Like a sparse matrix, it has `toarray` for a batch."""

    numbers: np.ndarray
    number_inputs: np.ndarray
    """The input that each column of `numbers` is."""
    codes: np.ndarray
    first_inputs: np.ndarray
    """For each column of `codes`, the input that its code 0 turns on."""
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.width

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def toarray(self) -> np.ndarray:
        inputs = np.zeros(self.shape, np.float32)
        inputs[:, self.number_inputs] = self.numbers
        inputs[np.arange(len(inputs))[:, None], self.first_inputs + self.codes] = 1
        return inputs


def encode_table(
    table: FeatureTable, encodings: Sequence[ColumnEncoding], *more: FeatureTable
) -> np.ndarray | CodedRows:
    """float32 rows x inputs, of one table after another. Only few rows have their categories spelt out beforehand."""
    ends = np.cumsum([0, *(each.shape[0] for each in (table, *more))]).tolist()
    rows, widths = ends[-1], [encoding.width for encoding in encodings]
    is_category = np.array([encoding.kind == "category" for encoding in encodings])
    number_inputs = np.flatnonzero(np.repeat(~is_category, widths))
    first_inputs = np.cumsum([0, *widths[:-1]])[is_category]
    size = rows * (4 * len(number_inputs) + len(first_inputs))
    require_memory(size, f"[data]: {rows:,} rows of {len(encodings):,} columns", "use fewer rows or columns")
    numbers = np.empty((rows, len(number_inputs)), np.float32)
    codes = np.empty((rows, len(first_inputs)), np.min_scalar_type(MAX_LEVELS + 1))
    for part, start, end in zip((table, *more), ends, ends[1:], strict=False):
        free_numbers, free_codes = iter(numbers[start:end].T), iter(codes[start:end].T)
        for encoding in encodings:
            for values in encoding.encode(part.columns[encoding.name]):
                next(free_codes if encoding.kind == "category" else free_numbers)[:] = values
    if not is_category.any():
        return numbers
    coded = CodedRows(numbers, number_inputs, codes, first_inputs, sum(widths))
    return coded if 4 * rows * coded.width > MAX_DENSE_BYTES else coded.toarray()


Features: TypeAlias = "np.ndarray | CodedRows | csr_matrix"
"""Finished float32 inputs, a row for each example; or raw images, as uint8 N x C x H x W."""


class Preprocessing(Saved):
    layout: DataLayout
    labelling: Labelling | Scaling
    input_shape: tuple[int, ...]
    """Of one row: (inputs,), or (channels, height, width)."""
    columns: list[Annotated[ColumnEncoding, Field(discriminator="kind")]] = Field(default_factory=list)
    channel_mean: list[float] | None = None
    channel_std: list[float] | None = None
    """Of images, in units of 0 to 255. They are applied to each batch, so that the data stay bytes."""
    standardised: bool = True

    @classmethod
    def fit(
        cls, train: RawFeatures, layout: DataLayout, labelling: Labelling | Scaling, standardise: bool = True
    ) -> Self:
        if isinstance(train, FeatureTable):
            return cls.of_columns(fit_columns(train, standardise), layout, labelling, standardise)
        made = partial(cls, layout=layout, labelling=labelling, standardised=standardise)
        mean, std = channel_moments(*channel_sums(train)) if isinstance(train, np.ndarray) else (None, None)
        return made(input_shape=train.shape[1:], channel_mean=mean, channel_std=std)

    @classmethod
    def of_columns(
        cls, columns: list[ColumnEncoding], layout: DataLayout, labelling: Labelling | Scaling, standardise: bool
    ) -> Self:
        shape = layout.shape if isinstance(layout, ImageLayout) else (sum(column.width for column in columns),)
        return cls(layout=layout, labelling=labelling, input_shape=shape, columns=columns, standardised=standardise)

    def apply(self, raw: RawFeatures, *more: Any) -> Features:
        """`more` are further tables or images, whose rows follow."""
        if isinstance(raw, FeatureTable):
            inputs = encode_table(raw, self.columns, *more)
            return inputs.reshape(-1, *self.input_shape) if isinstance(inputs, np.ndarray) else inputs
        if isinstance(raw, np.ndarray):
            return np.concatenate([raw, *more]) if more else raw
        return tame(raw) if self.standardised else raw


def channel_sums(images: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """A channel's pixels, and each one's sums of values and of squares. They are exact, so the same on any machine."""
    total, squares = np.zeros((2, images.shape[1]), dtype=np.uint64)
    for start in range(0, len(images), 256):
        block = images[start : start + 256]
        total += block.sum(axis=(0, 2, 3), dtype=np.uint64)
        squares += np.square(block, dtype=np.uint16).sum(axis=(0, 2, 3), dtype=np.uint64)
    return images[:, 0].size, total, squares


def channel_moments(count: int, total: np.ndarray, squares: np.ndarray) -> tuple[list[float], list[float]]:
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
    passed_on: dict[str, list[str] | list[int]]


def read_for_prediction(path: Path, preprocessing: Preprocessing) -> NewRows:
    """Read a new file as training read its own, with a row of features for each of its rows."""
    labelling, layout, notes = preprocessing.labelling, preprocessing.layout, []
    if path.is_dir() and "white" not in layout.model_fields_set and max(preprocessing.channel_mean or [1]) < 1:
        layout = layout.model_copy(update={"white": 255})
        notes.append("the first release trained this model on all but black images; if they were floats, train it anew")
    source = read_source(path, ReadOptions(like=layout, predicting=True, numeric_label=isinstance(labelling, Scaling)))
    rows, notes, labels = source.train, notes + source.notes, None
    if unlabelled := int(rows.unlabelled.sum()):
        notes += [f"labels are not used, as {unlabelled:,} of {len(rows):,} rows have none"] * (unlabelled < len(rows))
    elif isinstance(labelling, Scaling):
        labels = numbers_of(str(path), rows)
    elif rows.classes is not None:
        if rows.file_names is not None and not all(map(labelling.find, rows.classes.names)):
            notes.append("labels are not used, as the subfolders are not named after the training classes")
        else:
            labels = labelling.apply(str(path), rows.classes, notes)
    if isinstance(rows.features, FeatureTable):
        notes += describe_strange_levels(rows.features, preprocessing.columns)
    names = None if rows.file_names is None else rows.file_names.tolist()
    return NewRows(preprocessing.apply(rows.features), labels, names, notes, source.passed_on)
