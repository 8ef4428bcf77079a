"""Worker processes that outlive each other's crashes.

The library pools give up all pending work when one worker dies, as one does that runs out of memory.
"""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Self

# Each worker has one core, so libraries should not start a thread for every core.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Job(NamedTuple):
    function: Callable[..., str | None]
    """Returns what went wrong, if anything."""
    arguments: tuple[Any, ...]
    key: Any


class Workers:
    def __init__(self, count: int) -> None:
        self.queue: deque[Job] = deque()
        self._count = count
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()
            process.join()

    def results(self) -> Iterator[tuple[Any, str | None]]:
        """Each job's key and error as it ends, until the queue, which may grow meanwhile, is empty."""
        while self.queue or self._busy:
            while self.queue and len(self._busy) < self._count:
                pipe = next((pipe for pipe in self._processes if pipe not in self._busy), None) or self._start()
                job = self._busy[pipe] = self.queue.popleft()
                pipe.send((job.function, job.arguments))
            ready = wait(list(self._busy))
            for pipe in [pipe for pipe in self._busy if pipe in ready]:
                yield self._busy.pop(pipe).key, self._outcome(pipe)

    def _start(self) -> Connection:
        # Spawned, since torch and CUDA do not survive a fork.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = self._processes[ours] = context.Process(target=_serve, args=(theirs,), daemon=True)
        added = ONE_THREAD.keys() - os.environ.keys()
        os.environ.update({name: ONE_THREAD[name] for name in added})
        process.start()
        for name in added:
            del os.environ[name]
        theirs.close()
        return ours

    def _outcome(self, pipe: Connection) -> str | None:
        try:
            error: str | None = pipe.recv()
        except (EOFError, ConnectionError):
            process = self._processes.pop(pipe)
            process.join()
            hint = "; it may have run out of memory, so try fewer --jobs" * (process.exitcode == -signal.SIGKILL)
            return f"its process ended with status {process.exitcode}{hint}"
        return error


def _serve(pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group. The parent answers it, by ending its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(*arguments))
    except (EOFError, BrokenPipeError):
        return
