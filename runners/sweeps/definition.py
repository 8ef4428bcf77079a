"""From a sweep file to its points, each a checked scenario."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from netsim.errors import InputError
from netsim.options import Options
from runners.common.formatting import setting_label
from runners.common.user_code import short_name
from runners.scenario.files import Key, Override, parse_overrides
from runners.scenario.loading import Draft, UnknownKeyError
from runners.scenario.messages import explain
from runners.scenario.schema import MENUS, Scenario
from runners.storage.toml_files import flatten, read_toml
from runners.studies.graph_names import graph_name
from runners.studies.outcomes import CASE, NOT_SET, REFERENCE, SEED, TO_TARGET, Criterion, Target, Tuning
from runners.sweeps import references

T = TypeVar("T", bound=Options)

MOST_POINTS = 10_000
LONGEST_NAME = 80
EXAMPLES = {"sweep": "seed = [0, 1, 2]", "tune": '"algorithm.lr" = [0.01, 0.1, 1.0]'}
"""The tables that hold lists, each with a line of it."""


@dataclass(frozen=True)
class Point:
    labels: dict[str, str]
    """The value of each swept or tuned key, as text."""
    folder_name: str
    scenario: Scenario


@dataclass(frozen=True)
class Sweep:
    axes: dict[str, list[str]]
    """The labels of each swept or tuned key's values, in the file's order."""
    points: list[Point]
    target: Target | None
    tuning: Tuning | None


@contextmanager
def blaming(labels: dict[str, str]) -> Iterator[None]:
    """Adds the point to the message of any bad input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (in the run with {setting_label(labels)})" if labels else str(error)) from None


def load_sweep(path: Path, typed: Sequence[Override | str]) -> Sweep:
    document = read_toml(path)
    given = parse_overrides(typed)
    tables, criterion = _take_lists(path, document, given)
    lists, tuned = tables["sweep"] | tables["tune"], list(tables["tune"])
    overrides = [override for override in given if override.key[0] not in tables]
    typed_lists = {_listed_key(override) for override in given if override.key[0] in tables}
    for override in overrides:
        if override.key[0] in ("target", references.KEY):
            override.apply(document, path)
    target = _check_target(path, document.get("target"))
    if (count := math.prod(map(len, lists.values()))) > MOST_POINTS:
        raise InputError(f"{path}: the sweep has {count:,} runs, and the limit is {MOST_POINTS:,}; shorten its lists")
    _check_cases(path, lists, [*(".".join(override.key) for override in overrides), *lists])
    axes = {
        key: _label_values(f"{path}: [{name}]", key, values) for name in tables for key, values in tables[name].items()
    }
    _refuse_relabelling(path, lists, [*(override.key for override in overrides), *map(_split, lists)])
    unknown: dict[str, UnknownKeyError] = {}

    def check(values: dict[str, Any], more: Sequence[Override] = ()) -> tuple[dict[str, Any], Scenario]:
        """Leaves out the tuned keys that this setting does not have."""
        swept = [
            Override(_split(inner), each, swept=key not in typed_lists)
            for key, value in values.items()
            for inner, each in _settings_of(key, value).items()
        ]
        # Whole tables go first, so that single keys can then be set in them.
        in_order = sorted([*overrides, *swept], key=lambda override: len(override.key))
        try:
            return values, Draft(path, document, [*in_order, *more]).check()
        except UnknownKeyError as error:
            if error.key not in tuned or error.key not in values:
                raise
            unknown[error.key] = error
            return check({key: value for key, value in values.items() if key != error.key}, more)

    points: dict[tuple[str, ...], Point] = {}
    for choice in itertools.product(*(range(len(values)) for values in lists.values())):
        labels = {key: axes[key][index] for key, index in zip(lists, choice, strict=True)}
        with blaming(labels):
            values, scenario = check({key: lists[key][index] for key, index in zip(lists, choice, strict=True)})
        labels = {key: label if key in values else NOT_SET for key, label in labels.items()}
        points[tuple(labels.values())] = Point(labels, _folder_name(values), scenario)
    for key, error in unknown.items():
        if all(point.labels[key] == NOT_SET for point in points.values()):
            raise InputError(f"{error} (it is in [tune], and no setting has it)")
        axes[key].append(NOT_SET)
    listed = list(points.values())
    target = target or _target_of_stop(listed)
    if wanted := references.check_references(path, document.get(references.KEY, [])):
        kept = references.keys_that_matter(
            {key: [flatten(_settings_of(key, each)) for each in lists[key]] for key in tables["sweep"]}, tuned
        )
        listed = [replace(point, labels=point.labels | {REFERENCE: NOT_SET}) for point in listed]
        for reference, point in itertools.product(wanted, points.values()):
            places = {key: axes[key].index(label) for key, label in point.labels.items() if label != NOT_SET}
            if any(place and key not in kept for key, place in places.items()):
                continue
            values = {key: lists[key][place] for key, place in places.items()}
            with blaming({REFERENCE: reference}):
                _, scenario = check(values, references.overrides_for(reference, point.scenario))
            labels = {key: label if key in kept else NOT_SET for key, label in point.labels.items()}
            name = _folder_name({REFERENCE: reference} | {key: values[key] for key in values if key in kept})
            listed.append(Point(labels | {REFERENCE: reference}, name, scenario))
        axes = {key: list(dict.fromkeys(point.labels[key] for point in listed)) for key in listed[0].labels}
    tuning = _check_tuning(path, criterion, tuned, points.values(), target) if tuned else None
    return Sweep(axes, listed, target, tuning)


