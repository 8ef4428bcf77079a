"""The user's own code, as a scenario names it.

A reference is "./file.py:thing", "package.module:thing", or "<digest>:thing" for an object that was handed to the
Python API and so exists only in that process.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, ValidationInfo

from netsim.errors import InputError, suggest
from netsim.options import MAY_BE_GONE, folders_of, locate_in, must_exist
from runners.common import file_log
from runners.common.digests import Digests, text_digest, variables_named
from runners.common.own_modules import compiled, imported_by, is_library_file
from runners.common.shadowing import OUR_PACKAGES, hidden_file, hidden_imports


class CodeRecord(NamedTuple):
    """What is known of the code behind a reference, besides the reference and its file. All are digests by name."""

    sources: dict[str, str]
    """The user's own modules that it imports, and the environment variables that they read as they load."""
    values: dict[str, str]
    """What it finds under each name that it reads."""
    variables: dict[str, str]
    """Those of the environment that its functions name."""
    unrecorded: list[str]


class HandedIn(NamedTuple):
    thing: Any
    record: CodeRecord


HANDED_IN: dict[str, HandedIn] = {}
"""The objects that the Python API was given, by reference."""
# The first release's references had only the first half of today's digest.
RELEASED_DIGITS = 12
# Among the values, the digest of a module without the numbers in its parameters.
DESIGN = "its design"
_REFERENCE = re.compile(r"(.+\.py|[^\W\d]\w*(?:\.\w+)*|<[0-9a-f]+>):([^\W\d]\w*)")
_FILE_MODULE = "gossiplab_user_"
_loaded_packages: set[str] = set()
_folders: list[str] = []
"""Those of the user's files that were added to the path, the latest first."""
_imported: dict[str, tuple[Path, str | None, dict[str, str]]] = {}
"""The file, digest and variables of each module that was imported for a user's file, and not by their own script."""
_opened_by: dict[str, dict[Path, str]] = {}
"""The digests of the files that each module opened as it was run."""
_first_values: dict[str, dict[str, dict[tuple[str, str], str]]] = {}
"""By module and name, from before any run could count its calls there or fill a cache."""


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


def is_object(name: object) -> bool:
    """Whether it is the reference of something that the Python API was given."""
    return isinstance(name, str) and name.startswith("<") and bool(_REFERENCE.fullmatch(name))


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


def hand_in(thing: object, name: str, digests: Digests, released: bytes = b"", design: str = "") -> str:
    """A reference that is the same wherever the contents are. `released` is what the first release knew it by."""
    reference = (
        f"<{hashlib.sha256(released).hexdigest()[:RELEASED_DIGITS] * bool(released)}{digests.whole[:16]}>:{name}"
    )
    values = {DESIGN: design} if design else {}
    HANDED_IN[reference] = HandedIn(thing, CodeRecord({}, values, digests.variables, digests.unrecorded))
    return reference


def as_released(reference: str) -> str:
    """Any other name stays as it is."""
    return re.sub(rf"^(<[0-9a-f]{{{RELEASED_DIGITS}}})[0-9a-f]+>", r"\1>", reference)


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
        known = (each for each in reversed(HANDED_IN) if reference in (each, as_released(each)))
        if (found := next(known, None)) is None:
            raise InputError(f'{name} was a Python object; run the script that made it, or name it as "./file.py:name"')
        return found
    if file := hidden_file(source, folders):
        raise InputError(f'gossiplab has a package of the same name as {source!r}; write "{file}:{name}"')
    if (package := source.partition(".")[0]) not in sys.modules and importlib.util.find_spec(package) is None:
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


def problem_with_class(found: Any, base: Any, methods: Mapping[str, list[str]], instead_of_init: str) -> str | None:
    """What is wrong with a user's subclass of ours. Of the `methods`, those that take `comm` are coroutines."""
    if missing := sorted(found.__abstractmethods__):
        return f"lacks the method {' and '.join(missing)}"
    if not inspect.getfullargspec(found.__init__).varkw:
        return f"defines __init__; declare options as typed fields, {instead_of_init}"
    for method, parameters in methods.items():
        if inspect.iscoroutinefunction(getattr(found, method)) != ("comm" in parameters):
            return f"must define {method} with `{'async def' if 'comm' in parameters else 'def'}`"
        try:
            inspect.signature(getattr(found, method)).bind(found, *parameters)
        except TypeError:
            return f"must define {method} as `{method}(self, {', '.join(parameters)})`"
    # Annotating one of these turns it into an option.
    if shadowed := sorted(found.model_fields.keys() & base.__class_vars__):
        return f"declares {shadowed[0]} as an option; write `{shadowed[0]} = ...` without a type"
    return None


