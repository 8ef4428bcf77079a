"""Starting MPI, and noticing when the library is missing or does not belong to the launcher."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import threading
import warnings
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from netsim.errors import InputError

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World

OPEN_MPI_LAUNCHER = "Open MPI's mpirun"
TORCHRUN = "torchrun"
MATCHING_MEND = (
    "Use the mpirun that came with the library (in a virtual environment, the one beside python), "
    "or give srun a matching --mpi"
)
# These launchers know nothing of MPI. DeepSpeed's and Accelerate's set torchrun's first two variables.
_WITHOUT_MPI = {
    "a launcher for torch.distributed": ("RANK", "WORLD_SIZE"),
    "horovodrun": ("HOROVOD_RANK", "HOROVOD_SIZE"),
}
# The variables in which launchers tell a process its rank and the number of ranks. Slurm's come last, because
# an mpirun inside a job starts its own helpers with srun, and the ranks inherit theirs. Job scripts also
# export RANK and WORLD_SIZE beside MPI's, so only torchrun's own mark puts those first.
_LAUNCHERS = {
    TORCHRUN: ("RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"),
    OPEN_MPI_LAUNCHER: ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "MPICH's mpirun, or another PMI launcher such as `srun --mpi=pmi2`,": ("PMI_RANK", "PMI_SIZE"),
    **_WITHOUT_MPI,
    "Slurm's srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}


class Launch(NamedTuple):
    launcher: str | None
    rank: int
    size: int


def launched_as() -> Launch:
    """What the launcher has told this process, without asking MPI."""
    for launcher, (rank, size, *marks) in _LAUNCHERS.items():
        if all(os.environ.get(name, "").isdigit() for name in (rank, size)) and os.environ.keys() >= set(marks):
            return Launch(launcher, int(os.environ[rank]), int(os.environ[size]))
    return Launch(None, 0, 1)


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
    foreign = (launcher == OPEN_MPI_LAUNCHER and vendor == "MPICH") or (launcher == TORCHRUN and size > 1)
    if not foreign and not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    if foreign or (size > 1 and mpi.COMM_WORLD.size == 1):
        if launcher == TORCHRUN or launcher in _WITHOUT_MPI:
            raise InputError(
                f"{launcher} started this job, as {_LAUNCHERS[launcher][1]} says, but gossiplab's ranks talk through "
                f"MPI, so each would run alone. Start it with `mpirun -n {size} {_own_command()}`"
            )
        raise InputError(
            f"{launcher} started this job, but mpi4py loaded {vendor}, under which each process believes that it is "
            f"alone. {MATCHING_MEND}."
        )
    from netsim.backends.mpi.world import World

    return World()


def _own_command() -> str:
    program, arguments = sys.argv[0], sys.argv[1:]
    if Path(program).name == "gossiplab":
        return shlex.join(["gossiplab", *arguments])
    return shlex.join(["python", *(word for word in sys.orig_argv[1:] if word != "-u")])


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