def _settings_of(key: str, value: Any) -> dict[str, Any]:
    return _keys_of(value) if key == CASE else {key: value}


def _keys_of(case: dict[str, Any]) -> dict[str, Any]:
    return flatten({key: value for key, value in case.items() if key != "name"})


def _check_cases(path: Path, lists: dict[str, list[Any]], set_keys: list[str]) -> None:
    for case in lists.get(CASE, ()):
        if not isinstance(case, dict) or not isinstance(case.get("name"), str):
            example = '{name = "slow", network.latency = "50 ms", compute.step_time = "1 s"}'
            raise InputError(f"{path}: [sweep] {CASE}: expected tables with a name, such as {example}; got {case!r}")
        if twice := [key for key in _keys_of(case) if key in set_keys]:
            raise InputError(f"{path}: {twice[0]} is set by the {CASE} {case['name']!r} too; set it in one place")


def _folder_name(values: dict[str, Any]) -> str:
    """From the point's own values and not its labels, which change as a list of tables grows."""
    words = [setting_label(list(value.values()) if isinstance(value, dict) else value) for value in values.values()]
    readable = "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words)
    digest = hashlib.sha256(repr(sorted(flatten(values).items())).encode()).hexdigest()
    return f"{readable[:LONGEST_NAME] or 'run'}_{digest[:8]}"


def _refuse_relabelling(path: Path, lists: dict[str, list[Any]], set_keys: list[Key]) -> None:
    """Setting a key by which swept tables are named would leave rows under names that they did not run with."""
    for key, values in lists.items():
        for table in (value for value in values if isinstance(value, dict)):
            for naming in [_selector(key), *_distinguishing(key, table, values)]:
                if (*_split(key), naming) in set_keys:
                    raise InputError(
                        f"{path}: {key}.{naming} cannot be set, as the listed tables of {key} are told apart by it; "
                        f"replace them all with --set '{key}={{...}}' or --set 'sweep.{key}=[...]'"
                    )


def _split(dotted: str) -> Key:
    return tuple(dotted.split("."))


def _listed_key(override: Override) -> str:
    return ".".join(override.key[1:]).replace('"', "")


def _take_lists(
    path: Path, document: dict[str, Any], overrides: list[Override]
) -> tuple[dict[str, dict[str, list[Any]]], dict[str, Any]]:
    """The lists of [sweep] and of [tune], and the other keys of the latter.

    `--set sweep.KEY=[...]` and `--set tune.KEY=[...]` set a list, and `--set KEY=...` fixes a key that the file lists.
    """
    tables = {name: _flat_table(path, name, document.pop(name, {})) for name in EXAMPLES}
    listed = {name for name, table in tables.items() if table.keys() - Criterion.model_fields.keys()}
    for override in overrides:
        name = override.key[0]
        if name not in tables:
            entries = {".".join(override.key): None}
        elif len(override.key) > 1:
            entries = {_listed_key(override): override.value}
        else:
            entries, tables[name] = _flat_table(path, name, override.value or {}), {}
        for other in tables.keys() - {name}:
            tables[other] = {key: values for key, values in tables[other].items() if key not in entries}
        tables.get(name, {}).update(entries)
    tables = {name: {key: each for key, each in table.items() if each is not None} for name, table in tables.items()}
    criterion = {key: tables["tune"].pop(key) for key in Criterion.model_fields if key in tables["tune"]}
    for name, table in tables.items():
        for key, values in table.items():
            place = f"{path}: [{name}] {key}"
            if _split(key)[0] == "target":
                raise InputError(f"{place}: a sweep has one target; change it and --resume, which runs nothing")
            if not isinstance(values, list) or not values:
                others = f". Its only other keys are {', '.join(Criterion.model_fields)}" * (name == "tune")
                raise InputError(f"{place}: expected a list of one value or more, got {values!r}{others}")
    if SEED in tables["tune"]:
        raise InputError(f"{path}: [tune] seed: values are chosen by their mean over seeds; move it to [sweep]")
    if both := [key for key in tables["tune"] if key in tables["sweep"]]:
        raise InputError(f"{path}: [tune] {both[0]}: stands in [sweep] too; a key is either compared or chosen")
    if criterion and not tables["tune"] and "tune" not in listed:
        raise InputError(f"{path}: [tune] has nothing to choose from; add a list, such as {EXAMPLES['tune']}")
    if not listed and not any(tables.values()):
        raise InputError(f"{path} sweeps nothing; add a [sweep] table of lists, or --set 'sweep.seed=[0, 1, 2]'")
    return tables, criterion


