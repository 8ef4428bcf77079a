"""Keeps messages moving while a rank computes.

Over TCP, MPI moves data only while it is being called. A rank that left a send half done would stall its receiver,
and one that first waited for it would lose the round trip of its acknowledgement. An all-reduce that was started
also needs its pieces added and passed on.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# A socket's buffers last longer than this, and each call takes the interpreter from the computation.
CALL_EVERY_S = 0.002


class ProgressThread:
    """Calls `progress`, but only during `beside`, so never at the same time as the main thread uses the library."""

    def __init__(self, progress: Callable[[], object]) -> None:
        self._progress = progress
        self._failure: Exception | None = None
        self._closed = False
        self._library = threading.Lock()
        self._library.acquire()
        self._thread = threading.Thread(target=self._drive, name="MPI progress", daemon=True)
        self._thread.start()

    def beside(self, fn: Callable[..., T], *args: Any) -> T:
        self._library.release()
        try:
            result = fn(*args)
        finally:
            self._library.acquire()
        if self._failure is not None:
            raise self._failure
        return result

    def close(self) -> None:
        self._closed = True
        self.beside(self._thread.join)

    def _drive(self) -> None:
        while not (self._closed or self._failure):
            time.sleep(CALL_EVERY_S)
            with self._library:
                try:
                    if not self._closed:
                        self._progress()
                except Exception as error:
                    self._failure = error
