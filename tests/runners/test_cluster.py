"""The doctor, locks, foreign launchers, sweeps over ranks, and hosts without a shared folder."""

import csv
import errno
import json
import os
import platform
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from netsim.backends.mpi.launch import launched_as
from netsim.errors import InputError
from runners import sweep
from runners.cli.runs import ConsoleReporter
from runners.diagnosis.checks import check_launcher
from runners.storage.destination import holding
from tests.support import ROOT, mpirun, python, summary_of

SWEEP = """
steps = 4
algorithm.name = "./mine.py:Frail"
sweep = {seed = [0, 1, 2], "network.latency" = ["1 ms", "9 ms"]}
"""
FRAIL = """
import os, sys
from pathlib import Path
from algorithms.consensus import Consensus
from runners.cli.runs import ConsoleReporter
ConsoleReporter.draw = lambda *_: None  # figures would take most of the time

class Frail(Consensus):
    async def step(self, comm, task, state, t):
        if (comm.rank, t) == (0, 0):
            print("parent", os.getppid())
        if not Path(__file__).with_name("mended").exists():
            if task.seed == 1 and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), 9)
            if task.seed == 2:
                sys.exit(3)
        return await super().step(comm, task, state, t)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    (folder / "s.toml").write_text(SWEEP)
    (folder / "mine.py").write_text(FRAIL)
    return folder


@pytest.fixture(scope="module")
def outcomes(folder):
    job = mpirun(2, "-m", "tests.runners.two_hosts", folder)
    assert job.returncode == 0, job.stdout + job.stderr
    return json.loads((folder / "outcomes.json").read_text())


def test_the_doctor_says_four_lines_once_and_leaves_nothing(outcomes):
    status, text = outcomes["healthy"]
    assert [line.split()[:2] for line in text.splitlines()] == [
        ["ok", check] for check in ("launcher", "devices", "ring", "folder")
    ]
    assert f"{platform.node()}: ranks 0, 1 on cpu" in text
    assert (status, outcomes["left by the doctor"]) == (0, [])


@pytest.mark.parametrize(
    ("case", "line"),
    [
        ("apart", "FAILED  folder    on rank 1: results is not rank 0's folder"),
        ("localflock", "FAILED  folder    on rank 1: rank 0's lock in results does not hold"),
        ("noflock", "note    folder    results has no flock"),
        ("garbled", "FAILED  ring      on ranks 0, 1: a tensor arrived changed"),
        ("no kernel", "FAILED  devices   on rank 1: CUDA error: no kernel image; install"),
        ("file", "FAILED  folder    cannot write"),
    ],
)
def test_the_doctor_finds_each_fault_and_goes_on(outcomes, case, line):
    status, text = outcomes[case]
    assert line in text
    assert status == text.count("FAILED") == line.count("FAILED")
    assert text.splitlines()[-1].split()[1] == "folder"


@pytest.mark.parametrize(("library", "verdict"), [("MPICH 4.3.1", "FAILED"), ("Open MPI 4.1.4", "ok")])
def test_alone_the_doctor_asks_the_mpirun_on_the_path(tmp_path, monkeypatch, library, verdict):
    (tmp_path / "mpirun").write_text("#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
    (tmp_path / "mpirun").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [finding.verdict for finding in check_launcher(SimpleNamespace(size=1, library=library))] == [verdict]


@pytest.mark.parametrize(("fault", "said"), [("ctypes.PyDLL(None).pause()", "hung"), ("os._exit(9)", "crashed")])
def test_the_watchdog_speaks_for_a_process_that_hangs_with_pythons_lock_or_crashes(fault, said):
    code = "import ctypes, os; from runners.diagnosis.watchdog import Watchdog; dog = Watchdog(); "
    job = python("-c", f"{code}dog.allow({0.1 if said == 'hung' else 60}, 'hung', 'crashed'); {fault}", timeout=30)
    assert (job.stdout, job.returncode != 0) == (f"{said}\n", True)


@pytest.mark.parametrize(("number", "mend"), [(errno.ENOSYS, "delete "), (errno.ENOLCK, "cannot lock ")])
def test_without_flock_the_message_names_the_file_and_the_way_out(tmp_path, monkeypatch, number, mend):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(number, os.strerror(number))))
    (tmp_path / ".lock").write_text("1234\nanother-host\n")
    with pytest.raises(InputError, match=f"{mend}{tmp_path}/.lock"), holding(tmp_path, "run"):
        pass
    if number == errno.ENOSYS:
        (tmp_path / ".lock").unlink()
        with holding(tmp_path, "run") as has_flock:
            assert not has_flock


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [
        ("RANK=1 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none PMI_RANK=0 PMI_SIZE=1", "torchrun"),
        ("RANK=1 WORLD_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", "torch.distributed"),
        ("HOROVOD_RANK=1 HOROVOD_SIZE=4", "horovodrun"),
        ("RANK=0 WORLD_SIZE=8 PMI_RANK=1 PMI_SIZE=4", "MPICH"),
    ],
)
def test_the_innermost_launcher_is_believed(monkeypatch, variables, launcher):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    name, rank, size = launched_as()
    assert (launcher in name, rank, size) == (True, 1, 4)


@pytest.mark.parametrize("variables", ["PMI_RANK=0 PMI_SIZE=1", "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1"])
def test_a_sweep_that_is_a_launchers_only_task_stays_out_of_mpi(monkeypatch, variables):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    monkeypatch.setattr("runners.cli.command.join", lambda: pytest.fail("it joined MPI"))
    assert sweep.main(["consensus", "--set", "sweep.seed=[0, 1]", "--dry-run"]) == 0


def test_a_launcher_without_mpi_is_refused_with_the_mpirun_line(tmp_path):
    job = python("-u", "-m", "runners.real", "consensus", cwd=tmp_path, RANK="0", WORLD_SIZE="4")
    assert (job.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "`mpirun -n 4 python -m runners.real consensus`" in job.stderr


def test_a_run_saves_and_resumes_on_hosts_without_a_shared_folder(outcomes, folder, simulate):
    assert [outcomes[case][0] for case in ("begun", "resumed")] == [0, 0]
    summary, whole = summary_of(folder / "host0/run"), summary_of(simulate("consensus", "topology.nodes=2", "steps=7"))
    assert (summary["model_sha256"], summary["bytes_sent"]) == (whole["model_sha256"], whole["bytes_sent"])
    assert [each["step"] for each in summary["resumed"]] == [3]
    assert [path.name for path in (folder / "host1").iterdir()] == ["g.edges"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("swapped", "rank 1 sees a checkpoint in run, but rank 0 does not"),
        ("own scenario", "on rank 1: run/scenario.toml: no such file"),
        ("other task", "on rank 1: task, algorithm.name differs"),
        ("other seed", "on rank 1: seed differs"),
        ("other --dry-run", "on rank 1: --dry-run differs"),
        ("other flag", "rank 1 has another command line"),
        ("other command", "rank 1 has another command line"),
        ("sweep apart", "results is not rank 0's folder"),
        ("sweeps for one folder", "different sweeps for one --out"),
        ("other files", "on rank 1 (far): "),
    ],
)
def test_ranks_that_cannot_work_together_are_refused_once_at_the_start(outcomes, folder, case, message):
    status, text = outcomes[case]
    assert (status, text.count("error:"), text.count(message)) == (2, 1, 1), text
    assert not [path for name in ("results", "one", "other") for path in folder.rglob(name)]


def test_ranks_with_folders_of_their_own_each_do_a_sweep(outcomes):
    status, text = outcomes["own sweeps"]
    assert (status, len(re.findall(r"runs +6\n", text))) == (0, 2)


def test_points_that_fail_on_any_rank_stop_no_other(outcomes, folder):
    with (folder / "shared/first.csv").open() as file:
        rows = [(row["status"], row["error"][:13]) for row in csv.DictReader(file)]
    done, exited = ("finished", ""), ("failed", "SystemExit: 3")
    assert (outcomes["sweep"][0], rows) == (1, [done, done, ("failed", "its process w"), done, exited, exited])


def test_a_sweep_over_ranks_resumes_to_the_table_of_one_machine(outcomes, folder, monkeypatch, without_workers):
    # The method's file replaces `draw`, which this puts back.
    monkeypatch.setattr(ConsoleReporter, "draw", ConsoleReporter.draw)
    assert outcomes["sweep resumed"][0] == sweep.main([str(folder / "s.toml"), "--out", str(folder / "alone")]) == 0

    def table(path):
        with (path / "sweep.csv").open() as file:
            return list(csv.DictReader(file))

    spread, alone = table(folder / "shared/spread"), table(folder / "alone")
    # Both points of seed 1 were trained, since the first was killed before it had left a tape.
    assert (spread[2].pop("replayed_from"), spread[3].pop("replayed_from")) == ("", "")
    del alone[2]["replayed_from"], alone[3]["replayed_from"]
    assert spread == alone
    logs = "".join(path.read_text() for path in folder.glob("shared/spread/*/log.txt"))
    assert len(set(re.findall(r"parent (\d+)", logs))) == 2


def test_the_simulator_and_a_sweep_need_nothing_that_only_linux_has(tmp_path):
    """Every process starts with this module, so the sweep's worker lacks them too."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "sys.modules['resource'] = sys.modules['fcntl'] = None\n"
        "del os.sysconf, os.sched_getaffinity, os.fork, os.killpg\n"
        "del signal.SIGUSR1, signal.SIGKILL, signal.SIGHUP, signal.SIGALRM\n"
    )
    code = """
import gossiplab
from runners.cli.runs import ConsoleReporter
ConsoleReporter.draw = lambda *_: None
run, table = gossiplab.run("consensus", steps=2), gossiplab.sweep("consensus", steps=2, over={"seed": [0]})
assert [run.summary["model_sha256"]] == table.model_sha256.tolist()
"""
    job = python("-c", code, cwd=tmp_path, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
    assert job.returncode == 0, job.stderr
