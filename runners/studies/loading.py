"""Reading a study: a sweep from its index, or separate runs, labelled by the settings in which they differ."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from netsim.errors import InputError
from runners.common.formatting import setting_label
from runners.common.user_code import short_name
from runners.storage.results import RunFolder
from runners.studies.graph_names import graph_name
from runners.studies.outcomes import (
    INDEX,
    NOT_SET,
    SEED,
    Index,
    LabelledRun,
    outcome_of,
)
from runners.studies.study import FULL_SIZE, SELF_EXPLAINING, Study, axes_of
from runners.studies.tuning import mark_chosen
from runners.studies.versions import VERSION_KEY, label_by_contents, number_versions


def load_study(folders: Sequence[Path], budget: Mapping[str, float] | None = None) -> Study:
    """A `budget` replaces the runs' own."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder; name the folders of runs, or that of a sweep")
    if sweeps := [folder for folder in folders if (folder / INDEX).exists()]:
        if len(folders) > 1:
            raise InputError(f"{sweeps[0]} is a sweep, which is plotted alone; or name the folders of its runs")
        return _load_sweep(sweeps[0], budget)
    return _load_runs(list(dict.fromkeys(folder.resolve() for folder in folders)), budget)


def _load_sweep(folder: Path, budget: Mapping[str, float] | None) -> Study:
    index = Index.read(folder)
    runs = [
        LabelledRun.read(run.labels, RunFolder(folder / run.folder), run.error, index.target, budget)
        for run in index.runs
    ]
    mark_chosen(runs, index.tune)
    return Study(folder.resolve().name, index.axes, runs, index.target, {}, index.tune)


def _load_runs(paths: list[Path], budget: Mapping[str, float] | None) -> Study:
    folders = [RunFolder(path) for path in paths]
    settings = [{"backend": folder.read_summary()["backend"], **folder.read_scenario()} for folder in folders]
    keys = dict.fromkeys(key for each in settings for key in each)
    fingerprints = [folder.read_fingerprint() or {} for folder in folders]
    columns = []
    for key in keys:
        written = [each.get(key, NOT_SET) for each in settings]
        columns.append(label_by_contents(key, written, list(map(_label, written, paths)), fingerprints))
    labels = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    # Names first, and then only the keys that tell further runs apart: another algorithm brings many other options.
    telling = [SEED]
    for key in sorted(keys, key=lambda key: key.rpartition(".")[2] not in SELF_EXPLAINING):
        if _distinct(labels, [*telling[1:], key]) > _distinct(labels, telling[1:]) and key != SEED:
            telling.append(key)
    # A reader must see which runs' costs are those of another model.
    if FULL_SIZE in keys and FULL_SIZE not in telling and _distinct(labels, [FULL_SIZE]) > 1:
        telling.append(FULL_SIZE)
    versions, warnings = number_versions([tuple(each[key] for key in telling[1:]) for each in labels], fingerprints)
    if len(set(versions)) > 1:
        telling.append(VERSION_KEY)
        labels = [each | {VERSION_KEY: version} for each, version in zip(labels, versions, strict=True)]
    if _distinct(labels, telling) < len(paths):
        telling.append("run")
    common = os.path.commonpath(paths)
    runs = [
        LabelledRun(
            {key: each.get(key, os.path.relpath(folder.path, common)) for key in telling},
            outcome_of(folder, None, None, budget),
        )
        for each, folder in zip(labels, folders, strict=True)
    ]
    name = paths[0].name if len(paths) == 1 else "runs"
    return Study(name, axes_of(runs, telling), runs, None, {}, warnings=warnings)


def _label(setting: object, folder: Path) -> str:
    if name := graph_name(setting, folder):
        # With its hash, or two graphs of one name would be taken for one.
        return f"{name} ({Path(str(setting)).stem[-6:]})"
    return short_name(setting_label(setting))


def _distinct(labels: list[dict[str, str]], keys: list[str]) -> int:
    return len({tuple(each[key] for key in keys) for each in labels})
