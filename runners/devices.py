"""Choosing where a process keeps its torch model and data."""

from typing import NamedTuple

from netsim.errors import InputError


class DeviceRequest(NamedTuple):
    kind: str
    """auto, cpu or cuda."""
    rank_on_host: int = 0

    def open(self) -> str:
        """Set torch up for repeatable results, and return the name of this process's device."""
        import torch

        # Sums are split differently among more threads, which changes their last bits.
        torch.set_num_threads(1)
        gpus = torch.cuda.device_count() if self.kind != "cpu" and torch.cuda.is_available() else 0
        if not gpus:
            if self.kind == "cuda":
                raise InputError(f"--device cuda: torch {torch.__version__} finds no GPU; use --device cpu or auto")
            return "cpu"
        device = f"cuda:{self.rank_on_host % gpus}"
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
        return device
