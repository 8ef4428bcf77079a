"""From a sweep file to its points, each a checked scenario."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from netsim.errors import InputError
from runners.common.formatting import setting_label
from runners.common.user_code import short_name
from runners.scenario.files import Key, Override, parse_overrides
from runners.scenario.loading import Draft
from runners.scenario.messages import explain
from runners.scenario.schema import MENUS, Scenario
from runners.storage.toml_files import flatten, read_toml
from runners.studies.outcomes import Target

MOST_POINTS = 10_000
LONGEST_NAME = 80


@dataclass(frozen=True)
class Point:
    labels: dict[str, str]
    """The value of each swept key, as text."""
    folder_name: str
    scenario: Scenario


@dataclass(frozen=True)
class Sweep:
    axes: dict[str, list[str]]
    """The labels of each swept key's values, in the file's order."""
    points: list[Point]
    target: Target | None


@contextmanager
def blaming(labels: dict[str, str]) -> Iterator[None]:
    """Adds the point to the message of any bad input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (at the point {setting_label(labels)})" if labels else str(error)) from None


def load_sweep(path: Path, typed: Sequence[Override | str]) -> Sweep:
    document = read_toml(path)
    given = parse_overrides(typed)
    lists, overrides = _take_lists(path, document, given)
    typed_lists = {_swept_key(override) for override in given if override.key[0] == "sweep"}
    for override in overrides:
        if override.key[0] == "target":
            override.apply(document, path)
    target = _check_target(path, document.get("target"))
    if (count := math.prod(map(len, lists.values()))) > MOST_POINTS:
        raise InputError(f"{path}: [sweep] has {count:,} points, and the limit is {MOST_POINTS:,}; shorten its lists")
    axes = {key: _label_values(path, key, values) for key, values in lists.items()}
    _refuse_relabelling(path, lists, [*(override.key for override in overrides), *map(_split, lists)])
    points = []
    for choice in itertools.product(*(range(len(values)) for values in lists.values())):
        labels = {key: axes[key][index] for key, index in zip(lists, choice, strict=True)}
        values = {key: lists[key][index] for key, index in zip(lists, choice, strict=True)}
        swept = [Override(_split(key), value, swept=key not in typed_lists) for key, value in values.items()]
        # Whole tables go first, so that single keys can then be set in them.
        in_order = sorted([*overrides, *swept], key=lambda override: len(override.key))
        with blaming(labels):
            points.append(Point(labels, _folder_name(values), Draft(path, document, in_order).check()))
    return Sweep(axes, points, target)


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
                        f"{path}: {key}.{naming} cannot be set, as the tables of [sweep] {key} are told apart by it; "
                        f"replace them all with --set '{key}={{...}}' or --set 'sweep.{key}=[...]'"
                    )


def _split(dotted: str) -> Key:
    return tuple(dotted.split("."))


def _swept_key(override: Override) -> str:
    return ".".join(override.key[1:]).replace('"', "")


def _take_lists(
    path: Path, document: dict[str, Any], overrides: list[Override]
) -> tuple[dict[str, list[Any]], list[Override]]:
    """`--set sweep.KEY=[...]` sets a list, and `--set KEY=...` fixes a key that the file sweeps."""
    table = document.pop("sweep", {})
    if not isinstance(table, dict):
        raise InputError(f"{path}: sweep: expected a table of lists; write [sweep], and below it seed = [0, 1, 2]")
    lists, others = flatten(table), []
    unquoted = flatten({key: value for key, value in table.items() if "." not in key})
    if twice := [key for key in table if "." in key and key in unquoted]:
        raise InputError(f"{path}: [sweep] {twice[0]}: stands twice, with quotes and without; remove one")
    for override in overrides:
        if override.key == ("sweep",):
            lists = flatten(override.value) if isinstance(override.value, dict) else {}
        elif override.key[0] == "sweep":
            lists[_swept_key(override)] = override.value
        else:
            lists.pop(".".join(override.key), None)
            others.append(override)
    lists = {key: values for key, values in lists.items() if values is not None}
    for key, values in lists.items():
        if _split(key)[0] == "target":
            raise InputError(
                f"{path}: [sweep] {key}: a sweep has one target; change it and --resume, which runs nothing"
            )
        if not isinstance(values, list) or not values:
            raise InputError(f"{path}: [sweep] {key}: expected a list of one value or more, got {values!r}")
    if not table and not lists:
        raise InputError(f"{path} sweeps nothing; add a [sweep] table of lists, or --set 'sweep.seed=[0, 1, 2]'")
    return lists, others


def _label_values(path: Path, key: str, values: list[Any]) -> list[str]:
    labels = [_label_table(key, value, values) if isinstance(value, dict) else setting_label(value) for value in values]
    # Without the folders of absolute paths, and with own code called by its name alone.
    short = [" ".join(map(short_name, re.sub(r"(?<![^ =])/\S*/", "", label).split(" "))) for label in labels]
    # The Python API names a graph's file after its contents, which matters only between namesakes.
    shorter = [re.sub(r"-[0-9a-f]{12}\.(graphml|npy)\b", "", label) for label in short]
    labels = next(each for each in (shorter, short, labels) if len(set(each)) == len(set(labels)))
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"{path}: [sweep] {key}: lists {repeated[0]} twice; remove one")
    return labels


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
    try:
        return Target.model_validate(table)
    except ValidationError as error:
        key, message = explain(error, Target, ("target",))
        raise InputError(f"{path}: {'.'.join(key)}: {message}") from None
