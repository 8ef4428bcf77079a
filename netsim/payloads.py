"""What a message may hold: a NumPy array, a torch tensor, or a tuple of them. Nothing is ever pickled."""

import sys
from operator import imul
from typing import Any, TypeAlias

import numpy as np

# Any, because naming torch.Tensor here would load torch for runs that never use it.
Array: TypeAlias = Any
Payload: TypeAlias = Any

# Three blocks fit in a core's cache.
BLOCK_BYTES = 2**18
NUMPY_TYPES = np.ndarray, np.generic


def parts_of(payload: Payload) -> tuple[Array, ...]:
    return tuple(payload) if isinstance(payload, tuple) else (payload,)


def join_parts(parts: list[Array], as_tuple: bool) -> Payload:
    return tuple(parts) if as_tuple else parts[0]


def size_of(payload: Payload) -> int:
    """The bytes that a payload counts for."""
    return sum(map(size_of, payload)) if isinstance(payload, tuple) else int(payload.nbytes)


def measure(array: Array) -> tuple[int, float]:
    """Its count of numbers, and the bytes of each."""
    return array.nbytes // array.itemsize, array.itemsize


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_plain(payload: Payload) -> bool:
    """Whether it is one contiguous array of floats, whose product with a weight is as good as a snapshot."""
    if type(payload) is np.ndarray:
        return payload.dtype.kind == "f" and payload.flags.c_contiguous
    return is_tensor(payload) and payload.is_floating_point() and payload.is_contiguous() and not payload.requires_grad


def copy_array(array: Array) -> Array:
    """A contiguous copy that shares nothing with the original."""
    if isinstance(array, NUMPY_TYPES) and array.dtype.kind in "biufc":
        return np.array(array, order="C")
    if is_tensor(array):
        from netsim.tensors import copy_tensor

        return copy_tensor(array)
    found = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else f"a {type(array).__name__}"
    raise TypeError(f"a payload is a NumPy array of numbers, a torch tensor or a tuple of them, not {found}")


def snapshot(payload: Payload) -> Payload:
    return tuple(map(copy_array, payload)) if isinstance(payload, tuple) else copy_array(payload)


def weighted(term: Payload, weight: float, in_place: bool) -> Payload:
    if isinstance(term, tuple):
        return tuple(weighted(part, weight, in_place) for part in term)
    return imul(term, weight) if in_place else term * weight


def scale_and_add(total: Payload, scale: float, term: Payload, weight: float) -> Payload:
    """total * scale + term * weight, in the place of total and without a third large array."""
    if isinstance(total, tuple):
        return tuple(scale_and_add(sums, scale, terms, weight) for sums, terms in zip(total, term, strict=True))
    if scale != 1:
        total *= scale
    if total.nbytes > BLOCK_BYTES and total.shape == term.shape:
        sums, terms = flat_view(total), flat_view(term)
        if sums is not None and terms is not None:
            step = BLOCK_BYTES // terms.itemsize
            for start in range(0, len(sums), step):
                block = sums[start : start + step]
                block += terms[start : start + step] * weight
            return total
    total += term * weight
    return total


def flat_view(array: Array) -> np.ndarray | None:
    """A flat view for NumPy, whose calls cost less than torch's, where there is one that computes the same."""
    if is_tensor(array):
        from netsim.tensors import plain_floats

        array = plain_floats(array)
    return array.reshape(-1) if array is not None and array.flags.c_contiguous else None
