"""From a file and its overrides to a checked Scenario, or to one message that names the place and the mend."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from algorithms.base import Algorithm
from netsim.errors import InputError
from netsim.options import MAY_BE_GONE, Options, locate_in, must_exist
from runners.data.site_files import NODE_COUNT
from runners.scenario.files import Key, Override, parse_overrides
from runners.scenario.messages import explain
from runners.scenario.profile import MACHINE, PROFILE_TABLES, read_profile, with_measured_coding
from runners.scenario.schema import MENUS, TABLES, Menu, Scenario, algorithms_for, check_task, pick_task, tables_for
from runners.storage.toml_files import read_toml
from runners.tasks.registry import TASKS, tasks_with_key

T = TypeVar("T", bound=Options)


class UnknownKeyError(InputError):
    """A key that the scenario's method, graph or task does not have."""

    key = ""


def load_scenario(
    path: Path, overrides: Sequence[Override | str] = (), nodes: int | None = None, planned_steps: int | None = None
) -> Scenario:
    """`nodes` is the node count for a scenario that sets none. For `planned_steps`, see `Scenario.resolved`."""
    return Draft(path, read_toml(path), parse_overrides(overrides)).check(nodes, planned_steps)


class Draft:
    """A file's tables with the overrides applied, which remembers where each value came from."""

    def __init__(
        self, path: Path, document: dict[str, Any], overrides: list[Override], predicting: bool = False
    ) -> None:
        self._predicting = predicting
        self._path = path
        self._original = document
        self._document = copy.deepcopy(document)
        self._overridden = [override.key for override in overrides]
        self._typed = [override.key for override in overrides if not override.swept]
        for override in overrides:
            override.apply(self._document, path)
        if "profile" in self._document:
            self._document |= read_profile(self._profile_path(), self._document)
            for override in overrides:
                if override.key[0] in PROFILE_TABLES:
                    override.apply(self._document, path)

    def check(self, nodes: int | None = None, planned_steps: int | None = None) -> Scenario:
        # `--set sweep=` asks for one run, also of a file that has since gained a [tune].
        if "sweep" in self._original and "sweep" not in self._document:
            self._document.pop("tune", None)
        if lists := [name for name in ("sweep", "tune") if name in self._document]:
            raise InputError(
                f"{self._path} has a [{lists[0]}] table: run it with `gossiplab sweep`, "
                f"or add `--set {lists[0]}=` for one run without it"
            )
        if MACHINE in self._document:
            raise InputError(f"{self._path} is a profile; name a scenario, and add --set profile={self._path}")
        for name in TABLES:
            if not isinstance(value := self._document.setdefault(name, {}), dict):
                example = f"{name}.{MENUS[name].selector} = {value!r}" if name in MENUS else f"[{name}]"
                raise self._error((name,), f"expected a table, not a value; write {example}")
        if nodes is not None:
            self._document["topology"].setdefault("nodes", nodes)
        # Only sweeps read the other two.
        settings = {key: value for key, value in self._document.items() if key not in (*TABLES, "target", "references")}
        # A misspelt table is reported before the defaults that stand in for it can fail.
        if settings.keys() - Scenario.model_fields.keys():
            self._validate(Scenario, settings, ())
        with self._blaming(("task",)):
            task = pick_task(settings["task"], self._folders(("task",))) if "task" in settings else None
        if task is not None:
            self._document["algorithm"].setdefault("name", algorithms_for(task)[0])
        algorithm = cast(type[Algorithm], self._pick("algorithm", self._document))
        task = task or TASKS[algorithm.tasks[0]]
        with self._blaming(("task",)):
            check_task(task, algorithm)
        settings["task"] = task.name
        self._document["model"].setdefault("name", task.default_model)
        self._document["compression"].setdefault("kind", algorithm.default_compression or "none")
        tables: dict[str, Any] = {}
        for name, checker in tables_for(task.name).items():
            # The topology comes first, since a file for each site needs the node count.
            tables[name] = self._check_table(name, checker, tables["topology"].nodes if tables else None)
        return with_measured_coding(self._validate(Scenario, settings | tables, ()).resolved(planned_steps))

    def _profile_path(self) -> Path:
        try:
            path = must_exist(locate_in(self._folders(("profile",)), str(self._document["profile"])))
        except ValueError as error:
            raise self._error(("profile",), str(error)) from None
        if path.is_dir():
            raise self._error(("profile",), f"{path} is a folder; name the file that calibrating wrote")
        return path

    def _check_table(self, name: str, checker: type[Options] | Menu, nodes: int | None) -> Options:
        table = self._document[name]
        if isinstance(checker, Menu):
            options = self._pick(name, self._document)
            table = {key: value for key, value in table.items() if key != checker.selector}
        else:
            options = checker
        outdated = {key for key in self._outdated_keys(name, options) if not _covers(self._overridden, (name, key))}
        values = {key: value for key, value in table.items() if key not in outdated}
        return self._validate(options, values, (name,), nodes)

    def _outdated_keys(self, name: str, options: type[Options]) -> set[str]:
        """The file's keys that an override leaves without meaning, such as the old algorithm's own options."""
        newly_set = [key for key in self._document[name] if (name, key) in self._overridden]
        outdated = {replaced for key in newly_set for replaced in options.resets.get(key, ())}
        if name in MENUS and MENUS[name].selector in newly_set:
            with suppress(InputError):
                outdated |= self._pick(name, self._original).model_fields.keys() - options.model_fields.keys()
        if name == "data" and ("task",) in self._overridden:
            outdated |= set(filter(tasks_with_key, self._document[name])) - options.model_fields.keys()
        return outdated

    def _pick(self, name: str, document: dict[str, Any]) -> type[Options]:
        key = name, MENUS[name].selector
        table = document.get(name)
        with self._blaming(key):
            return MENUS[name].pick(table if isinstance(table, dict) else {}, self._folders(key))

    @contextmanager
    def _blaming(self, key: Key) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self._error(key, str(error)) from None

    def _validate(self, options: type[T], values: dict[str, Any], table: Key, nodes: int | None = None) -> T:
        try:
            folders = {key: self._folders((*table, key)) for key in values}
            return options.model_validate(values, context={**folders, MAY_BE_GONE: self._predicting, NODE_COUNT: nodes})
        except ValidationError as error:
            key, message = explain(error, options, table)
            failure = self._error(key, message)
            if key[len(table) :] and key[-1] not in options.model_fields:
                failure = UnknownKeyError(str(failure))
                failure.key = ".".join(key)
            raise failure from None

    def _folders(self, key: Key) -> list[Path]:
        """Where a relative path starts. One typed on the command line is looked for in the shell's folder first."""
        return [Path.cwd(), self._path.parent] if _covers(self._typed, key) else [self._path.parent]

    def _error(self, key: Key, message: str) -> InputError:
        table_is_typed = bool(key) and key[0] not in TABLES and any(typed[0] == key[0] for typed in self._typed)
        if table_is_typed or _covers(self._typed, key):
            return InputError(f"--set {'.'.join(key)}: {message}")
        place = f"[{key[0]}]" if len(key) == 1 and key[0] in TABLES else ".".join(key)
        return InputError(": ".join(filter(None, [str(self._path), place, message])))


def _covers(overridden: list[Key], key: Key) -> bool:
    return any(key[: len(prefix)] == prefix for prefix in overridden)
