"""The ranks of a host build a value once, and share its arrays."""

from tests.support import mpirun

PROGRAM = """
import os, sys, tempfile
import numpy as np
from netsim import InputError
from netsim.backends.mpi.world import World

world, tempfile.tempdir = World(), sys.argv[1]

def build():
    return {"by": world.rank, "arrays": [np.arange(3, dtype="u1"), np.empty(0), np.arange(9.0).reshape(3, 3).T]}

value = world.once_a_host(build)
np.testing.assert_equal(value, build() | {"by": 0})
array = value["arrays"][2]
assert not array.flags.owndata and array.ctypes.data % 64 == 0
if os.path.exists("/proc/self/maps"):
    spans = [line.split()[0].split("-") for line in open("/proc/self/maps") if sys.argv[1] in line]
    assert any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in spans)
array += world.rank
world.comm.Barrier()
assert array[0, 0] == world.rank and not os.listdir(sys.argv[1])
world.comm.Barrier()

def refuse():
    raise InputError("refused")

for before, builder in (refuse if world.rank else int, build), (int, refuse):
    try:
        with world.agreeing_on_input():
            before()
            world.once_a_host(builder)
    except InputError as error:
        assert str(error) == "on rank 1: refused" if builder is build else str(error) == "refused"
    else:
        sys.exit("not refused")

tempfile.tempdir += "/missing"
assert world.once_a_host(build)["by"] == world.rank
"""


def test_ranks_map_one_copy_agree_on_a_refusal_and_build_their_own_without_a_temporary_folder(tmp_path):
    job = mpirun(2, "-c", PROGRAM, str(tmp_path))
    assert job.returncode == 0, job.stderr
