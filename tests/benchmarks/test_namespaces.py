"""benchmarks/namespaces.py leaves nothing behind, and its long links hold the backend and the model to account."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netsim import gossip
from tests.support import ROOT, python, run, simulation

SCRIPT = ROOT / "benchmarks/namespaces.py"


def namespaces_of(job):
    return [line for line in run(["ip", "netns"]).stdout.splitlines() if line.startswith(f"gossiplab-{job.pid}-")]


def is_running(process):
    try:
        return bool(Path(f"/proc/{process}/cmdline").read_bytes())
    except OSError:
        return False


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("tc"), reason="needs root and iproute2")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_namespaces_and_ranks_go_with_the_script_or_at_its_next_start(number):
    command = [sys.executable, SCRIPT, "-n", "1", "sh", "-c", "echo $$; exec sleep 60"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        if not (line := job.stdout.readline()):
            reason = job.stderr.read().decode()
            assert "needs" in reason, reason
            pytest.skip(reason)
        assert len(namespaces_of(job)) == 2
        job.send_signal(number)
        assert job.wait(timeout=30) in (128 + number, -signal.SIGKILL)
        if number == signal.SIGKILL:
            assert namespaces_of(job)
            assert python(SCRIPT, "-n", "1", "sh", "-c", "exit 3").returncode == 3
    assert (namespaces_of(job), is_running(int(line))) == ([], False)


ON_A_LONG_LINK = """
import collections, json, time
import numpy as np
from netsim import gossip
from netsim.backends.mpi.launch import join
world = join()
from netsim.backends.mpi.backend import MpiBackend
from netsim.backends.mpi.wire import Wire
from netsim.topologies import TOPOLOGIES

Report = collections.namedtuple("Report", "rank arrays")

def review(observation):
    assert [(each.rank, each.arrays[0].sum()) for each in observation.records] == [(0, 0), (1, 180_000)]
    return True

async def program(comm):
    # An evaluation before the run must not leave the connection to rank 0 with an open window.
    backend.observe(comm, Report(comm.rank, (np.full(180_000, comm.rank, np.uint8),)), review)
    times = {"start": time.time(), "rounds": []}
    if comm.rank == 1:
        # More than the socket takes at once. It has to move while this rank is outside the library.
        comm.send(np.zeros(180_000, np.uint8), 0)
        await comm.compute(time.sleep, 1.5, work=0)
    else:
        await comm.recv(1)
        times["large"] = comm.clock.now()
    for round in range(8):
        await comm.compute(tuple, work=0)
        x = np.full(2000, comm.rank + round, np.float32)
        mixed = await gossip(comm, x, round)
        x[:] = -1
        assert (mixed == round + 0.5).all()
        times["rounds"].append(comm.clock.now())
    return times

backend = MpiBackend(world, TOPOLOGIES["ring"](nodes=2).mixing(seed=0), Wire())
ranks = world.comm.gather(backend.run(program)[world.rank])
if world.rank == 0:
    print(json.dumps(ranks))
"""


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("wirefilter"), reason="needs root, and vde-wirefilter")
def test_a_long_link_costs_the_round_trips_that_the_model_says_and_no_more():
    """The delay is so long that a busy machine does not add as much as one more crossing."""
    links = "-n", "2", "--delay", "20ms,80ms", "--rate", "100Mbit/s"
    job = run(["nice", "-n", "-10", sys.executable, SCRIPT, *links, sys.executable, "-c", ON_A_LONG_LINK])
    if "needs" in job.stderr:
        pytest.skip(job.stderr)
    assert job.returncode == 0, job.stderr
    near, far = json.loads(job.stdout)
    assert abs(near["start"] - far["start"]) < 0.06
    assert 0.1 <= np.median(np.diff(near["rounds"][1::2])) / 2 < 0.15
    model = simulation(protocol="tcp", latency="100 ms", bandwidth="95 Mbit/s")
    model.run(lambda comm: gossip(comm, np.zeros(45_000, np.float32), 0))
    assert near["large"] == pytest.approx(model.env.now, abs=0.15)
