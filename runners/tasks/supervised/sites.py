"""From a file for each site to the arrays that the nodes train on. A process opens only the files of its own nodes.

All that leaves a site goes through `tell`, and docs/how-to/sites.md lists it. A process that has all sites does the
same sums in the same order, and so ends with the same bits.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from netsim.errors import InputError, QuotingError, first_few
from runners.data.examples import Examples, FeatureTable, Source, describe_left_out, listing
from runners.data.layout import ImageLayout, TableLayout
from runners.data.site_files import SiteFiles
from runners.data.site_layouts import SiteLayout, agree_on_layout, fit_table, respell
from runners.tasks.base import Exchange
from runners.tasks.supervised.dataset import (
    Dataset,
    Split,
    classes_of,
    describe,
    divide,
    find_hazards,
    label_with,
    labelling_for,
    read_options,
    read_test,
    read_training,
    with_deciles,
)
from runners.tasks.supervised.fine_tuning import follow
from runners.tasks.supervised.labelling import Census, Labelling, Scaling, most_classes, occurring
from runners.tasks.supervised.options import LabelledData, RegressionData
from runners.tasks.supervised.pooled_statistics import as_categories, counts_of, pool_channels, pool_columns
from runners.tasks.supervised.preprocessing import Preprocessing

ALL_FILES = "the sites' data"


@dataclass
class Site:
    place: int
    """In the list of files."""
    path: Path
    source: Source
    notes: list[str]


class SiteLoader:
    def __init__(self, options: LabelledData, own_places: Sequence[int], exchange: Exchange) -> None:
        """`own_places` are those in the list of the files that this process reads, in the order of its nodes."""
        assert isinstance(options.path, SiteFiles)
        self._options, self._files, self._places, self._exchange = options, options.path, own_places, exchange
        self._notes: list[str] = []

    def _tell(self, values: list[Any]) -> list[Any]:
        """In the order of the files, so that no sum depends on which node has which."""
        told = dict(self._exchange(list(zip(self._places, values, strict=True))))
        if len(told) != len(self._files.paths):
            raise InputError("data.path: two ranks would read the same site's file; give every rank the same list")
        return [told[place] for place in sorted(told)]

    def load(self, seed: int, places: Sequence[int], earlier: Preprocessing | None) -> Dataset:
        """`places` says which file each node takes."""
        options = self._options
        with _keeping_rows_home():
            sites, layout = self._read()
            common = None
            if isinstance(options.test_path, Path):
                common = read_test(options.test_path, layout, options, self._notes)
        labelling = self._agree_on_labels(sites)
        parts = [self._split(site, labelling, seed, has_test=common is not None) for site in sites]
        labels = [
            {name: label_with(labelling, self._origin(site, name), rows, site.notes) for name, rows in own.items()}
            for site, own in zip(sites, parts, strict=True)
        ]
        censuses = self._tell([{name: Census.of(each) for name, each in own.items()} for own in labels])
        self._notes += _merge(self._tell([(site.path, site.notes) for site in sites]))
        totals = {name: Census.total([own[name] for own in censuses]) for name in censuses[0]}
        if empty := [name for name, total in totals.items() if not total.rows]:
            raise InputError(f"{ALL_FILES} have too few rows to spare any for the {empty[0]} split")
        standardise = options.standardise is not False
        if isinstance(labelling, Scaling) and standardise:
            labelling = Scaling(mean=totals["train"].mean, std=totals["train"].std or 1.0)
        fitted = self._fit([own["train"] for own in parts], layout, labelling, standardise)
        preprocessing, doubts = follow(fitted, earlier)

        def join(name: str) -> Split:
            features = preprocessing.apply(*(own[name].features for own in parts))
            split = Split(features, np.concatenate([own[name] for own in labels]))
            sizes = dict(zip(self._places, (len(own[name]) for own in labels), strict=True))
            ends = np.cumsum([sizes.get(place, 0) for place in places])
            owned = np.split(np.arange(ends[-1]), ends[:-1])
            return replace(split, owned=owned, of_sites=[censuses[at][name] for at in places if not options.pool])

        train = join("train")
        if common is None:
            test = join("test")
        else:
            origin = str(options.test_path)
            test = Split(preprocessing.apply(common.features), label_with(labelling, origin, common, self._notes))
        dataset = Dataset(
            train=train,
            test=test,
            validation=join("validation") if options.validation else None,
            shards=[np.arange(len(train.labels))] if options.pool else list(train.owned),
            preprocessing=preprocessing,
            notes=self._notes + describe(preprocessing),
            warnings=[],
            shard_names=[],
        )
        left_over = f"{self._files.left_over} is not read, as there are only {len(places)} nodes; see topology.nodes"
        return replace(dataset, warnings=doubts + find_hazards(dataset) + [left_over] * bool(self._files.left_over))

    def _read(self) -> tuple[list[Site], TableLayout | ImageLayout]:
        # The first site goes first, since its last column is the label also where columns are in another order.
        sites = {0: self._open(0, None)} if 0 in self._places else {}
        label, *_ = self._tell([_label_of(sites[0].source) if place == 0 else None for place in self._places])
        own = [sites.get(place) or self._open(place, label) for place in self._places]
        found = [SiteLayout(str(s.path), s.source.layout, s.source.left_out, s.path.is_dir()) for s in own]
        layout = agree_on_layout(self._tell(found), read_options(self._options), self._notes)
        for site in own:
            self._fit_to(layout, site)
        return own, layout

    def _open(self, place: int, label: str | None) -> Site:
        path = self._existing("path", self._files, place)
        source = read_training(path, self._options, is_a_site=True, usual_label=label)
        # Which columns are left out is for all sites to say.
        undecided = describe_left_out(source.left_out)
        return Site(place, path, source, [note for note in source.notes if note not in undecided])

    def _existing(self, key: str, files: SiteFiles, place: int) -> Path:
        path = files.paths[place]
        if not os.access(path, os.R_OK):
            count = f", and there are {len(files.paths)} nodes; the first is number 0, and topology.nodes sets how many"
            fault = "does not exist, or cannot be read"
            raise InputError(f"data.{key}: {path} {fault}{count * bool(files.pattern and not self._options.pool)}")
        return path

    def _fit_to(self, layout: TableLayout | ImageLayout, site: Site) -> None:
        source, own = site.source, site.source.layout
        if isinstance(own, TableLayout) and isinstance(layout, TableLayout):
            test = None if source.test is None else fit_table(source.test, own, layout)
            source = replace(source, train=fit_table(source.train, own, layout), test=test)
            # A site's test file is written like its own training file.
            names = list(respell(own, layout).values())
            layout = layout.model_copy(update={"names": names, "decimal": own.decimal})
        elif isinstance(own, ImageLayout) and isinstance(layout, ImageLayout):
            layout = layout.model_copy(update={"white": own.white or layout.white})
            if (own.shape, own.value_range) != (layout.shape, layout.value_range):
                source = read_training(site.path, self._options, image_layout=layout)
        if isinstance(tests := self._options.test_path, SiteFiles):
            path = self._existing("test_path", tests, site.place)
            source = replace(source, test=read_test(path, layout, self._options, site.notes))
        site.source = source

    def _agree_on_labels(self, sites: list[Site]) -> Labelling | Scaling:
        if isinstance(self._options, RegressionData):
            return Scaling()
        classes = [classes_of(site.source.train) for site in sites]
        # Before any is named, since the wrong column may hold something for each person.
        sizes = self._tell([(len(occurring(own)), len(own)) for own in classes])
        limit = most_classes(sum(rows for _, rows in sizes))
        for (count, _), path in zip(sizes, self._files.paths, strict=True):
            if count > limit:
                raise InputError(
                    f"{path} has {count:,} different labels, too many to be classes: the limit is {limit:,}. "
                    "In a table, set data.label to the right column"
                )
        counts = self._tell(list(map(counts_of, classes)))
        holders = {name: [at for at, own in enumerate(counts) if name in own] for own in counts for name in own}
        lone = [f"{name!r} in {_short(self._files.paths[at[0]])}" for name, at in holders.items() if len(at) == 1]
        remarks = [f"labels that only one site has: {first_few(lone)}"] * bool(lone and len(counts) > 1)
        try:
            labelling = labelling_for(ALL_FILES, as_categories(counts), None, self._options, self._notes)
        except InputError as error:
            raise InputError("; ".join([str(error), *remarks])) from None
        self._notes += remarks
        return labelling

    def _split(self, site: Site, labelling: Labelling | Scaling, seed: int, has_test: bool) -> dict[str, Examples]:
        pool, test = site.source.train, site.source.test
        pool = with_deciles(str(site.path), pool) if isinstance(labelling, Scaling) else pool
        rows = divide(pool, labelling, self._options, has_test or test is not None, seed, site.place)
        parts = {"train": pool if len(rows.train) == len(pool) else pool[rows.train]}
        parts |= {} if has_test else {"test": pool[rows.test] if test is None else test}
        return parts | ({"validation": pool[rows.validation]} if self._options.validation else {})

    def _origin(self, site: Site, split: str) -> str:
        tests = self._options.test_path
        return str(tests.paths[site.place] if split == "test" and isinstance(tests, SiteFiles) else site.path)

    def _fit(
        self,
        trains: list[Examples],
        layout: TableLayout | ImageLayout,
        labelling: Labelling | Scaling,
        standardise: bool,
    ) -> Preprocessing:
        if tables := [each.features for each in trains if isinstance(each.features, FeatureTable)]:
            return Preprocessing.of_columns(
                pool_columns(tables, standardise, self._tell), layout, labelling, standardise
            )
        assert isinstance(layout, ImageLayout)
        mean, std = pool_channels([each.features for each in trains], self._tell)
        return Preprocessing(
            layout=layout, labelling=labelling, input_shape=layout.shape, channel_mean=mean, channel_std=std
        )


@contextmanager
def _keeping_rows_home() -> Iterator[None]:
    """An error's message goes to all ranks."""
    try:
        yield
    except QuotingError as error:
        raise InputError(error.without_quotations("(not shown)")) from None


def _label_of(source: Source) -> str | None:
    return source.layout.label if isinstance(source.layout, TableLayout) and source.layout.header else None


def _short(path: Path) -> str:
    return "/".join(path.parts[-2:])


def _merge(told: list[tuple[Path, list[str]]]) -> list[str]:
    """Each note once, with the sites that made it, unless all did or it names its file."""
    makers: dict[str, list[Path]] = {}
    for path, notes in told:
        for note in dict.fromkeys(notes):
            makers.setdefault(note, []).append(path)
    return [
        note if len(paths) == len(told) or paths[0].name in note else f"{listing(map(_short, paths), 5)}: {note}"
        for note, paths in makers.items()
    ]
