"""Handling signals for a while, and then as the program that called us did."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Open MPI's mpirun passes on SIGUSR1, but after either of the others it kills its ranks within half a second.
STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
"""Those on which a run saves a checkpoint and ends."""


@contextmanager
def handling(handler: Callable[[int, object], None], *numbers: int) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


def leave_ctrl_c_to_parent() -> None:
    """It reaches the whole process group, and the parent answers it by ending this process at once."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    STOPPING.remove(signal.SIGINT)
