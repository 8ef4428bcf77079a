"""What a real run takes for granted of MPI, of mpi4py and of the launchers."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from netsim.backends.mpi.launch import join, launched_as
from netsim.errors import InputError
from tests.runners.checkpoints.jobs import saved_step
from tests.support import mpirun, open_mpirun, sets

ALONE = """
import weakref
import numpy as np
from netsim.backends.mpi.launch import join
world = join()
from mpi4py import MPI
from netsim.backends.mpi.reduction import Reduction

comm = world.comm.Dup()
assert MPI.Query_thread() >= MPI.THREAD_FUNNELED
assert comm.Get_errhandler() == MPI.ERRORS_RETURN
sent, received, reduction = np.ones(3), np.zeros(3), Reduction(comm, np.ones(3))
requests = [comm.Isend([sent, MPI.BYTE], 0), comm.Irecv([received, MPI.BYTE], 0), *reduction.requests]
buffers = [weakref.ref(buffer) for buffer in (sent, received, reduction.total())]
del sent, received, reduction
print([buffer() is not None for buffer in buffers])
MPI.Request.Waitall(requests)
"""


@pytest.mark.parametrize("launch", [mpirun, open_mpirun])
def test_errors_are_raised_and_each_request_keeps_its_buffer(launch):
    job = launch(1, "-c", ALONE)
    assert (job.returncode, job.stdout) == (0, "[True, True, True]\n"), job.stderr


def test_only_the_main_thread_may_start_mpi():
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="main thread"):
        pool.submit(join).result()


def test_an_mpirun_inside_a_slurm_job_is_believed_before_slurm(monkeypatch):
    for name, value in {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "PMI_RANK": 5, "PMI_SIZE": 8}.items():
        monkeypatch.setenv(name, str(value))
    assert launched_as()[1:] == (5, 8)


def test_a_rank_that_fails_between_the_phases_of_a_run_ends_the_job_even_with_its_output_closed(tmp_path):
    code = """
import sys
from runners import real
from runners.cli import console
def show_plan(*_):
    sys.stdout.close()
    raise OSError("the cause")
console.show_rows = show_plan
sys.exit(real.main(["consensus", "--set", "topology.nodes=2"]))
"""
    job = mpirun(2, "-c", code, cwd=tmp_path, timeout=60)
    assert job.returncode != 0
    assert "rank 0 failed: OSError: the cause" in job.stderr


def test_open_mpi_passes_on_sigusr1_which_saves_a_run_with_a_compiled_sum(tmp_path):
    code = """
import os, signal, sys
from algorithms.consensus import Consensus
from runners.real import main
step = Consensus.step
async def signalling_step(self, comm, task, state, t):
    assert "netsim.backends.mpi.large_gossip" in sys.modules
    if (comm.rank, t) == (0, 3):
        os.kill(os.getppid(), signal.SIGUSR1)
    return await step(self, comm, task, state, t)
Consensus.step = signalling_step
sys.exit(main(sys.argv[1:]))
"""
    settings = "topology.nodes=2", "algorithm.size=200_000", "steps=100_000_000", "eval_every=1_000_000"
    job = open_mpirun(2, "-c", code, "consensus", *sets(*settings), "--out", "run", cwd=tmp_path)
    assert job.returncode == 128 + signal.SIGUSR1, job.stderr
    assert "stopped by SIGUSR1" in job.stdout + job.stderr
    assert saved_step(tmp_path / "run") > 3
