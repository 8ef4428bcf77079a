"""References for classes, modules and data sets from the caller's own process, which cannot be saved as files.

A reference holds a digest of what the thing does. Two that differ are then two points of a sweep, and one that has
been edited does not resume the other's run.
"""

import copy
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from algorithms.registry import ALGORITHMS
from netsim.payloads import is_tensor
from runners.checkpoints.states import UnsavableError, pack
from runners.common.shadowing import OUR_PACKAGES
from runners.common.user_code import hand_in

LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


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
    kept = _copy_of(model)
    settings = [[value for key, value in vars(part).items() if key[0] != "_"] for part in kept.modules()]
    contents = _contents(type(kept).__module__, type(kept), repr(kept), dict(kept.state_dict()), settings)
    return hand_in(partial(_copy_of, kept), type(model).__name__, contents)


def _copy_of(module: Any) -> Any:
    """deepcopy alone refuses lazy buffers and the weights that pruning computes, and drops a parameter's hooks."""
    from torch.nn.parameter import is_lazy

    values = (value for part in module.modules() for value in vars(part).values())
    stand_ins = {id(each): each.detach() for each in values if is_tensor(each) and not each.is_leaf}
    lazy: list[Any] = [each for each in module.buffers() if is_lazy(each)]
    stand_ins |= {id(each): type(each)(dtype=each.dtype) for each in lazy}
    copied = copy.deepcopy(module, stand_ins)
    for original, parameter in zip(module.parameters(), copied.parameters(), strict=True):
        for hook in () if is_lazy(original) else (original._backward_hooks or {}).values():
            parameter.register_hook(hook)
    return copied


def name_object(thing: Any) -> str:
    """Of a data set, a loss or a task. No item is loaded for it."""
    digest = hashlib.sha256()
    _Digester(SimpleNamespace(write=digest.update)).dump(thing)
    name = getattr(thing, "__name__", type(thing).__name__)
    return hand_in(thing, name if name.isidentifier() else "function", digest.digest())


class _Digester(pickle.Pickler):
    """Goes through all that an object holds. What it writes is only hashed, and could not be read back."""

    def persistent_id(self, thing: Any) -> Any:
        # Their order changes from one process to the next.
        return sorted(map(repr, thing)) if isinstance(thing, set | frozenset) else None

    def reducer_override(self, thing: Any) -> Any:
        # Functions and classes of libraries go by their names.
        is_code = inspect.isfunction(thing) or inspect.isclass(thing)
        if is_code and "<" not in thing.__qualname__ and _is_from_a_library(thing):
            return NotImplemented
        parts: Any
        if is_code or isinstance(thing, CodeType):
            fields = getattr(thing, "model_fields", {}) if inspect.isclass(thing) else {}
            parts = [*_parts(thing), *((name, repr(field.default)) for name, field in fields.items())]
        elif isinstance(thing, np.memmap) and thing.filename:
            status = Path(thing.filename).stat()
            start = thing.ctypes.data - np.frombuffer(thing._mmap, np.uint8).ctypes.data  # type: ignore[attr-defined]
            parts = [status.st_size, status.st_mtime_ns, thing.offset, start, thing.shape, thing.strides]
        elif is_tensor(thing):
            with suppress(UnsavableError, ValueError):
                return list, (), None, iter([hashlib.sha256(pack(thing.detach(), {})).digest()])
            parts = [repr(thing)]
        elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            parts = [
                thing.dtype.str,
                thing.shape,
                hashlib.sha256(np.ascontiguousarray(thing).view(np.uint8).data).digest(),
            ]
        elif isinstance(thing, ModuleType):
            parts = [thing.__name__]
        else:
            try:
                reduced = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            except Exception:  # an open file or a lock, or an object that refuses
                reduced = type(thing).__name__, getattr(thing, "__dict__", None)
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        # As a list's items, which may then refer back to it.
        return list, (), None, iter(parts)


def _is_from_a_library(code: Any) -> bool:
    module = sys.modules.get(code.__module__)
    if code.__module__.partition(".")[0] in (*OUR_PACKAGES, *sys.builtin_module_names):
        return True
    return code.__module__ != "__main__" and str(getattr(module, "__file__", "")).startswith(LIBRARIES)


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
            # A lazy layer's weights raise ValueError.
            with suppress(UnsavableError, ValueError):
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
