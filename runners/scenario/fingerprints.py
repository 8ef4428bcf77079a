"""What decides a run's numbers, in a form that can be stored and compared, so that no changed run is resumed."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from netsim.options import Options
from runners.common.user_code import Reference, file_of, short_name
from runners.scenario.schema import MENUS, TABLES, Scenario
from runners.storage.results import MODEL

# These leave all numbers so far as they are. A profile's values are compared in their tables.
FREE_KEYS = "steps", "eval_every", "checkpoint_every", "profile"


class Fingerprints:
    """Reads each file once, however often it is asked."""

    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}

    def of(self, scenario: Scenario, before_step: int | None = None) -> dict[str, Any]:
        """Every setting, by table; with `before_step`, only as far as it acts before that step.

        A file stands for its contents, so it may move.
        """
        settings = {key: self._plain(value) for key, value in scenario if key not in (*TABLES, "profile")}
        for table, options in _tables(scenario, before_step).items():
            selector = {MENUS[table].selector: self._name(options.name)} if table in MENUS else {}
            settings[table] = selector | self._plain(options)
        return settings

    def changes(
        self, old: dict[str, Any], scenario: Scenario, before_step: int | None = None, free: Collection[str] = FREE_KEYS
    ) -> list[str]:
        """The dotted keys, but for the `free` ones, in which the scenario differs from what `of` once gave.

        Where a table has another selector, such as another algorithm, that alone is named.
        """
        changed = self._changes(old, scenario, ignored={*TABLES, *free})
        for table, options in _tables(scenario, before_step).items():
            then = dict(old[table]) if isinstance(old.get(table), dict) else {}
            if (menu := MENUS.get(table)) and then.pop(menu.selector, menu.default) != self._name(options.name):
                changed.append(f"{table}.{menu.selector}")
            else:
                changed += [f"{table}.{key}" for key in self._changes(then, options)]
        return sorted(changed)

    def _changes(self, old: dict[str, Any], options: Options, ignored: Collection[str] = ()) -> list[str]:
        """A key that `old` lacks came with a later release, and its default does what was done before it."""
        values = dict(options)

        def is_same(key: str) -> bool:
            return key in values and (self._is_same(old[key], values[key]) if key in old else is_default(options, key))

        return [key for key in old | values if key not in ignored and not is_same(key)]

    def _is_same(self, old: Any, value: Any) -> bool:
        if isinstance(value, Options):
            return isinstance(old, dict) and not self._changes(old, value)
        if isinstance(value, list | tuple):
            return isinstance(old, list) and len(old) == len(value) and all(map(self._is_same, old, value))
        return bool(old == self._plain(value))

    def _name(self, name: str) -> str:
        return f"{self._plain(file)}:{short_name(name)}" if (file := file_of(name)) else name

    def _plain(self, value: Any) -> Any:
        """As JSON gives it back."""
        if isinstance(value, Reference):
            return self._name(str(value))
        if isinstance(value, Path):
            if value not in self._digests:
                self._digests[value] = _digest(value)
            return self._digests[value]
        if isinstance(value, Options):
            return self._plain(dict(value))
        if isinstance(value, dict):
            return {str(key): self._plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return value if value is None or isinstance(value, int | float | str) else str(value)


def is_default(options: Options, key: str) -> bool:
    field = type(options).model_fields[key]
    if field.is_required():
        return False
    value, default = getattr(options, key), field.get_default(call_default_factory=True)
    with suppress(ValidationError):
        # A default such as "5 ms" becomes a number only by validation.
        return bool(value == default or value == TypeAdapter(field.rebuild_annotation()).validate_python(default))
    return False


def _tables(scenario: Scenario, before_step: int | None) -> dict[str, Any]:
    tables = {table: options for table in TABLES if (options := getattr(scenario, table)) is not None}
    return (
        tables
        if before_step is None
        else {table: options.acting_before(before_step) for table, options in tables.items()}
    )


def _digest(path: Path) -> str:
    # Of a run's folder only the model is read, and figures come and go beside it.
    if (path / MODEL).is_file():
        path /= MODEL
    if path.is_dir():
        # A folder may hold a hundred thousand images, so only their names and sizes count.
        names = (file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        listing = sorted((name, (path / name).stat().st_size) for name in names if "/." not in f"/{name}")
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
