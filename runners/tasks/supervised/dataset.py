"""From a scenario's [data] table to the arrays that the nodes train on.

The order is: split off the test rows, thin the positives, hold out validation rows, fit the preprocessing,
share out. Only the last step knows the number of nodes, so runs that differ in it see the same data.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netsim.errors import InputError
from netsim.seeding import random_stream
from runners.data.examples import Categories, Examples, Source, listing
from runners.data.formats import TABLE_KEYS, read_source
from runners.data.known_sets import KNOWN_SETS
from runners.data.layout import DataLayout, ImageLayout, ReadOptions
from runners.data.site_files import SiteFiles
from runners.tasks.supervised.fine_tuning import follow
from runners.tasks.supervised.labelling import Census, Labelling, Scaling, deciles, numbers_of, occurring
from runners.tasks.supervised.options import BinaryData, LabelledData, RegressionData
from runners.tasks.supervised.partitions import DEFAULT_ALPHA, Population, hold_out, share_out, thin
from runners.tasks.supervised.preprocessing import MAX_LEVELS, Features, Preprocessing

DEFAULT_TEST_SHARE = 0.25


@dataclass(frozen=True)
class Split:
    features: Features
    labels: np.ndarray
    owned: Sequence[np.ndarray] = ()
    """Where held-out rows belong to nodes, or to sites that are pooled: for each, its row numbers."""
    of_sites: Sequence[Census] = ()
    """Where the rows stay at their sites: each node's. Only those of this process's nodes are then here."""

    @property
    def census(self) -> Census:
        return Census.total(self.of_sites) if self.of_sites else Census.of(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Split":
        return Split(self.features[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    validation: Split | None
    shards: list[np.ndarray]
    """For each node, its row numbers in `train`."""
    preprocessing: Preprocessing
    notes: list[str]
    """What was assumed or left out."""
    warnings: list[str]
    """What will make the run's results poor or undefined."""
    shard_names: list[str]
    """Empty unless each shard is a silo."""

    @cached_property
    def shares(self) -> Sequence[Census]:
        """Of each node's training rows."""
        return self.train.of_sites or [Census.of(self.train.labels[rows]) for rows in self.shards]

    def in_order(self, places: list[int]) -> "Dataset":
        """Each node takes the shard at its place."""

        def move(split: Split) -> Split:
            return replace(split, owned=[split.owned[at] for at in places if split.owned])

        moved = replace(
            self,
            test=move(self.test),
            validation=self.validation and move(self.validation),
            shards=[self.shards[at] for at in places],
            shard_names=[self.shard_names[at] for at in places],
        )
        return replace(moved, warnings=find_hazards(moved))


class Division(NamedTuple):
    """Row numbers."""

    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray


def load_dataset(options: LabelledData, seed: int, nodes: int, earlier: Preprocessing | None = None) -> Dataset:
    """From one file, folder or known set. `earlier` is that of the weights from which the run starts."""
    assert not isinstance(options.path, SiteFiles)
    source = read_training(options.path, options)
    if isinstance(options.test_path, Path):
        source = replace(source, test=read_test(options.test_path, source.layout, options, source.notes))
    return build_dataset(source, options.name or str(options.path), options, seed, nodes, earlier)


def build_dataset(
    source: Source, where: str, options: LabelledData, seed: int, nodes: int, earlier: Preprocessing | None
) -> Dataset:
    """Reads no file. `where` names the source in messages."""
    pool, notes = source.train, list(source.notes)
    labelling: Labelling | Scaling
    if isinstance(options, RegressionData):
        labelling, pool = Scaling(), with_deciles(where, pool)
    else:
        titles = source.class_titles if options.name else None
        labelling = labelling_for(where, classes_of(pool), titles, options, notes)
    rows = divide(pool, labelling, options, source.test is not None, seed)
    for part, is_wanted in ("test", source.test is None), ("validation", options.validation):
        if is_wanted and not len(getattr(rows, part)):
            count = len(pool) if part == "test" else len(rows.train)
            raise InputError(f"{where} has too few rows ({count}) to spare any for the {part} split")
    train = pool if len(rows.train) == len(pool) else pool[rows.train]
    standardise = options.standardise is not False
    if isinstance(labelling, Scaling) and standardise:
        labelling = Scaling.fit(numbers_of(where, train))
    preprocessing, doubts = follow(Preprocessing.fit(train.features, source.layout, labelling, standardise), earlier)
    notes += describe(preprocessing)
    by_silo = options.partition == "column"
    silos = occurring(train.silos) if train.silos is not None and (by_silo or (options.pool and nodes == 1)) else []

    def finish(examples: Examples, owners: Sequence[str] = silos) -> Split:
        labels = label_with(labelling, str(options.test_path or where), examples, notes)
        owned = [np.flatnonzero(examples.silos.among([name])) for name in owners if examples.silos is not None]
        return Split(preprocessing.apply(examples.features), labels, owned)

    finished = finish(train, owners=())
    positive = finished.labels if labelling.positive else np.zeros(len(train), dtype=bool)
    population = Population(positive, classes_of(train).codes, train.silos, options.alpha or DEFAULT_ALPHA)
    dataset = Dataset(
        train=finished,
        test=finish(pool[rows.test] if source.test is None else source.test),
        validation=finish(pool[rows.validation]) if options.validation else None,
        shards=share_out(options.partition, population, nodes, random_stream(seed, "partition")),
        preprocessing=preprocessing,
        notes=notes,
        warnings=[],
        shard_names=silos * by_silo,
    )
    return replace(dataset, warnings=doubts + find_hazards(dataset))


