"""MPI's own all-reduce, on a copy of the value in host memory.

Not every CUDA-aware library can reduce a GPU's memory without blocking, so a tensor always passes through the host.
"""

import numpy as np
from mpi4py import MPI

from netsim.backends.mpi import wire
from netsim.payloads import Array, copy_array, is_tensor

# Open MPI sums 16-bit floats to garbage, and MPI defines no sum of booleans.
SUMMABLE = frozenset(
    ["float32", "float64", "complex64", "complex128"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def can_reduce(value: Array) -> bool:
    # A NumPy type of the other byte order is written like ">f4", and so is not among them.
    return str(getattr(value, "dtype", "")).removeprefix("torch.") in SUMMABLE


class _Summing(MPI.Request):
    """Keeps its buffer alive, as mpi4py's requests do for messages but not for collectives."""

    buffer: np.ndarray


def _start_summing(comm: MPI.Intracomm, buffer: np.ndarray) -> MPI.Request:
    request = _Summing(comm.Iallreduce(MPI.IN_PLACE, buffer))
    request.buffer = buffer
    return request


class Reduction:
    """Under way from the start, until all its `requests` are complete."""

    def __init__(self, comm: MPI.Intracomm, value: Array) -> None:
        self._device = value.device if is_tensor(value) else None
        self._total = copy_array(value) if self._device is None or value.is_cpu else value.detach().cpu().contiguous()
        flat = np.asarray(self._total).reshape(-1)
        piece = wire.CHUNK_BYTES // flat.itemsize
        self.requests = [_start_summing(comm, flat[at : at + piece]) for at in range(0, len(flat), piece)]

    def total(self) -> Array:
        return self._total if self._device is None else self._total.to(self._device)
