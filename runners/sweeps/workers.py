"""Worker processes that outlive each other's crashes."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple, Self

import cloudpickle
from loky import BrokenProcessPool, ProcessPoolExecutor

from netsim.errors import InputError
from runners.common.signals import leave_ctrl_c_to_parent
from runners.common.user_code import HANDED_IN, short_name

# Each worker has one core, so libraries should not start a thread for every core.
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
LAUNCHER_VARIABLES = "PMI_", "PMIX_", "OMPI_"
CRASH = "its process was killed or crashed; it may have run out of memory, so try fewer --jobs"


class Job(NamedTuple):
    function: Callable[..., str | None]
    """Also takes the place of its `worker` on the host, and returns what went wrong, if anything."""
    arguments: tuple[Any, ...]
    key: Any


class Workers:
    """Each is a pool of one, since a pool gives up all its work when one of its processes dies."""

    def __init__(self, count: int, handed_in: Mapping[str, Any], first_place: int = 0) -> None:
        """Each gets a copy of the Python API's objects. `first_place` counts the host's workers before these."""
        self._objects = {name: _pickled(name, thing) for name, thing in handed_in.items()}
        self.queue: deque[Job] = deque()
        self.count, self._first_place = count, first_place
        self._pools = [_new_pool(self._objects) for _ in range(count)]
        self._busy: dict[Future[str | None], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def results(self) -> Iterator[tuple[Any, str | None]]:
        """Each job's key and error as it ends, until the queue, which may grow meanwhile, is empty."""
        keys: dict[int, Any] = {}
        idle = list(range(self.count))
        while self.queue or keys:
            while self.queue and idle:
                number, job = idle.pop(0), self.queue.popleft()
                keys[number] = job.key
                self.start(number, job)
            for number, error in self.ended():
                idle.insert(0, number)
                yield keys.pop(number), error

    def start(self, number: int, job: Job) -> None:
        work = partial(job.function, *job.arguments, worker=self._first_place + number)
        try:
            future = self._pools[number].submit(work)
        except BrokenProcessPool:
            self._pools[number] = _new_pool(self._objects)
            future = self._pools[number].submit(work)
        self._busy[future] = number

    def ended(self, timeout: float | None = None) -> list[tuple[int, str | None]]:
        """Waits for a job to end. Returns the number of each worker that has become idle, with its job's error."""
        if not self._busy:
            time.sleep(timeout or 0)
        return [(self._busy.pop(done), _error_of(done)) for done in wait(self._busy, timeout, FIRST_COMPLETED).done]


def _error_of(future: Future[str | None]) -> str | None:
    if (error := future.exception()) is None:
        return future.result()
    return CRASH if isinstance(error, BrokenProcessPool) else f"{type(error).__name__}: {error}"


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
    leave_ctrl_c_to_parent()
    # Or user's code that imports mpi4py would try to join the job as its parent's rank.
    for name in [name for name in os.environ if name.startswith(LAUNCHER_VARIABLES)]:
        del os.environ[name]
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    HANDED_IN.update({name: cloudpickle.loads(pickled) for name, pickled in objects.items()})


def _end_with(parent: int) -> None:
    """Or the worker of a killed sweep would go on writing into the folder that a resumed one is using."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
