"""Runs in processes of their own, to which signals can be sent."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from runners.checkpoints.files import NAME, newest_first
from tests.support import PATH, ROOT, sets

UNEVEN = [
    'network={fabric="switch", latency="3 ms", uplink="20 Mbit/s", latency_spread=0.9, uplink_spread=0.9, loss=0.1}',
    'compute={speed="1 GFLOP/s", spread=0.8, jitter=0.3, straggling=0.05}',
]
SMALL_LABELS = ["ppdsparse_k4", "data.rows=300", "data.features=400", "data.labels=200", "topology.nodes=3"]


class Job:
    def __init__(self, backend, folder, scenario, *overrides, ranks=3, flags=()):
        self.folder = folder
        runner = "runners.sim" if backend == "sim" else "runners.real"
        command = [sys.executable, "-m", runner, scenario, *sets(*overrides), "--device", "cpu", *flags]
        command += ["--out", str(folder), "--resume"]
        if backend == "mpi":
            # Each rank leaves its process id, and then becomes python.
            shell = f'echo $$ > "{folder}.$PMI_RANK"; exec "$@"'
            command = ["mpirun", "-n", str(ranks), "sh", "-c", shell, "sh", *command]
        self.log = folder.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | {"PATH": PATH}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()

    def wait_until(self, condition):
        """Returns whether the run still goes on."""
        deadline = time.monotonic() + 120
        while self.process.poll() is None and not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.0003)
        return self.process.poll() is None

    def send(self, number=signal.SIGKILL, rank=None):
        pid = self.process.pid if rank is None else int(self.folder.with_suffix(f".{rank}").read_text())
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def end(self):
        return self.process.wait(120)


def saved_step(folder):
    return next((int(NAME.fullmatch(path.name)[1]) for path in newest_first(folder)), 0)


def is_writing(folder):
    return any((folder / "checkpoints").glob(".*.zip"))


def rows_of(folder, with_time=True):
    rows = [line.split(",") for line in (folder / "metrics.csv").read_text().splitlines()]
    return rows if with_time else [[row[0], *row[2:]] for row in rows]
