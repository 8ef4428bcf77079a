"""Compiling a kernel with Numba, and keeping it on disk between runs.

Numba's own `cache=True` ends the run where no folder is writable, the disk is full or a file is cut short. It
watches only the kernel's own file, so an upgrade can leave stale code. And it numbers a kernel's variants, so that
two processes that save at once, as ranks on different CPUs do, can swap theirs.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

F = TypeVar("F", bound=Callable[..., Any])

_UNUSABLE_FILE = OSError, EOFError, pickle.UnpicklingError


def cached(signature: Any = None, **options: Any) -> Callable[[F], F]:
    """`njit(signature, **options)`, for a function that Python calls. What that calls needs no cache of its own."""

    def decorate(function: F) -> F:
        dispatcher: Any = numba.njit(**options)(function)
        # With no folder of the user's, each run compiles anew: in a shared one, anybody could plant a pickle.
        with suppress(RuntimeError, ValueError):
            cache = _KernelCache(function)
            # For a user without any home, Numba settles for a folder called "~" wherever the command was typed.
            if not cache.cache_path.startswith("~"):
                dispatcher._cache = cache
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return cast(F, dispatcher)

    return decorate


class _KernelCache(FunctionCache):
    """Each variant's files are named after all that it depends on, so processes only ever race to write the same."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kernel = f"{function.__module__}.{function.__name__}"
        # Helpers and constants are compiled in, and those of other folders are not watched.
        sources = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
        self._sources = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._choose_files(sig, target_context.codegen())
        try:
            return super().load_overload(sig, target_context)
        except _UNUSABLE_FILE:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        self._choose_files(sig, data.codegen)
        with suppress(*_UNUSABLE_FILE):
            super().save_overload(sig, data)

    def _choose_files(self, signature: Any, codegen: Any) -> None:
        variant = self._sources, signature, codegen.magic_tuple(), numba.__version__, sys.version
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()[:20]
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._kernel}-{digest}", source_stamp=digest)
