"""Worker processes that outlive each other's crashes.

The library pools give up all pending work when one worker dies, as one does that runs out of memory.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, NamedTuple, Self

import cloudpickle

from runners.common.user_code import HANDED_IN

# Each worker has one core, so libraries should not start a thread for every core.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Job(NamedTuple):
    function: Callable[..., str | None]
    """Also takes the number of its `worker`, and returns what went wrong, if anything."""
    arguments: tuple[Any, ...]
    key: Any


class Workers:
    def __init__(self, count: int) -> None:
        self.queue: deque[Job] = deque()
        self._count = count
        self._workers: dict[int, tuple[BaseProcess, Connection]] = {}
        self._busy: dict[int, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for process, _ in self._workers.values():
            process.kill()
            process.join()

    def results(self) -> Iterator[tuple[Any, str | None]]:
        """Each job's key and error as it ends, until the queue, which may grow meanwhile, is empty."""
        while self.queue or self._busy:
            for number in range(self._count):
                if self.queue and number not in self._busy:
                    self._assign(number, self.queue.popleft())
            ready = wait([self._workers[number][1] for number in self._busy])
            for number in [number for number in self._busy if self._workers[number][1] in ready]:
                yield self._busy.pop(number).key, self._outcome(number)

    def _assign(self, number: int, job: Job) -> None:
        if number not in self._workers or not self._workers[number][0].is_alive():
            self._workers[number] = _start()
        self._busy[number] = job
        # If it died just now, reading its answer will tell.
        with suppress(ConnectionError):
            self._workers[number][1].send(partial(job.function, *job.arguments, worker=number))

    def _outcome(self, number: int) -> str | None:
        process, pipe = self._workers[number]
        try:
            error: str | None = pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            hint = "; it may have run out of memory, so try fewer --jobs" * (process.exitcode == -signal.SIGKILL)
            return f"its process ended with status {process.exitcode}{hint}"
        return error


def _start() -> tuple[BaseProcess, Connection]:
    # Spawned, since torch and CUDA do not survive a fork.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, cloudpickle.dumps(HANDED_IN)), daemon=True)
    added = ONE_THREAD.keys() - os.environ.keys()
    os.environ.update({name: ONE_THREAD[name] for name in added})
    # A worker would run the caller's script again to find what that defines. It gets those objects by value instead.
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script
    for name in added:
        del os.environ[name]
    theirs.close()
    return process, ours


def _serve(pipe: Connection, handed_in: bytes) -> None:
    # Ctrl-C reaches the whole process group. The parent answers it, by ending its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    HANDED_IN.update(cloudpickle.loads(handed_in))
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(pipe.recv()())


def _end_with_parent() -> None:
    """Or the worker of a killed sweep would go on writing into the folder that a resumed one is using."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
