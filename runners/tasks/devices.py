"""Choosing where a process keeps its torch model and data, and setting torch up to repeat its results there."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias

from netsim.errors import InputError

DeviceKind: TypeAlias = Literal["auto", "cpu", "cuda"]

# CUDA's context, its libraries' workspaces and a small model's activations, with room to spare.
PROCESS_BYTES = 2 * 10**9

_UNUSABLE: dict[str, str] = {}
"""The GPUs that `auto` has passed over in this process, each with the reason."""


class _Settings(NamedTuple):
    """Those of torch's that belong to the whole process."""

    threads: int
    deterministic: bool
    warn_only: bool
    fills_new_memory: bool
    tf32_convolutions: bool

    @classmethod
    def read(cls) -> "_Settings":
        import torch

        return cls(
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
            torch.utils.deterministic.fill_uninitialized_memory,  # type: ignore[attr-defined]
            torch.backends.cudnn.allow_tf32,
        )

    def apply(self) -> None:
        import torch

        torch.set_num_threads(self.threads)
        # Asking for determinism imports torch's compiler, which a run on the CPU is spared.
        if self != self.read():
            torch.use_deterministic_algorithms(self.deterministic, warn_only=self.warn_only)
            torch.utils.deterministic.fill_uninitialized_memory = self.fills_new_memory  # type: ignore[attr-defined]
            torch.backends.cudnn.allow_tf32 = self.tf32_convolutions


@contextmanager
def keeping_torch_settings() -> Iterator[None]:
    """Gives a program that uses torch itself its settings back. Meanwhile autograd is on, even under its no_grad()."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    before = _Settings.read()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        before.apply()


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def processes_that_fit(extra_bytes: int) -> int:
    """On the GPU that is open: those that hold what this process does, and so much more."""
    import torch

    return torch.cuda.mem_get_info()[0] // (PROCESS_BYTES + torch.cuda.memory_allocated() + extra_bytes)


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "torch" not in sys.modules or not isinstance(error, sys.modules["torch"].OutOfMemoryError):
            raise
        raise MemoryError(
            "the GPU is out of memory. It holds the rows and the state of every node in this process; lower "
            "algorithm.batch_size, topology.nodes or a sweep's --jobs, or use --device cpu"
        ) from None


def passed_over() -> list[str]:
    """Warnings for the GPUs that `auto` has found, and could not use."""
    return [f"{problem}, so this run is on the CPU" for problem in _UNUSABLE.values()]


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
        if problem := _try_kernel(device):
            if self.kind == "cuda":
                raise InputError(f"--device cuda: {problem}; free the GPU, install a torch for it, or use --device cpu")
            _UNUSABLE[device] = problem
            return "cpu"
        _UNUSABLE.pop(device, None)
        _Settings(1, deterministic=True, warn_only=True, fills_new_memory=False, tf32_convolutions=False).apply()
        return device


def _try_kernel(device: str) -> str:
    """Torch also counts a GPU that is full, or too old for its build, as available. Returns the problem, if any."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_device(device)
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        built_for = " ".join(torch.cuda.get_arch_list())
        return f"torch {torch.__version__}, built for {built_for}, fails on {device} ({str(error).splitlines()[0]})"
    return ""


CPU = DeviceRequest("cpu")
