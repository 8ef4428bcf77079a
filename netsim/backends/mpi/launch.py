"""Starting MPI, and noticing when the library is missing or does not belong to the launcher."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING

from netsim.errors import InputError

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World

# The variables in which launchers tell a process its rank and the number of ranks.
_LAUNCHERS = {
    "Open MPI's mpirun": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "MPICH's mpirun": ("PMI_RANK", "PMI_SIZE"),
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
    try:
        with warnings.catch_warnings():
            # mpi4py's warning about a foreign launcher would come from every process.
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library could be loaded. Install one with `pip install mpich`, or load your cluster's "
            f"MPI module. The simulator needs neither. (mpi4py says: {str(error).splitlines()[0]})"
        ) from None
    from netsim.backends.mpi.world import World

    launcher, _, size = launched_as()
    if size > 1 and MPI.COMM_WORLD.size == 1:
        raise InputError(
            f"{launcher} started {size} processes, but each believes that it is alone: mpi4py loaded "
            f"{MPI.get_vendor()[0]}, which does not work with that launcher. Use the mpirun that came with "
            "the library (in a virtual environment, the one beside python), or give srun a matching --mpi."
        )
    return World()
