"""Keeps messages moving while a rank computes.

Over TCP, MPI moves data only while it is being called. A rank that left a send half done would stall its receiver,
and one that first waited for it would lose the round trip of its acknowledgement.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from mpi4py import MPI

T = TypeVar("T")

# A socket's buffers last longer than this, and each call takes the interpreter from the computation.
CALL_EVERY_S = 0.002


class ProgressThread:
    """Calls into the library, but only during `beside`, so never at the same time as the main thread."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._closed = False
        self._library = threading.Lock()
        self._library.acquire()
        self._thread = threading.Thread(target=self._drive, name="MPI progress", daemon=True)
        self._thread.start()

    def beside(self, fn: Callable[..., T], *args: Any) -> T:
        self._library.release()
        try:
            return fn(*args)
        finally:
            self._library.acquire()

    def close(self) -> None:
        self._closed = True
        self.beside(self._thread.join)

    def _drive(self) -> None:
        while not self._closed:
            time.sleep(CALL_EVERY_S)
            with self._library:
                # No message has this tag. A probe that finds one may return without moving any other.
                self._comm.Iprobe(tag=2)