def labelling_for(
    where: str, classes: Categories, titles: Sequence[str] | None, options: LabelledData, notes: list[str]
) -> Labelling:
    if isinstance(options, BinaryData):
        return Labelling.binary(where, classes, titles, options.positive, notes)
    return Labelling.multiclass(where, classes, titles)


def with_deciles(where: str, examples: Examples) -> Examples:
    values = numbers_of(where, examples)
    return replace(examples, values=values, classes=deciles(values))


def label_with(labelling: Labelling | Scaling, where: str, examples: Examples, notes: list[str]) -> np.ndarray:
    if isinstance(labelling, Scaling):
        return numbers_of(where, examples)
    return labelling.apply(where, classes_of(examples), notes)


def divide(
    pool: Examples, labelling: Labelling | Scaling, options: LabelledData, has_test: bool, seed: int, site: int = 0
) -> Division:
    """`labelling` knows all the classes of the pool."""
    labels = np.zeros(len(pool)) if isinstance(labelling, Scaling) else labelling.apply("", classes_of(pool), [])
    strata = classes_of(pool).codes.astype(np.int64)
    if pool.silos is not None:
        strata += pool.silos.codes.astype(np.int64) * len(classes_of(pool).names)

    def part(rows: np.ndarray, share: float, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        kept, held = hold_out(labels[rows], strata[rows], share, random_stream(seed, purpose, site))
        return rows[kept], rows[held]

    rows, test = part(np.arange(len(pool)), 0.0 if has_test else options.test_share or DEFAULT_TEST_SHARE, "test split")
    if isinstance(options, BinaryData):
        rows = rows[thin(labels[rows], options.keep_positives, random_stream(seed, "thinning", site))]
    rows, validation = part(rows, options.validation, "validation split")
    return Division(rows, test, validation)


def read_options(options: LabelledData) -> ReadOptions:
    keys = {key: getattr(options, key) for key in (*TABLE_KEYS, "encoding", "image_size", "pixels", "standardise")}
    return ReadOptions(**keys, numeric_label=isinstance(options, RegressionData))


def read_training(path: Path | None, options: LabelledData, **agreed: Any) -> Source:
    """`agreed` are the fields of ReadOptions that other sites decide."""
    if options.name is not None:
        source = KNOWN_SETS[options.name].read(path, options.image_size)
    else:
        assert path is not None
        source = read_source(path, replace(read_options(options), **agreed))
    for key in ("augment", "image_size", "pixels"):
        if getattr(options, key) and not isinstance(source.layout, ImageLayout):
            raise InputError(f"data.{key} is for images, and {path} holds rows of features; remove it")
    if options.standardise is False and isinstance(source.layout, ImageLayout):
        raise InputError(
            f"data.standardise = false is for tables, and {options.name or path} holds images; remove it, "
            "flatten each row, or give the arrays as a Dataset with a loss"
        )
    if options.test_share is not None and source.test is not None:
        raise InputError(f"data.test_share: {options.name or path} has its own test part; remove the key")
    return source


def read_test(path: Path, layout: DataLayout, options: LabelledData, notes: list[str]) -> Examples:
    is_numeric = isinstance(options, RegressionData)
    test = read_source(
        path, ReadOptions(like=layout, decimal=options.decimal, silo=options.silo, numeric_label=is_numeric)
    )
    notes += test.notes
    return test.train


def classes_of(examples: Examples) -> Categories:
    assert examples.classes is not None, "only rows read for prediction may lack labels"
    return examples.classes


def describe(preprocessing: Preprocessing) -> list[str]:
    columns = preprocessing.columns
    findings = {
        "missing values become the median, and are flagged, in": [
            column.name for column in columns if column.kind == "number" and column.flags_gaps
        ],
        f"only the {MAX_LEVELS} commonest categories are told apart in": [
            column.name for column in columns if column.kind == "category" and len(column.levels) == MAX_LEVELS
        ],
    }
    return [f"{finding}: {listing(names)}" for finding, names in findings.items() if names]


def find_hazards(dataset: Dataset) -> list[str]:
    labelling, shares = dataset.preprocessing.labelling, dataset.shares
    lacks: dict[str, Callable[[Census], bool]] = {"no rows, and only relay": lambda share: not share.rows}
    if labelling.positive:
        lacks["no positive rows"] = lambda share: bool(share.rows and not share.counts[True])
        lacks["no negative rows"] = lambda share: bool(share.rows and not share.counts[False])
    warnings = [
        f"{len(nodes)} of {len(shares)} nodes have {lack} (node {listing(nodes)})"
        for lack, applies in lacks.items()
        if (nodes := [node for node, share in enumerate(shares) if applies(share)])
    ]
    for name, split in (("test", dataset.test), ("validation", dataset.validation)):
        if split is not None and isinstance(labelling, Labelling):
            gaps = _one_sided(split.census) if labelling.positive else _absent(split.census, labelling.classes)
            warnings += [f"the {name} set has {gap}" for gap in gaps]
    return warnings


def _one_sided(census: Census) -> Iterator[str]:
    if not census.counts[True]:
        yield "no positive row, so its average precision is undefined"
    elif not census.counts[False]:
        yield "no negative row, so any model's average precision is 1"


def _absent(census: Census, classes: list[str]) -> Iterator[str]:
    if absent := [repr(name) for place, name in enumerate(classes) if not census.counts[place]]:
        yield f"no row of {listing(absent)}, so its metrics leave out {len(absent)} of the {len(classes)} classes"
