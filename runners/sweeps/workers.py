"""Worker processes that outlive each other's crashes."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Self

import cloudpickle
from loky import BrokenProcessPool, ProcessPoolExecutor

from netsim.errors import InputError
from runners.common.user_code import HANDED_IN, short_name

# Each worker has one core, so libraries should not start a thread for every core.
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
CRASH = "its process was killed or crashed; it may have run out of memory, so try fewer --jobs"


class Job(NamedTuple):
    function: Callable[..., str | None]
    """Also takes the number of its `worker`, and returns what went wrong, if anything."""
    arguments: tuple[Any, ...]
    key: Any


class Workers:
    """Each is a pool of one, since a pool gives up all its work when one of its processes dies."""

    def __init__(self, count: int, handed_in: Mapping[str, Any]) -> None:
        """Each gets a copy of the Python API's objects."""
        self._objects = {name: _pickled(name, thing) for name, thing in handed_in.items()}
        self.queue: deque[Job] = deque()
        self._pools = [_new_pool(self._objects) for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def results(self) -> Iterator[tuple[Any, str | None]]:
        """Each job's key and error as it ends, until the queue, which may grow meanwhile, is empty."""
        busy: dict[Future[str | None], tuple[int, Job]] = {}
        idle = list(range(len(self._pools)))
        while self.queue or busy:
            while self.queue and idle:
                number, job = idle.pop(0), self.queue.popleft()
                busy[self._submit(number, job)] = number, job
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                number, job = busy.pop(future)
                idle.insert(0, number)
                yield job.key, CRASH if isinstance(future.exception(), BrokenProcessPool) else future.result()

    def _submit(self, number: int, job: Job) -> Future[str | None]:
        try:
            future: Future[str | None] = self._pools[number].submit(job.function, *job.arguments, worker=number)
        except BrokenProcessPool:
            self._pools[number] = _new_pool(self._objects)
            return self._submit(number, job)
        return future


def _pickled(name: str, thing: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        raise InputError(
            f"{short_name(name)} cannot be copied to the sweep's processes ({error}); give a function that makes it"
        ) from None


def _new_pool(objects: dict[str, bytes]) -> ProcessPoolExecutor:
    threads = {name: os.environ.get(name, "1") for name in THREAD_VARIABLES}
    return ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(), objects), env=threads)


def _serve(parent: int, objects: dict[str, bytes]) -> None:
    # Ctrl-C reaches the whole process group. The parent answers it, by ending its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    HANDED_IN.update({name: cloudpickle.loads(pickled) for name, pickled in objects.items()})


def _end_with(parent: int) -> None:
    """Or the worker of a killed sweep would go on writing into the folder that a resumed one is using."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
