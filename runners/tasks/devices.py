"""Choosing where a process keeps its torch model and data."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias

from netsim.errors import InputError

DeviceKind: TypeAlias = Literal["auto", "cpu", "cuda"]


@contextmanager
def keeping_threads() -> Iterator[None]:
    """Gives a program that uses torch itself its threads back."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    try:
        yield
    finally:
        if threads is not None:
            sys.modules["torch"].set_num_threads(threads)


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


class DeviceRequest(NamedTuple):
    kind: str
    """auto, cpu or cuda."""
    place: int = 0
    """Among the ranks or workers on this host, which take the GPUs in turn."""

    def open(self) -> str:
        """Set torch up for repeatable results, and return the name of this process's device."""
        import torch

        # Sums are split differently among more threads, which changes their last bits.
        torch.set_num_threads(1)
        gpus = 0 if self.kind == "cpu" else gpu_count()
        if not gpus:
            if self.kind == "cuda":
                raise InputError(f"--device cuda: torch {torch.__version__} finds no GPU; use --device cpu or auto")
            return "cpu"
        device = f"cuda:{self.place % gpus}"
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
        return device


CPU = DeviceRequest("cpu")
