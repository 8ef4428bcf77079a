"""The user's own code, as a scenario names it.

A reference is "./file.py:thing", "package.module:thing", or "<digest>:thing" for an object that was handed to the
Python API and so exists only in that process.
"""

import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from netsim.errors import InputError, suggest
from netsim.options import MAY_BE_GONE, folders_of, locate_in, must_exist
from runners.common.shadowing import OUR_PACKAGES, hidden_file, hidden_imports

HANDED_IN: dict[str, Any] = {}
"""The objects that the Python API was given, by reference."""
_REFERENCE = re.compile(r"(.+\.py|[^\W\d]\w*(?:\.\w+)*|<[0-9a-f]+>):([^\W\d]\w*)")
_FILE_MODULE = "gossiplab_user_"
_loaded_packages: set[str] = set()


class Reference(str):
    """One that has been resolved. It stands for its file's contents, where other text stands for itself."""


def _resolved(written: str, info: ValidationInfo) -> Reference:
    with suppress(*[InputError] * bool((info.context or {}).get(MAY_BE_GONE))):
        written = resolve_reference(written, folders_of(info))
    return Reference(written)


CodeReference = Annotated[str, AfterValidator(_resolved)]


def is_reference(name: object) -> bool:
    """Whether it is meant as one."""
    return isinstance(name, str) and (":" in name or name.endswith(".py"))


@contextmanager
def running_user_code(what: str | Callable[[], str]) -> Iterator[None]:
    """A failure becomes one message, with the traceback from where it leaves gossiplab."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        entry = error.__traceback__
        while entry and entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in OUR_PACKAGES:
            entry = entry.tb_next
        trace = "".join(traceback.format_exception(type(error), error, entry)).rstrip()
        raise InputError(f"{what if isinstance(what, str) else what()} failed:\n{trace}") from None


def hand_in(thing: object, name: str, contents: bytes) -> str:
    """A reference that is the same wherever the contents are, so that a run can be resumed."""
    reference = f"<{hashlib.sha256(contents).hexdigest()[:12]}>:{name}"
    HANDED_IN[reference] = thing
    return reference


def resolve_reference(reference: str, folders: list[Path]) -> str:
    """The same reference with an absolute path, checked as far as can be without running any of it."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InputError(f'expected "./file.py:name" or "package.module:name", with a name from it; got {reference!r}')
    source, name = match.groups()
    if source.endswith(".py"):
        try:
            return f"{must_exist(locate_in(folders, source))}:{name}"
        except ValueError as error:
            raise InputError(str(error)) from None
    if source.startswith("<"):
        if reference not in HANDED_IN:
            raise InputError(f'{name} was a Python object; run the script that made it, or name it as "./file.py:name"')
    elif file := hidden_file(source, folders):
        raise InputError(f'gossiplab has a package of the same name as {source!r}; write "{file}:{name}"')
    elif (package := source.partition(".")[0]) not in sys.modules and importlib.util.find_spec(package) is None:
        raise InputError(f'no package {package!r} is installed; for a file, write "./{package}.py:{name}"')
    return reference


def file_of(name: str) -> Path | None:
    """The file that holds what a reference names. None for any other name, and for an object."""
    if not (match := _REFERENCE.fullmatch(name)) or match[1].startswith("<"):
        return None
    file = match[1] if match[1].endswith(".py") else getattr(_import(match[1]), "__file__", None)
    return Path(file) if file else None


def short_name(name: str) -> str:
    """What a reference is called in tables and figures. Any other name stays as it is."""
    return match[2] if (match := _REFERENCE.fullmatch(name)) else name


def load_reference(reference: str) -> Any:
    if reference in HANDED_IN:
        return HANDED_IN[reference]
    source, _, name = reference.rpartition(":")
    module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        hint = suggest(name, own) if own else "it defines no function or class"
        raise InputError(f"{source} has nothing called {name!r}; {hint}")
    return getattr(module, name)


def user_traceback(error: BaseException) -> str | None:
    """The error's traceback from where it enters the user's code, or None if it never does."""
    entry = error.__traceback__
    while entry is not None:
        module = entry.tb_frame.f_globals.get("__name__", "")
        if module.startswith(_FILE_MODULE) or module in _loaded_packages:
            return "".join(traceback.format_exception(type(error), error, entry))
        entry = entry.tb_next
    return "".join(traceback.format_exception_only(error)) if isinstance(error, SyntaxError) else None


def _run_file(path: Path) -> ModuleType:
    """Once for each version of the file, since a sweep asks at every point and a notebook edits it."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    name = _FILE_MODULE + hashlib.sha256(bytes(path) + source).hexdigest()[:12]
    if name not in sys.modules:
        for file in hidden_imports(source, path):
            raise InputError(
                f"{path} cannot import {file}, as gossiplab's own packages are called algorithms, netsim and runners; "
                "rename yours"
            )
        # As for a script, the files beside it can be imported. They go last, so that they shadow nothing of ours.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import(name: str) -> ModuleType:
    _loaded_packages.add(name)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {name!r}; check its spelling") from None
