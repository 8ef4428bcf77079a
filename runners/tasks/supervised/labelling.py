"""Turns the classes of any rows into a task's labels: positive or not, the number of a class, or a quantity."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from netsim.errors import InputError
from runners.common.file_log import note_corrected
from runners.data.examples import NUMBER, Categories, Examples, canonical, listing
from runners.data.layout import Saved

MAX_CLASSES = 1000
LARGEST_LABEL = 1e30
UNSEEN = -1
TRUTH_VALUES = {"true": "1", "false": "0", "1": "true", "0": "false"}


class Labelling(Saved):
    classes: list[str]
    """The training data's labels, in canonical spelling."""
    positive: list[str]
    """Empty in a multiclass task."""
    titles: dict[str, str]
    """Other names for the classes of a known set, such as "dog" for 1."""

    @classmethod
    def multiclass(cls, where: str, classes: Categories, titles: Sequence[str] | None) -> Self:
        """`titles` is None for a user's own data, whose classes have no meaningful order."""
        names = occurring(classes)
        if titles is None:
            check_classes(where, classes, names)
        by_title = {canonical(title): str(number) for number, title in enumerate(titles or ())}
        return cls(classes=names, positive=[], titles=by_title)

    @classmethod
    def binary(
        cls,
        where: str,
        classes: Categories,
        titles: Sequence[str] | None,
        wanted: Sequence[object] | None,
        notes: list[str],
    ) -> Self:
        labelling = cls.multiclass(where, classes, titles)
        names = labelling.classes
        if wanted is not None:
            found = [labelling.find(canonical(label)) for label in wanted]
            if None in found:
                raise InputError(
                    f"data.positive: {wanted[found.index(None)]!r} never occurs in {where}; "
                    f"its labels are {census(classes, names)}"
                )
            # One site may write 1 where another writes true.
            positive = [name for name in names if name in found or TRUTH_VALUES.get(name) in found]
            if len(positive) > len(set(found)):
                note_corrected("which took 1 and true for different labels")
        elif titles is not None:
            positive = names[len(names) // 2 :]
        else:
            positive = [rarer_of_two(where, classes, names)]
            notes.append(f"the rarer label, {census(classes, positive)}, is positive; see data.positive")
        negative = [name for name in names if name not in positive]
        if not negative:
            raise InputError(f"data.positive: every label of {where} is positive ({listing(names)}); leave some out")
        if titles is None and len(names) > 2:
            notes.append(f"negative labels: {census(classes, negative)}")
        return labelling.model_copy(update={"positive": positive})

    @property
    def outputs(self) -> int:
        """The scores that a model gives each row."""
        return 1 if self.positive else len(self.classes)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """What the model is trained on."""
        return labels

    def decode(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def find(self, label: str) -> str | None:
        """The class that a canonical label stands for."""
        title = self.titles.get(label) or self.titles.get(label.removesuffix("s"))
        return next((name for name in (label, title, TRUTH_VALUES.get(label)) if name in self.classes), None)

    def apply(self, where: str, classes: Categories, notes: list[str]) -> np.ndarray:
        """Whether each row is positive; or its place in `self.classes`, which may be UNSEEN.

        Beside two classes, a third is taken for a misspelling.
        """
        found = {name: self.find(name) for name in occurring(classes)}
        if unknown := [name for name, known in found.items() if known is None]:
            if len(self.classes) == 2 or len(unknown) == len(found):
                raise InputError(
                    f"{where} has the labels {census(classes, unknown)}, but the training data had "
                    f"{listing(map(repr, self.classes))}; spell them alike"
                )
            fate = "count as negative" if self.positive else "count as errors, and are left out of the loss"
            notes.append(f"{where}: labels that training never saw {fate}: {census(classes, unknown)}")
        if self.positive:
            return classes.among(name for name, known in found.items() if known in self.positive)
        places: dict[str | None, int] = {name: place for place, name in enumerate(self.classes)}
        return np.array([places.get(found.get(name), UNSEEN) for name in classes.names]).take(classes.codes)


class Scaling(Saved):
    """Of labels that are numbers. The model learns them standardised, so that one learning rate suits any unit."""

    mean: float = 0.0
    std: float = 1.0
    outputs: ClassVar[int] = 1
    positive: ClassVar[bool] = False

    @classmethod
    def fit(cls, labels: np.ndarray) -> Self:
        return cls(mean=float(labels.mean()), std=float(labels.std()) or 1.0)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray((labels - self.mean) / self.std, np.float32)

    def decode(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores.astype(np.float64) * self.std + self.mean)


class Census(NamedTuple):
    """What is told of some rows' labels."""

    rows: int
    counts: Counter[int]
    """By class, where True is the positive one. Empty for quantities."""
    mean: float = 0.0
    std: float = 0.0
    """Of quantities."""

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        if labels.dtype.kind == "f" and len(labels):
            return cls(len(labels), Counter(), float(labels.mean()), float(labels.std()))
        found, counts = np.unique(labels, return_counts=True)
        return cls(len(labels), Counter(dict(zip(found.tolist(), counts.tolist(), strict=True))))

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        rows = sum(part.rows for part in parts)
        mean = sum(part.rows * part.mean for part in parts) / (rows or 1)
        squares = sum(part.rows * (part.std**2 + (part.mean - mean) ** 2) for part in parts)
        return cls(rows, sum((part.counts for part in parts), Counter()), mean, math.sqrt(squares / (rows or 1)))


def numbers_of(where: str, examples: Examples) -> np.ndarray:
    """Each row's label as a number, or NaN. Formats without columns have read theirs as classes."""
    if examples.values is not None:
        values = examples.values
    else:
        assert examples.classes is not None
        if words := [name for name in examples.classes.names if not NUMBER.fullmatch(name)]:
            raise InputError(f"{where} has the labels {listing(map(repr, words), 5)}, and regression needs numbers")
        values = np.array([*map(float, examples.classes.names), np.nan])[examples.classes.codes]
    if (np.abs(values) > LARGEST_LABEL).any():
        raise InputError(f"{where} has a label beyond {LARGEST_LABEL:g}; rescale the labels, or correct it")
    return values


def deciles(values: np.ndarray) -> Categories:
    return Categories.of(np.searchsorted(np.quantile(values, np.arange(1, 10) / 10), values))


def occurring(classes: Categories) -> list[str]:
    return [name for name, count in zip(classes.names, classes.counts(), strict=True) if count]


def census(classes: Categories, names: Sequence[str]) -> str:
    counts = dict(zip(classes.names, classes.counts().tolist(), strict=True))
    return listing(f"{name[:20]!r} ({counts[name]:,} row{'s' * (counts[name] != 1)})" for name in names)


def most_classes(rows: int) -> int:
    return min(MAX_CLASSES, max(10, rows // 2))


def check_classes(where: str, classes: Categories, names: list[str]) -> None:
    if len(names) == 1:
        raise InputError(f"{where} has one label only, {census(classes, names)}; classification needs two")
    if len(names) > (limit := most_classes(len(classes))):
        raise InputError(
            f"{where} has {len(names):,} different labels ({listing(names, 5)}), too many to be classes: "
            f"the limit for {len(classes):,} rows is {limit:,}. In a table, set data.label to the right column"
        )


def rarer_of_two(where: str, classes: Categories, names: list[str]) -> str:
    if len(names) > 2:
        raise InputError(
            f"{where} has {len(names)} labels: {census(classes, names)}; set data.positive to those that "
            'count as positive, task = "multiclass" to tell all apart, or data.label if these are the wrong column'
        )
    return min(reversed(names), key=lambda name: int(classes.among([name]).sum()))  # a tie goes to 1, yes, true
