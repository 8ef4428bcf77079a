"""Digests of a Python object: of what it holds, of the user's code in it, and of every value that this code names.

They are the same in every process. A library's functions and classes go by their names.
"""

import copyreg
import functools
import hashlib
import io
import itertools
import logging
import os
import pickle
import re
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from netsim.payloads import is_tensor
from runners.common.file_log import hash_file
from runners.common.own_modules import imported_by, instructions, is_library_file, is_own_module, nested_code

ATOMS = {type(None), bool, int, float, complex, str, bytes, type(...), type(NotImplemented)}
WRAPPERS = property, staticmethod, classmethod, functools.cached_property
# By their types' names: these decide no number, and some differ each time that they are made.
WITHOUT_VALUE = {"lock", "RLock", "_abc_data", "RemovableHandle", "_Environ", "getset_descriptor"}
VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
# These say where a process runs, and differ between the ranks of a job and between the parts of a run.
PLACE_VARIABLE = re.compile(r"(SLURM|PBS|PMIX?|OMPI|MPI|CUDA|LOCAL|MASTER)_.*|.*_NUM_THREADS|RANK|HOSTNAME|HOME|TMPDIR")


class Digests:
    def __init__(self, thing: Any, folder: str = "", leaving_out: Iterable[Any] = ()) -> None:
        """Text counts without `folder` at its start, so that code which looks beside itself may move.

        Of the tensors in `leaving_out`, only the shapes count.
        """
        self.values: dict[tuple[str, str], str] = {}
        """By the module and the name under which code reads them. The thing itself is the first."""
        self.variables: dict[str, str] = {}
        """Of the environment."""
        self.unrecorded: list[str] = []
        self.bindings: list[tuple[dict[str, Any] | CellType, str, Any]] = []
        """What each of those names stood for."""
        self._folder, self._left_out = folder, set(map(id, leaving_out))
        self._named: set[tuple[int, tuple[str, ...]]] = set()
        self._waiting = deque([(("", getattr(thing, "__name__", type(thing).__name__)), thing)])
        while self._waiting:
            self._place, value = self._waiting.popleft()
            self.values[self._place] = self._digest([self.values.get(self._place), value])

    @property
    def whole(self) -> str:
        return text_digest("".join(self.values.values()))

    def _digest(self, root: Any) -> str:
        digest, stack = hashlib.sha256(), [root]
        # It keeps them too, or their ids would pass to others.
        seen: dict[int, tuple[int, Any]] = {}
        while stack:
            kind = type(thing := stack.pop())
            if kind in ATOMS:
                shown = thing.removeprefix(self._folder) if kind is str else hex(thing) if kind is int else thing
                digest.update(f"{kind.__name__}{shown!a},".encode())
            elif id(thing) in seen:
                digest.update(b"@%d," % seen[id(thing)][0])
            else:
                # Whether two equal values that cannot change are one object is a matter of chance.
                if kind not in (tuple, frozenset, CodeType) and not isinstance(thing, np.dtype | np.generic):
                    seen[id(thing)] = len(seen), thing
                parts = self._parts(thing)
                digest.update(f"{kind.__name__}({len(parts)},".encode())
                stack += reversed(parts)
        return digest.hexdigest()

    def _parts(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if kind in (tuple, list):
            return list(thing)
        if kind in (dict, MappingProxyType):
            return [*thing, *thing.values()]
        if isinstance(thing, set | frozenset):
            # Their order changes from one process to the next.
            return sorted(self._digest(item) if type(item) in (*ATOMS, tuple) else _outline(item) for item in thing)
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, thing.co_varnames, thing.co_consts, thing.co_exceptiontable]
        if isinstance(thing, FunctionType):
            return self._function_parts(thing)
        if isinstance(thing, type):
            return _class_parts(thing)
        if isinstance(thing, ModuleType):
            if is_own_module(thing.__name__):
                for name in [name for name in vars(thing) if not name.startswith("__")]:
                    self._name(vars(thing), (name,))
            return [thing.__name__]
        if isinstance(thing, WRAPPERS):
            return [getattr(thing, name, None) for name in ("fget", "fset", "__func__", "func")]
        if isinstance(thing, PurePath):
            return [str(thing)]
        if isinstance(thing, weakref.ref):
            return [thing()]
        if kind.__name__ in WITHOUT_VALUE or isinstance(thing, logging.Logger) or _is_output(thing):
            return []
        try:
            return _tensor_parts(thing, id(thing) not in self._left_out) if is_tensor(thing) else _object_parts(thing)
        except Exception:  # an open file or a generator, or an object that refuses
            self.unrecorded.append(f"the {kind.__name__} in {self._place[1]}")
            return [kind, getattr(thing, "__dict__", None)]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        if (source := vars(function).get("_torchdynamo_orig_callable", function)) is not function:
            return [source]  # torch.compile's wrapper holds the state of the compiler
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_file(code.co_filename):
            # A decorator's wrapper holds the user's function, and a library's factory its arguments.
            is_made = "<" in function.__qualname__ or is_own_module(function.__module__ or "")
            return [function.__qualname__, *(self._follow(cell, ()) for cell in cells.values() if is_made)]
        parts = [code, function.__defaults__, function.__kwdefaults__, vars(function)]
        for is_global, chain in _chains(code):
            if is_global and chain[0] in function.__globals__ and not chain[0].startswith("__"):
                self._name(function.__globals__, chain)
            elif is_global and chain[0] in ("globals", "eval", "exec"):
                self.unrecorded.append(f"what {function.__qualname__} finds through {chain[0]}()")
            elif not is_global and chain[0] in cells:
                parts.append(self._follow(cells[chain[0]], chain[1:]))
        for inner in nested_code(code):
            self.variables |= variables_named(inner)
        return [*parts, *map(hash_file, imported_by(code, function.__globals__.get("__package__") or "").values())]

    def _name(self, namespace: dict[str, Any], chain: tuple[str, ...]) -> None:
        if (id(namespace), chain) not in self._named:
            self._named.add((id(namespace), chain))
            self.bindings.append((namespace, chain[0], value := namespace[chain[0]]))
            place = str(namespace.get("__name__")), ".".join(chain)
            self._waiting.append((place, self._follow(value, chain[1:])))

    def _follow(self, value: Any, attributes: tuple[str, ...]) -> Any:
        """Of `args.rate`, only the rate counts. A method may read all of its object."""
        if isinstance(cell := value, CellType):
            try:
                self.bindings.append((cell, "", value := cell.cell_contents))
            except ValueError:
                return None
        for name in attributes:
            held = getattr(value, "__dict__", None)
            is_library = isinstance(value, ModuleType) and not is_own_module(value.__name__)
            if is_library or not isinstance(held, dict) or name not in held:
                break
            self.bindings.append((held, name, value := held[name]))
        return value


