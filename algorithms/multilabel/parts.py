"""How the parts of kernels are compiled. Python never calls them, so they need no cache or wrapper."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def allocating(function: F, **options: Any) -> F:
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(**options)(function))


def part(function: F, **options: Any) -> F:
    """One that allocates nothing, so that Numba need count no references."""
    return allocating(function, _nrt=False, **options)


def inlined(function: F) -> F:
    return part(function, forceinline=True)
