"""Reading a TOML file, within bounds past which a value could not even be copied or printed."""

import re
import tomllib
from pathlib import Path
from typing import Any

from netsim.errors import InputError
from netsim.text_files import decode, read_up_to

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
# TOML's own range, which tomllib does not enforce.
WHOLE_NUMBERS = range(-(2**63), 2**63)
# tomllib's time and memory grow as the square of a key's parts.
ENDLESS_KEY = re.compile(r"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){100}""", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    text = decode(path, read_up_to(path, MAX_BYTES, "a scenario"), "UTF-8", notes=[])
    if key := ENDLESS_KEY.search(text):
        line = text.count("\n", 0, key.start()) + 1
        raise InputError(f"{path}, line {line}: this key is nested too deeply to be a scenario's")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: broken TOML: {error}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: holds a number too long, or lists nested too deeply, to be a scenario") from None
    check_extent(document, str(path))
    return document


def flatten(tables: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested tables, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def check_extent(value: object, source: str, key: tuple[str, ...] = (), depth: int = 0) -> None:
    def error(problem: str) -> InputError:
        return InputError(": ".join(filter(None, [source, ".".join(key)[:80], problem])))

    if depth > MAX_DEPTH:
        raise error(f"nested too deeply; the limit is {MAX_DEPTH} tables or lists")
    if isinstance(value, int) and value not in WHOLE_NUMBERS:
        raise error("a whole number may have 64 bits; lower it, or put it in quotes if it is a name")
    if isinstance(value, dict):
        for name, inner in value.items():
            check_extent(inner, source, (*key, name), depth + 1)
    elif isinstance(value, list):
        for inner in value:
            check_extent(inner, source, key, depth + 1)
