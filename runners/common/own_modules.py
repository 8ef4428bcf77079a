"""Which code is the user's own and not a library's, and which of it a piece of code imports."""

import dis
import functools
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType

from runners.common.shadowing import OUR_PACKAGES

_OURS = tuple(f"{Path(__file__).parents[2] / package}{os.sep}" for package in (*OUR_PACKAGES, "gossiplab"))
_LIBRARIES = f"{sysconfig.get_path('stdlib')}{os.sep}", "<frozen ", *_OURS
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARIES) or bool(_INSTALLED.search(file))


def is_own_module(name: str) -> bool:
    """One that has been imported. A notebook's has no file."""
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return name.partition(".")[0] not in (*sys.stdlib_module_names, *OUR_PACKAGES) and not _has_library_parent(name)
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    if place := next(filter(None, places), None):
        return Path(place).is_absolute() and not is_library_file(f"{place}{os.sep}")
    return name not in sys.builtin_module_names and not _has_library_parent(name)


def _has_library_parent(name: str) -> bool:
    return "." in name and not is_own_module(name.partition(".")[0])


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@functools.lru_cache(maxsize=1024)
def compiled(source: bytes, path: Path) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def imported_by(code: CodeType, package: str = "") -> dict[str, Path]:
    """The user's own modules that it imports, at its top or in a function, and those that they import. None is run."""
    found: dict[str, Path] = {}
    waiting = [(code, package)]
    while waiting:
        for name in _import_names(*waiting.pop()):
            for module, path in _own_files(name):
                if module not in found:
                    found[module] = path
                    # A file that is broken fails once it is imported, if ever.
                    with suppress(SyntaxError, ValueError, OSError):
                        within = module if path.stem == "__init__" else module.rpartition(".")[0]
                        waiting += [(compiled(path.read_bytes(), path), within)] if path.suffix == ".py" else []
    return found


@functools.lru_cache(maxsize=1024)
def _import_names(code: CodeType, package: str) -> list[str]:
    names = []
    for steps in map(instructions, nested_code(code)):
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                    names += [name, *(f"{name}.{member}" for member in members.argval or ())]
    return names


def _own_files(name: str) -> Iterator[tuple[str, Path]]:
    """Those of a module and of the packages above it."""
    top, *inner = name.split(".")
    if top in (*sys.stdlib_module_names, *OUR_PACKAGES, "gossiplab", "__main__"):
        return
    # The path comes first, as a module of this name may have been imported from another folder.
    spec = PathFinder.find_spec(top)
    with suppress(ValueError):
        spec = spec or importlib.util.find_spec(top)
    while spec is not None and not is_library_file(spec.origin or ""):
        if spec.origin and spec.has_location:
            yield top, Path(spec.origin)
        if not inner or not spec.submodule_search_locations:
            return
        top = f"{top}.{inner[0]}"
        spec = PathFinder.find_spec(inner.pop(0), list(spec.submodule_search_locations))
