"""References for classes and modules from the caller's own process, which cannot be saved as files.

A reference holds a digest of what the thing does. Two that differ are then two points of a sweep, and one that has
been edited does not resume the other's run.
"""

import copy
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from algorithms.registry import ALGORITHMS
from runners.checkpoints.states import UnsavableError, pack
from runners.common.user_code import hand_in


def name_algorithm(kind: type) -> str:
    if ours := [name for name, algorithm in ALGORITHMS.items() if algorithm is kind]:
        return ours[0]
    defaults = [(name, field.default) for name, field in getattr(kind, "model_fields", {}).items()]
    return hand_in(kind, kind.__name__, _contents(kind.__module__, kind, repr(defaults)))


def name_model(model: Any) -> str:
    """Of a torch module, or of a function or class that makes one."""
    if not hasattr(type(model), "state_dict"):
        maker = model.func if isinstance(model, partial) else model
        name = getattr(maker, "__name__", "")
        return hand_in(model, name if name.isidentifier() else "model", _contents(maker.__module__, model, name))
    # A copy, since the caller may go on to train or change theirs.
    kept = copy.deepcopy(model)
    settings = [[value for key, value in vars(part).items() if key[0] != "_"] for part in kept.modules()]
    contents = _contents(type(kept).__module__, type(kept), repr(kept), dict(kept.state_dict()), settings)
    return hand_in(lambda: copy.deepcopy(kept), type(model).__name__, contents)


def _contents(module: str, *things: Any) -> bytes:
    """The code that these reach within one module, and the numbers, text and arrays which that code can see."""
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
            with suppress(UnsavableError):
                yield pack(thing, {})

    return b"".join(walk(things))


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
