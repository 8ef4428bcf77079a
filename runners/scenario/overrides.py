"""`--set KEY=VALUE`."""

import copy
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netsim.errors import InputError
from runners.storage.toml_files import check_extent

Key: TypeAlias = tuple[str, ...]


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
