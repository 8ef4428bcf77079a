"""Torch tensors as payloads, and their way between a device and MPI. Imported only once a tensor is sent."""

from dataclasses import dataclass
from typing import Any

import torch


def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class TensorPort:
    """Hands tensors to MPI and takes them back. A tensor on the sender's device lands on the receiver's."""

    device: torch.device
    staged: bool
    """Whether the device's tensors pass through host memory, because MPI cannot read the device."""

    @classmethod
    def open(cls, device: str, staged: bool) -> "TensorPort":
        return cls(torch.device(device), staged)

    def describe(self, tensor: torch.Tensor) -> list[Any]:
        """What the receiver needs for `allocate`."""
        on_device = tensor.device.type == self.device.type
        return [str(tensor.dtype).removeprefix("torch."), list(tensor.shape), on_device]

    def export(self, tensor: torch.Tensor) -> torch.Tensor:
        """A snapshot in memory that MPI may read at once."""
        copy = self.allocate(*self.describe(tensor))
        copy.copy_(tensor.detach())
        self.synchronize()
        return copy

    def allocate(self, dtype: str, shape: list[int], on_device: bool) -> torch.Tensor:
        """Memory that MPI may write at once."""
        if on_device and not self.staged:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
            # The allocator recycles memory that queued kernels may still use.
            self.synchronize()
            return tensor
        pinned = on_device and self.device.type == "cuda"
        return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=pinned)

    def deliver(self, tensor: torch.Tensor, on_device: bool) -> torch.Tensor:
        """The tensor that the receiver gets, once MPI has filled what `allocate` gave."""
        if on_device and self.staged:
            return tensor.to(self.device, non_blocking=True, copy=True)
        return tensor

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    @staticmethod
    def bytes_of(tensor: torch.Tensor) -> Any:
        """A flat view as bytes, so that MPI needs to know no dtype."""
        flat = tensor.reshape(-1).view(torch.uint8)
        return flat if flat.is_cuda else flat.numpy()
