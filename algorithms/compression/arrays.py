"""What NumPy and torch spell differently, so that one compressor serves the host and a GPU.

On the host, ours work on NumPy's view of a tensor, whose selection is much faster. Torch would give other bits.
"""

import importlib
from typing import Any, TypeAlias

import numpy as np

from netsim.payloads import Array, is_tensor

Form: TypeAlias = tuple[Array, tuple[int, ...]]
"""An empty array of a value's library, type and device, and the value's shape."""


def library(array: Array) -> Any:
    return importlib.import_module("torch") if is_tensor(array) else np


def is_float(array: Array) -> bool:
    return bool(array.is_floating_point() if is_tensor(array) else array.dtype.kind == "f")


def cast(array: Array, dtype: Any) -> Array:
    return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def zeros(count: int, like: Array) -> Array:
    return like.new_zeros(count) if is_tensor(like) else np.zeros(count, like.dtype)


def beside(array: Array, other: Array) -> Array:
    """In the other's library and on its device. A checkpoint or a message may come from another."""
    if is_tensor(other):
        # Without non_blocking, a copy to a GPU would wait for all its queued work.
        return library(other).as_tensor(array).to(other.device, non_blocking=not other.is_cpu)
    return array.cpu().numpy() if is_tensor(array) else array


def flat_tensor(array: Array) -> Array:
    import torch

    return (array.detach() if is_tensor(array) else torch.from_numpy(np.array(array))).reshape(-1)


def flat_in_place(array: Array) -> Array:
    """NumPy's view where there is one, and else a tensor."""
    if not is_tensor(array):
        return np.ravel(array)
    flat = array.detach().reshape(-1)
    return flat.numpy() if flat.is_cpu and flat.dtype != library(flat).bfloat16 else flat


def form_of(array: Array) -> Form:
    return zeros(0, array), tuple(array.shape)


def in_form(flat: Array, form: Form) -> Array:
    like, shape = form
    if is_tensor(like) and not is_tensor(flat):
        # A copy, as a matrix product's last bits may depend on torch's own alignment.
        return like.new_tensor(flat.reshape(shape))
    return cast(beside(flat, like).reshape(shape), like.dtype)


def largest(values: Array, count: int) -> Array:
    """The places of the largest magnitudes, and of equals the first. NaN counts as the largest."""
    if is_tensor(values):
        # Unlike topk this settles ties, and unlike a threshold it never waits for the device.
        return values.abs().sort(descending=True, stable=True).indices[:count]
    magnitudes = np.fmin(np.abs(values), np.inf)
    # Which of several equals argpartition takes depends on the processor.
    least = np.partition(magnitudes, -count)[-count]
    return np.concatenate([np.flatnonzero(magnitudes > least), np.flatnonzero(magnitudes == least)])[:count]


def pack_bits(bits: Array) -> Array:
    """Eight booleans to a byte, the first as the highest."""
    if not is_tensor(bits):
        return np.packbits(bits)
    torch = library(bits)
    octets = torch.nn.functional.pad(bits.to(torch.uint8), (0, -len(bits) % 8)).view(-1, 8)
    return (octets << _shifts(octets)).sum(1, dtype=torch.uint8)


def unpack_bits(packed: Array, count: int) -> Array:
    if not is_tensor(packed):
        return np.unpackbits(packed, count=count)
    return (packed[:, None] >> _shifts(packed) & 1).view(-1)[:count]


def _shifts(octets: Array) -> Array:
    return library(octets).arange(7, -1, -1, dtype=octets.dtype, device=octets.device)
