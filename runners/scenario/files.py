"""Where a scenario's values come from: a file, on disk or among the bundled ones, and `--set KEY=VALUE`."""

import copy
import re
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netsim.errors import InputError, suggest
from runners.storage.toml_files import check_extent

# A wheel holds the checkout's scenarios/ beside this file, so that they take no top-level name in site-packages.
_IN_A_WHEEL = Path(__file__).resolve().with_name("bundled")
BUNDLED = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _IN_A_WHEEL.parents[2] / "scenarios"
Key: TypeAlias = tuple[str, ...]
DATA_SUFFIXES = {".csv", ".tsv", ".xlsx", ".svm", ".libsvm", ".npz"}


def bundled_names() -> list[str]:
    names = (path.relative_to(BUNDLED).with_suffix("").as_posix() for path in BUNDLED.rglob("*.toml"))
    return sorted(names, key=lambda name: name.rpartition("/"))


def find_bundled(name: str) -> Path:
    """`ring_k8` may also be written as in a checkout: `scenarios/ring_k8.toml`."""
    if (short := _short_name(name)) not in bundled_names():
        raise InputError(f"{name}: no such bundled scenario; {suggest(short, bundled_names())}")
    return BUNDLED / f"{short}.toml"


def find_scenario(name: str) -> Path:
    """The file on disk, or else the bundled scenario of that name."""
    # With the suffix too, or `ring_k8` would pass over the copy that the user has just edited.
    for path in Path(name), Path(f"{name}.toml"):
        try:
            if path.exists() and not path.is_dir():
                if path.suffix.lower() in DATA_SUFFIXES:
                    setting = shlex.quote(f"data.path={path}")
                    raise InputError(f"{path} is data, not a scenario; in its place, write: default --set {setting}")
                return path
        except OSError as error:
            raise InputError(f"{name}: cannot be read ({error.strerror})") from None
    path, short = Path(name), _short_name(name)
    if short in bundled_names():
        return find_bundled(short)
    if path.is_dir():
        raise InputError(f"{name} is a folder; name a scenario file, such as {path / 'scenario.toml'}")
    raise InputError(f"{name}: no such file, and no such bundled scenario; {suggest(short, bundled_names())}")


def _short_name(name: str) -> str:
    return Path(name).as_posix().removeprefix("scenarios/").removesuffix(".toml")


class Override(NamedTuple):
    key: Key
    value: Any
    """None removes the key."""
    swept: bool = False
    """Whether it comes from the file's own [sweep] table, and not from the command line."""

    @classmethod
    def parse(cls, text: str) -> "Override":
        dotted, equals, value = text.partition("=")
        key = tuple(part.strip() for part in dotted.split("."))
        if not equals or not all(key):
            raise InputError(f"--set {text}: expected KEY=VALUE, such as topology.nodes=16")
        parsed = _parse_value(value.strip(), text)
        check_extent(parsed, f"--set {dotted[:80]}", depth=len(key))
        return cls(key, parsed)

    def apply(self, document: dict[str, Any], path: Path) -> None:
        table = document
        for part in self.key[:-1]:
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                source = f"{path}: [sweep]" if self.swept else "--set"
                raise InputError(f"{source} {'.'.join(self.key)}: {part} is a value, not a table with keys")
        if self.value is None:
            table.pop(self.key[-1], None)
        else:
            table[self.key[-1]] = copy.deepcopy(self.value)


def parse_overrides(overrides: Iterable[Override | str]) -> list[Override]:
    return [Override.parse(each) if isinstance(each, str) else each for each in overrides]


def _parse_value(value: str, whole: str) -> Any:
    """A TOML value, or else the bare text."""
    if not value:
        return None
    # TOML has no .5 or 5., but people type them.
    if re.fullmatch(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?", value):
        return float(value)
    try:
        document = tomllib.loads(f"value = {value} ")
    except (ValueError, RecursionError):
        document = {}
    # TOML would drop all after a '#' as a comment.
    if len(document) == 1 and ("#" not in value or value[0] in "[{\"'"):
        return document["value"]
    if value[0] in "[{":
        raise InputError(
            f"--set {whole}: not a TOML list or table. Quote the text in it, and the whole for the shell: "
            '--set \'data.positive=["cat", "dog"]\''
        )
    return value