def text_digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def variables_named(code: CodeType) -> dict[str, str]:
    """The environment variables that it seems to read, with their values' digests."""
    if not {"environ", "getenv"} & set(code.co_names):
        return {}
    steps = instructions(code)
    texts = (
        step.argval
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False)
        # Not those that it sets.
        if step.opname == "LOAD_CONST" and before.argval != "setdefault" and after.opname != "STORE_SUBSCR"
    )
    names = (text for text in texts if isinstance(text, str) and VARIABLE_NAME.fullmatch(text))
    return {f"${name}": text_digest(repr(os.environ.get(name))) for name in names if not PLACE_VARIABLE.fullmatch(name)}


def _chains(code: CodeType) -> dict[tuple[bool, tuple[str, ...]], None]:
    """Each dotted name that it loads from outside, and whether that is a global."""
    chains: dict[tuple[bool, tuple[str, ...]], None] = {}
    for steps in map(instructions, nested_code(code)):
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
                rest = itertools.takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[place + 1 :])
                chains["DEREF" not in step.opname, (step.argval, *(each.argval for each in rest))] = None
    return chains


def _class_parts(kind: type) -> list[Any]:
    if not is_own_module(kind.__module__):
        return [kind.__module__.partition(".")[0], kind.__qualname__]
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, (FunctionType, *WRAPPERS)) or not (name.startswith("__") or name == "model_config")
    }
    fields = getattr(kind, "__pydantic_fields__", {})
    options = {
        name: (None if each.is_required() else each.default, each.default_factory) for name, each in fields.items()
    }
    return [kind.__name__, kind.__bases__, members, options]


def _object_parts(thing: Any) -> list[Any]:
    if isinstance(thing, np.memmap) and thing.filename:
        status = Path(thing.filename).stat()
        start = thing.ctypes.data - np.frombuffer(thing._mmap, np.uint8).ctypes.data  # type: ignore[attr-defined]
        return [status.st_size, status.st_mtime_ns, thing.offset, start, thing.shape, thing.strides, str(thing.dtype)]
    if type(thing) is np.ndarray and not thing.dtype.hasobject:
        return [str(thing.dtype), thing.shape, _bytes_digest(thing)]
    held = getattr(thing, "__dict__", {})
    if "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module):
        # Hooks are kept under numbers that count up through the process.
        return [type(thing), {key: _hooks(value) if "_hooks" in key else value for key, value in held.items()}]
    if callable(thing) and "__wrapped__" in held:
        return [type(thing), held["__wrapped__"]]
    reducer = copyreg.dispatch_table.get(type(thing))
    reduced = reducer(thing) if reducer else thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if isinstance(reduced, str):
        return [reduced]
    return [type(thing), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _tensor_parts(tensor: Any, with_values: bool) -> list[Any]:
    import torch

    if torch.nn.parameter.is_lazy(tensor):
        return []
    about = [str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad, _hooks(tensor._backward_hooks)]
    if not with_values:
        return about
    values = tensor.detach().cpu()
    if values.layout != torch.strided:
        listed = values.to_sparse_coo().coalesce()
        return [*about, listed.indices(), listed.values()]
    flat = values.resolve_conj().reshape(-1)
    packed = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return [*about, _bytes_digest(packed.view(torch.uint8).numpy())]


def _hooks(hooks: Any) -> Any:
    return list(hooks.values()) if isinstance(hooks, dict) else hooks or []


def _bytes_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


def _outline(item: Any) -> str:
    """Of an object in a set, which may well hold that set."""
    return re.sub(r" at 0x\w+", "", repr(item))


def _is_output(thing: Any) -> bool:
    with suppress(ValueError):
        return isinstance(thing, io.IOBase) and (
            thing.closed or not thing.readable() or thing in (sys.stdout, sys.stderr)
        )
    return False
