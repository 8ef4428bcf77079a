"""Torch tensors as payloads, and their way between a device and MPI. Imported only once a tensor is sent."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

# As torch aligns its own tensors, since a matrix product's last bits may depend on it.
ALIGNMENT = 64
LARGE_BYTES = 2**18


def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def filled(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    vector = torch.empty(len(values), dtype=dtype, device=device)
    # One by one, since copying a list to a GPU would wait for it.
    for place, value in enumerate(values):
        vector[place].fill_(value)
    return vector


def plain_floats(tensor: torch.Tensor) -> np.ndarray | None:
    """The tensor's own memory as an array, if it is on the host and of single precision."""
    is_plain = tensor.is_cpu and tensor.dtype == torch.float32 and not (tensor.requires_grad or tensor.is_neg())
    return tensor.numpy() if is_plain else None


def _empty_on_host(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """glibc is slow to reuse the aligned blocks that torch asks for, so large ones come from NumPy."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE_BYTES:
        return torch.empty(shape, dtype=dtype)
    block = np.empty(size + ALIGNMENT, np.uint8)
    # Much quicker than block.ctypes.data.
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % ALIGNMENT
    tensor = torch.frombuffer(block[start : start + size], dtype=dtype)
    return tensor if len(shape) == 1 else tensor.view(shape)


@dataclass(frozen=True)
class TensorPort:
    """Hands tensors to MPI and takes them back. A tensor on the sender's device lands on the receiver's."""

    device: torch.device
    staged: bool
    """Whether the device's tensors pass through host memory, because MPI cannot read the device."""

    @classmethod
    def open(cls, device: str, staged: bool) -> "TensorPort":
        return cls(torch.device(device), staged)

    def describe(self, tensor: torch.Tensor) -> tuple[str, tuple[int, ...], bool]:
        """What the receiver needs for `allocate`."""
        return str(tensor.dtype).removeprefix("torch."), tensor.shape, self._is_on_device(tensor)

    def export(self, tensor: torch.Tensor, lent: bool = False) -> torch.Tensor:
        """A snapshot in memory that MPI may read at once. A tensor that is `lent` may serve as its own."""
        readable = tensor.is_cpu or (self._is_on_device(tensor) and not self.staged)
        if lent and readable and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
            self.synchronize()
            return tensor
        copy = self.allocate(*self.describe(tensor))
        copy.copy_(tensor.detach())
        self.synchronize()
        return copy

    def allocate(self, dtype: str, shape: Sequence[int], on_device: bool) -> torch.Tensor:
        """Memory that MPI may write at once."""
        if on_device and not self.staged and self._kind != "cpu":
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
            # The allocator recycles memory that queued kernels may still use.
            self.synchronize()
            return tensor
        if on_device and self._kind == "cuda":
            return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
        return _empty_on_host(shape, getattr(torch, dtype))

    def deliver(self, tensor: torch.Tensor, on_device: bool) -> torch.Tensor:
        """The tensor that the receiver gets, once MPI has filled what `allocate` gave."""
        if on_device and self.staged:
            return tensor.to(self.device, non_blocking=True, copy=True)
        return tensor

    def synchronize(self) -> None:
        if self._kind == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    @staticmethod
    def bytes_of(tensor: torch.Tensor) -> Any:
        """A contiguous tensor's flat view as bytes, so that MPI needs to know no dtype."""
        # NumPy's views cost a fraction of torch's, but it lacks types such as bfloat16.
        if (array := plain_floats(tensor)) is not None:
            return array.reshape(-1).view(np.uint8)
        # Not reshape, which leaves a single element the stride that it had.
        flat = tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8)
        return flat if flat.is_cuda else flat.numpy()

    @cached_property
    def _kind(self) -> str:
        return self.device.type

    def _is_on_device(self, tensor: torch.Tensor) -> bool:
        return self._kind == ("cpu" if tensor.is_cpu else tensor.device.type)
