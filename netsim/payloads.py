"""What a message may hold: a NumPy array, a torch tensor, or a tuple of them. Nothing is ever pickled."""

import sys
from typing import Any, TypeAlias

import numpy as np

# Any, because naming torch.Tensor here would load torch for runs that never use it.
Array: TypeAlias = Any
Payload: TypeAlias = Any


def parts_of(payload: Payload) -> tuple[Array, ...]:
    return tuple(payload) if isinstance(payload, tuple) else (payload,)


def join_parts(parts: list[Array], as_tuple: bool) -> Payload:
    return tuple(parts) if as_tuple else parts[0]


def size_of(payload: Payload) -> int:
    """The bytes that a payload counts for."""
    return sum(int(part.nbytes) for part in parts_of(payload))


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def copy_array(array: Array) -> Array:
    """A contiguous copy that shares nothing with the original."""
    if isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biufc":
        return np.array(array, order="C")
    if is_tensor(array):
        from netsim.tensors import copy_tensor

        return copy_tensor(array)
    found = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else f"a {type(array).__name__}"
    raise TypeError(f"a payload is a NumPy array of numbers, a torch tensor or a tuple of them, not {found}")


def snapshot(payload: Payload) -> Payload:
    return join_parts([copy_array(part) for part in parts_of(payload)], isinstance(payload, tuple))
