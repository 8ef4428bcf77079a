"""Submits the manual's batch script to a Slurm cluster of two nodes, each in a network namespace of this machine.

    sudo .venv/bin/python benchmarks/slurm.py

A run and a sweep each outlast their time limit. They must be queued again, and end as if they had never stopped. Their
steps mostly sleep, so this takes some minutes but little CPU. Needs what namespaces.py does, and Debian's slurmctld,
slurmd, slurm-client and munge. It uses none of the machine's own Slurm files, and leaves no file or process behind.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from namespaces import OVER_TCP, PATH, Testbed, links_of, testbed

MANUAL = Path(__file__).resolve().parents[1] / "docs/how-to/clusters.md"
# The script asks for its signal two minutes before this, and Slurm looks every 30 s. So a part lasts 90 to 120 s.
LIMIT_MINUTES = 4
PATIENCE_S = 900
# KillWait is shorter than a step, which shows that the time to save does not depend on it.
CONFIGURATION = """
ClusterName=trial
SlurmctldHost=node0({first})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MinJobAge=3600
KillWait=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node0 NodeAddr={first} CPUs=2
NodeName=node1 NodeAddr={second} CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
METHOD = """
import time
from algorithms.dsgd import Dsgd

class Sleepy(Dsgd):
    pause: float = 2.5

    async def step(self, comm, task, state, t):
        time.sleep(self.pause)
        return await super().step(comm, task, state, t)
"""
SCENARIO = """
steps = 52
algorithm.name = "./mine.py:Sleepy"
topology.nodes = 2
"""
# The sweep's two nodes sleep in turn, so each of its ranks has 120 s of work.
JOBS = {"real": ["mine.toml"], "sweep": ["mine.toml", "--set", "sweep.seed=[0,1,2,3,4,5,6,7]", "--set", "steps=6"]}


class Cluster:
    def __init__(self, network: Testbed, folder: Path) -> None:
        self._network, self.folder = network, folder
        self._environment = os.environ | OVER_TCP | {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

    def start(self, node: int, command: str) -> None:
        """It runs until the test bed is removed."""
        with (self.folder / "daemons.log").open("a") as log:
            self._on(node, ["setsid", "--fork", *command.split()], stdout=log, stderr=log)

    def ask(self, *command: str) -> str:
        job = self._on(0, command, capture_output=True, text=True)
        if job.returncode:
            self._give_up(f"`{' '.join(command)}` failed:\n{job.stdout}{job.stderr}")
        return job.stdout

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                self._give_up(f"Slurm has not got there within {seconds} s")
            time.sleep(2)

    def _give_up(self, reason: str) -> None:
        logs = [self.folder / "daemons.log", *self.folder.glob("slurm-*.out")]
        sys.exit("\n".join([*(log.read_text() for log in logs), f"error: {reason}"]))

    def _on(self, node: int, command: Sequence[str], **options: object) -> subprocess.CompletedProcess:
        words = self._network.on_host(node, f"node{node}", command)
        return subprocess.run(words, cwd=self.folder, env=self._environment, stdin=subprocess.DEVNULL, **options)


@contextmanager
def cluster() -> Iterator[Cluster]:
    if not all(shutil.which(program, path=PATH) for program in ("slurmctld", "slurmd", "sbatch", "munged")):
        sys.exit("error: this needs Slurm; install slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as name, testbed(links_of(2, "1 Gbit/s")) as network:
        slurm = Cluster(network, folder := Path(name))
        first, second = network.addresses()
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, first=first, second=second))
        # No plugin here uses cgroups, but slurmd would look for them, and the namespaces have none mounted.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(64))
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        slurm.start(0, f"munged --foreground --force --socket={folder}/munge.socket {' '.join(files)}")
        slurm.wait_until((folder / "munge.socket").exists, 10)
        slurm.start(0, "slurmctld -D")
        for node in range(2):
            (folder / f"spool-node{node}").mkdir()
            slurm.start(node, "slurmd -D")
        slurm.wait_until(lambda: slurm.ask("sinfo", "--noheader", "--format=%t %D").split() == ["idle", "2"], 30)
        yield slurm


def models_in(folder: Path) -> list[str]:
    if not (folder / "sweep.csv").exists():
        return [json.loads((folder / "summary.json").read_text())["model_sha256"]]
    with (folder / "sweep.csv").open() as file:
        return [row["model_sha256"] for row in csv.DictReader(file)]


def main() -> int:
    with cluster() as slurm:
        folder = slurm.folder
        (script,) = re.findall(r"^```bash\n(#!.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
        for name, text in {"job.sh": script, "mine.py": METHOD, "mine.toml": SCENARIO}.items():
            (folder / name).write_text(text)
        (folder / "venv").symlink_to(sys.prefix)
        print(slurm.ask("srun", "--nodes=2", "--mpi=pmi2", "gossiplab", "doctor"), flush=True)
        jobs = {
            command: slurm.ask("sbatch", "--parsable", f"--time={LIMIT_MINUTES}", "job.sh", command, *words).strip()
            for command, words in JOBS.items()
        }
        slurm.wait_until(lambda: not slurm.ask("squeue", "--noheader"), PATIENCE_S)
        print(
            f"{slurm.ask('sinfo', '--version')}| Job | State | Restarts | The uninterrupted models |\n|---|---|---|---|"
        )
        failed = False
        for command, job in jobs.items():
            fields = dict(re.findall(r"(\w+)=(\S*)", slurm.ask("scontrol", "show", "job", job)))
            whole = "sim" if command == "real" else command
            slurm.ask("gossiplab", whole, *JOBS[command], "--set", "algorithm.pause=0", "--out", whole)
            same = fields["JobState"] == "COMPLETED" and models_in(folder / "results" / job) == models_in(
                folder / whole
            )
            print(f"| {command} | {fields['JobState']} | {fields['Restarts']} | {'yes' if same else 'no'} |")
            failed |= not same or fields["Restarts"] == "0"
        for command, job in jobs.items():
            print(f"\nThe output of {command}:\n{(folder / f'slurm-{job}.out').read_text()}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