def load_reference(reference: str) -> Any:
    if reference in HANDED_IN:
        return HANDED_IN[reference].thing
    source, _, name = reference.rpartition(":")
    module = _load(source)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        hint = suggest(name, own) if own else "it defines no function or class"
        raise InputError(f"{source} has nothing called {name!r}; {hint}")
    if source.endswith(".py") and name not in (first := _first_values.setdefault(module.__name__, {})):
        first[name] = _digests(module, name).values
    return getattr(module, name)


def record_of(reference: str) -> CodeRecord:
    """An object is known by its reference already, and an installed library by its version."""
    if reference in HANDED_IN:
        return HANDED_IN[reference].record
    load_reference(reference)
    source, _, name = reference.rpartition(":")
    module = _load(source)
    if not (file := module.__file__) or is_library_file(file) or not file.endswith(".py"):
        return CodeRecord({}, {}, {}, [])
    package, path = module.__package__ or "", Path(file)
    modules = imported_by(compiled(path.read_bytes(), path), package)
    file_log.meet(modules.values())
    sources = {f"module {each}": file_log.hash_file(path) for each, path in modules.items()}
    found = _digests(module, name)
    first = _first_values.get(module.__name__, {}).get(name, {})
    own = "", module.__name__
    values = {label: digest for (place, label), digest in first.items() if place in own} | {
        f"{place}.{label}": digest for (place, label), digest in found.values.items() if not first or place not in own
    }
    sources |= _variables_at_top([path, *modules.values()])
    return CodeRecord(sources, values, found.variables, found.unrecorded)


def user_traceback(error: BaseException) -> str | None:
    """The error's traceback from where it enters the user's code, or None if it never does."""
    entry = error.__traceback__
    while entry is not None:
        module = entry.tb_frame.f_globals.get("__name__", "")
        if module.startswith(_FILE_MODULE) or module in _loaded_packages:
            return "".join(traceback.format_exception(type(error), error, entry))
        entry = entry.tb_next
    return "".join(traceback.format_exception_only(error)) if isinstance(error, SyntaxError) else None


def _load(source: str) -> ModuleType:
    return _run_file(Path(source)) if source.endswith(".py") else _import(source)


def _digests(module: ModuleType, name: str) -> Digests:
    return Digests(getattr(module, name), str(Path(module.__file__ or "").parent))


def _variables_at_top(files: list[Path]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for file in files:
        with suppress(SyntaxError, ValueError):
            variables |= variables_named(compiled(file.read_bytes(), file)) if file.suffix == ".py" else {}
    return variables


def _run_file(path: Path) -> ModuleType:
    """Once for each version of all that it reads, since a sweep asks at every point and a notebook edits it."""
    file_log.meet([path])
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    _look_beside(path)
    files = imported_by(code := compiled(source, path))
    file_log.meet(files.values())
    versions = {each: (file, file_log.as_met(file), _variables_at_top([file])) for each, file in files.items()}
    name = _FILE_MODULE + text_digest(repr([path, source, versions, _variables_at_top([path])]))[:12]
    opened = {file: digest for each in (name, *files) for file, digest in _opened_by.get(each, {}).items()}
    is_edited = any(_imported.get(each, now) != now for each, now in versions.items())
    if is_edited or any(file_log.as_met(file) != digest for file, digest in opened.items()):
        _forget([name, *files])
    else:
        file_log.note_opened(opened)
    new = {each: now for each, now in versions.items() if each not in sys.modules}
    _imported.update(new)
    if name in sys.modules:
        return sys.modules[name]
    for file in hidden_imports(source, path):
        raise InputError(
            f"{path} cannot import {file}, as gossiplab's own packages are called algorithms, netsim and runners; "
            "rename yours"
        )
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        with file_log.FileLog().watching() as log:
            exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    _opened_by.update(dict.fromkeys([name, *new], log.opened))
    return module


def _look_beside(path: Path) -> None:
    """As for a script, the files beside it can be imported. They shadow only those beside other such files."""
    if (folder := str(path.parent)) not in sys.path or folder in _folders:
        _folders[:] = [folder, *(each for each in _folders if each != folder)]
        sys.path[:] = [*(each for each in sys.path if each not in _folders), *_folders]


def _forget(names: Iterable[str]) -> None:
    """Python would keep a module that has been edited, or one of the same name from another folder."""
    for name in (each for each in names if each in _imported or each.startswith(_FILE_MODULE)):
        for table in sys.modules, _opened_by, _first_values:
            table.pop(name, None)
        package, _, member = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(member, None)
        if version := _imported.pop(name, None):
            # Python's own cache misses an edit within the same second.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(version[0]))).unlink()


def _import(name: str) -> ModuleType:
    _loaded_packages.add(name)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {name!r}; check its spelling") from None
