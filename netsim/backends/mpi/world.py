"""The processes of an MPI job, and how they fail together instead of waiting for each other for ever."""

import ctypes
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from mpi4py import MPI
from mpi4py.util import pkl5

from netsim.errors import InputError
from netsim.limits import usable_cores

T = TypeVar("T")

# Launchers forward output through pipes that they close as they kill the job.
OUTPUT_GRACE_S = 0.3


class World:
    def __init__(self) -> None:
        self.comm = MPI.COMM_WORLD
        self.alone = MPI.COMM_SELF
        self.rank = self.comm.rank
        self.size = self.comm.size
        # By name, since ranks that are told to use the network deny that they share memory.
        names = self.comm.allgather(MPI.Get_processor_name())
        self.hosts = len(set(names))
        host = self.comm.Split(names.index(names[self.rank]))
        self.rank_on_host = host.rank
        self.oversubscribed = host.size > len(set().union(*host.allgather(usable_cores())))
        host.Free()

    @property
    def library(self) -> str:
        vendor, version = MPI.get_vendor()
        return f"{vendor} {'.'.join(map(str, version))}"

    @property
    def cuda_aware(self) -> bool:
        """Whether the library reads GPU memory itself."""
        # Symbols are looked up through mpi4py's extension, which links whichever library is in use.
        query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
        return query is not None and bool(query())

    def deal_out(self, shares: list[T] | None) -> T:
        """This rank's of the shares that rank 0 holds, however large."""
        share: T = pkl5.Intracomm(self.comm).scatter(shares)
        return share

    @contextmanager
    def agreeing_on_input(self) -> Iterator[None]:
        """If the block raises InputError on any rank, raise the first of them on all. Other errors end the job."""
        message = None
        with self.aborting_on_failure():
            try:
                yield
            except InputError as error:
                message = str(error)
            # A blocking call spins, which would starve the ranks that are still loading.
            barrier = self.comm.Ibarrier()
            while not barrier.Test():
                time.sleep(0.002)
            messages = self.comm.allgather(message)
        for rank, message in enumerate(messages):
            if message is not None:
                raise InputError(message if rank == 0 else f"on rank {rank}: {message}")

    @contextmanager
    def aborting_on_failure(self, shared: type[BaseException] | tuple[()] = ()) -> Iterator[None]:
        """End the whole job if the block fails on this rank alone. Errors of the `shared` kind come on all ranks.

        A rank that merely exited would wait in MPI_Finalize for the others, and they for it.
        """
        try:
            yield
        except BaseException as error:
            if self.size == 1 or isinstance(error, shared):
                raise
            try:
                self._report(error)
            finally:
                # Also if the output is closed, or another Ctrl-C comes.
                self.comm.Abort(130 if isinstance(error, KeyboardInterrupt) else 1)

    def _report(self, error: BaseException) -> None:
        if not isinstance(error, KeyboardInterrupt):
            place = " ".join(["failed", *getattr(error, "__notes__", [])])
            trace = "" if isinstance(error, InputError | MPI.Exception) else "".join(traceback.format_exception(error))
            cause = (
                "MPI failed, as when another rank has died"
                if isinstance(error, MPI.Exception)
                else type(error).__name__
            )
            sys.stderr.write(f"{trace}error: rank {self.rank} {place}: {cause}: {error}\n")
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(OUTPUT_GRACE_S)
