"""How the first release digested Python objects. Its folders resume only while this gives the same bytes."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from algorithms.descent import Descent
from runners.checkpoints.states import UnsavableError, pack


def as_first_released(module: str, *things: Any) -> bytes:
    seen: dict[int, Any] = {}

    def walk(thing: Any) -> Iterator[bytes]:
        if isinstance(thing, set | frozenset):
            # Their order changes from one process to the next.
            yield repr(sorted(map(repr, thing))).encode()
        elif isinstance(thing, tuple | list | dict | partial | CodeType) or _is_code_in(module, thing):
            # Only code is looked at once. Whether two equal tuples are one object is a matter of chance.
            if not callable(thing) or id(thing) not in seen:
                seen[id(thing)] = thing
                for part in _parts(thing):
                    yield from walk(part)
        else:
            # A lazy layer's weights raise ValueError.
            with suppress(UnsavableError, ValueError):
                yield pack(thing, {})

    return b"".join(walk(things))


def released_defaults(kind: type) -> list[tuple[str, Any]]:
    """Without the options that it has come to inherit since."""
    names = "positives_per_batch batch_size lr lr_schedule lr_drops lr_horizon optimizer gamma weight_decay"
    inherited = names.split() if issubclass(kind, Descent) else []
    bases = (base for base in reversed(kind.__mro__) if base not in Descent.__mro__)
    declared = (name for base in bases for name in inspect.get_annotations(base))
    fields = getattr(kind, "model_fields", {})
    return [(name, fields[name].default) for name in dict.fromkeys([*inherited, *declared]) if name in fields]


def _is_code_in(module: str, thing: Any) -> bool:
    return (inspect.isfunction(thing) or inspect.isclass(thing)) and thing.__module__ == module


def _parts(thing: Any) -> list[Any]:
    if inspect.isclass(thing):
        members = [(name, member) for name, member in vars(thing).items() if name == "__init__" or name[:2] != "__"]
        unwrapped = [(name, getattr(each, "fget", getattr(each, "__func__", each))) for name, each in members]
        return [*thing.__bases__, *(pair for pair in unwrapped if pair[0] != "model_config")]
    if inspect.isfunction(thing):
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        named = [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *enclosed, *named]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    return list(thing.items() if isinstance(thing, dict) else thing)


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]
