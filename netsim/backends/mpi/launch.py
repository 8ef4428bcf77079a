"""Starting MPI, and noticing when the library is missing or does not belong to the launcher."""

from __future__ import annotations

import os
import signal
import threading
import warnings
from types import ModuleType
from typing import TYPE_CHECKING

from netsim.errors import InputError

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World

OPEN_MPI_LAUNCHER = "Open MPI's mpirun"
# The variables in which launchers tell a process its rank and the number of ranks. Slurm's come last, because
# an mpirun inside a job starts its own helpers with srun, and the ranks inherit theirs.
_LAUNCHERS = {
    OPEN_MPI_LAUNCHER: ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "MPICH's mpirun, or another PMI launcher such as `srun --mpi=pmi2`,": ("PMI_RANK", "PMI_SIZE"),
    "Slurm's srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}


def launched_as() -> tuple[str | None, int, int]:
    """The launcher's name, and the rank and size that it gave this process, without asking MPI."""
    for launcher, (rank, size) in _LAUNCHERS.items():
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return launcher, int(os.environ[rank]), int(os.environ[size])
    return None, 0, 1


def join() -> World:
    """Start MPI, and join the other ranks of this job."""
    # MPI has to end, as Python exits, in the thread that started it.
    if threading.current_thread() is not threading.main_thread():
        raise InputError("a run under MPI has to be started from the program's main thread")
    interrupted = False

    def note(*_: object) -> None:
        nonlocal interrupted
        interrupted = True

    # A rank that left now would leave the others waiting for it, so Ctrl-C is heeded once it can end them all.
    earlier = signal.signal(signal.SIGINT, note)
    try:
        # The commands have held it back since before their imports.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        world = _start()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL if earlier is None else earlier)
    if interrupted:
        with world.aborting_on_failure():
            signal.raise_signal(signal.SIGINT)
    return world


def _start() -> World:
    mpi = _load_library()
    launcher, _, size = launched_as()
    vendor = mpi.get_vendor()[0]
    # Under Open MPI's launcher, MPICH aborts as it starts, before anything could be explained.
    foreign = launcher == OPEN_MPI_LAUNCHER and vendor == "MPICH"
    if not foreign and not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    if foreign or (size > 1 and mpi.COMM_WORLD.size == 1):
        raise InputError(
            f"{launcher} started this job, but mpi4py loaded {vendor}, under which each process believes that it is "
            "alone. Use the mpirun that came with the library (in a virtual environment, the one beside python), "
            "or give srun a matching --mpi."
        )
    from netsim.backends.mpi.world import World

    return World()


def _load_library() -> ModuleType:
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        with warnings.catch_warnings():
            # mpi4py's own warning about a foreign launcher would come from every process.
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library could be loaded. Install one with `pip install mpich`, or load your cluster's "
            f"MPI module. The simulator needs neither. (mpi4py says: {str(error).splitlines()[0]})"
        ) from None
    return MPI