def _flat_table(path: Path, name: str, table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{path}: {name}: expected a table of lists; write [{name}], and below it {EXAMPLES[name]}")
    unquoted = flatten({key: value for key, value in table.items() if "." not in key})
    if twice := [key for key in table if "." in key and key in unquoted]:
        raise InputError(f"{path}: [{name}] {twice[0]}: stands twice, with quotes and without; remove one")
    return flatten(table)


def _label_values(place: str, key: str, values: list[Any]) -> list[str]:
    labels = [_label_table(key, value, values) if isinstance(value, dict) else setting_label(value) for value in values]
    # Without the folders of absolute paths, and with own code called by its name alone.
    short = [" ".join(map(short_name, re.sub(r"(?<![^ =])/\S*/", "", label).split(" "))) for label in labels]
    # The Python API names a graph's file after its contents, which matters only between namesakes.
    shorter = [re.sub(r"-[0-9a-f]{12}\.(graphml|npy)\b", "", label) for label in short]
    named = list(map(_with_graph_names, shorter, values))
    labels = next(each for each in (named, shorter, short, labels) if len(set(each)) == len(set(labels)))
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"{place} {key}: lists {repeated[0]} twice; remove one")
    return labels


def _with_graph_names(label: str, value: Any) -> str:
    for setting in value.values() if isinstance(value, dict) else [value]:
        if name := graph_name(setting, Path()):
            label = label.replace(Path(setting).stem.rpartition("-")[0], name, 1)
    return label


def _label_table(key: str, table: dict[str, Any], values: list[Any]) -> str:
    name, others = table.get(_selector(key), ""), _distinguishing(key, table, values)
    if key == "topology" and "path" in table:
        name = others.pop("path", table["path"])
    return f"{name} {setting_label(others)}".strip() or "default"


def _selector(key: str) -> str:
    return MENUS[key].selector if key in MENUS else "name"


def _distinguishing(key: str, table: dict[str, Any], values: list[Any]) -> dict[str, Any]:
    """Whatever tells a table from the others of its name."""
    name = table.get(_selector(key))
    namesakes = [other for other in values if isinstance(other, dict) and other.get(_selector(key)) == name]
    return {inner: value for inner, value in table.items() if any(other.get(inner) != value for other in namesakes)}


def _check_target(path: Path, table: object) -> Target | None:
    if table is None:
        return None
    if not isinstance(table, dict) or not {"metric", "value"} <= table.keys():
        raise InputError(f'{path}: [target]: needs a metric and a value, such as metric = "test_ap" and value = 0.95')
    return _validate(path, "target", Target, table)


def _target_of_stop(points: list[Point]) -> Target | None:
    """The value at which [stop] ends every run, if there is one."""
    (metric, value), *others = {(point.scenario.stop.metric, point.scenario.stop.value) for point in points}
    return None if others or metric is None or value is None else Target(metric=metric, value=value)


def _check_tuning(
    path: Path, table: dict[str, Any], keys: list[str], points: Iterable[Point], target: Target | None
) -> Tuning:
    if "metric" not in table:
        raise InputError(f'{path}: [tune]: needs a metric to choose by, such as metric = "val_loss"')
    criterion = _validate(path, "tune", Criterion, table)
    metric = criterion.metric
    if metric in TO_TARGET:
        if target is None:
            raise InputError(f"{path}: tune.metric: {metric} needs a [target]; add one, or choose by a metric")
        metric = target.metric
    if not criterion.allow_test and any(point.scenario.definition.is_of_test_data(metric) for point in points):
        raise InputError(
            f"{path}: tune.metric: {metric} is measured on the test data, so choosing by it would flatter "
            "the results; use a validation metric, which data.validation adds, or set tune.allow_test = true"
        )
    return Tuning(metric=criterion.metric, keys=keys)


def _validate(path: Path, name: str, options: type[T], table: dict[str, Any]) -> T:
    try:
        return options.model_validate(table)
    except ValidationError as error:
        key, message = explain(error, options, (name,))
        raise InputError(f"{path}: {'.'.join(key)}: {message}") from None
