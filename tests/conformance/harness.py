"""Runs the same node programs in the simulator and on MPI processes.

Starting ranks is slow, so one job runs all of a module's programs of one size.
"""

import functools
import importlib
import pickle
import sys
import tempfile
from pathlib import Path

from tests.support import mixing_of, mpirun, open_mpirun, simulation

PROGRAMS = {}


def node_program(nodes, kind="ring", device="cpu", staged=False, native=False, value_bytes=0):
    """Registers `async def program(comm, backend)`."""

    def register(program):
        program.nodes, program.kind, program.device, program.staged = nodes, kind, device, staged
        program.native, program.value_bytes = native, value_bytes
        PROGRAMS[program.__name__] = program
        return program

    return register


def in_simulator(program, account=False):
    backend = simulation(program.kind, program.nodes)
    results = backend.run(lambda comm: program(comm, backend))
    return backend.account() if account else [results.get(rank) for rank in range(program.nodes)]


def under_open_mpi(program, account=False):
    return under_mpi(program, account, open_mpirun)


def under_mpi(program, account=False, launch=mpirun):
    job, results = _run_job(launch, program.__module__, program.nodes, program.device)
    assert job.returncode == 0, job.stderr
    returned, accounts = zip(*(by_name[program.__name__] for by_name in results), strict=True)
    return accounts[0] if account else list(returned)


@functools.cache
def _run_job(launch, module, nodes, device):
    with tempfile.TemporaryDirectory() as folder:
        job = launch(nodes, "-c", "from tests.conformance.harness import be_rank; be_rank()", module, folder, device)
        return job, [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).iterdir())]


def be_rank():
    from netsim.backends.mpi import wire
    from netsim.backends.mpi.backend import MpiBackend
    from netsim.backends.mpi.launch import join

    module, folder, device = sys.argv[1:]
    importlib.import_module(module)  # registers its programs
    # Low enough for the tests' payloads to be split, and no multiple of an item's size.
    wire.CHUNK_BYTES = 3_000_001
    world, results = join(), {}
    for name, program in PROGRAMS.items():
        if (program.nodes, program.device) == (world.size, device):
            staged = program.staged or (device != "cpu" and not world.cuda_aware)
            backend = MpiBackend(
                world,
                mixing_of(program.kind, world.size),
                wire.Wire(device, staged),
                native_all_reduce=program.native,
                value_bytes=program.value_bytes,
            )
            with world.aborting_on_failure():
                returned = backend.run(functools.partial(program, backend=backend))
            results[name] = returned.get(world.rank), backend.account()
    Path(folder, f"{world.rank:04}").write_bytes(pickle.dumps(results))
