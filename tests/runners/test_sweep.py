import contextlib
import csv
import os
import signal
import subprocess
import sys
import time

import pytest

from netsim import InputError
from runners import sweep
from runners.storage.results import RunFolder
from runners.sweeps.definition import load_sweep
from runners.sweeps.workers import Job, Workers
from tests.support import ROOT, sets, summary_of

CONSENSUS = """
steps = 30
eval_every = 1
algorithm = {name = "consensus", size = 100}
target = {metric = "consensus_distance", value = 0.001}
"""


@pytest.fixture
def run_sweep(tmp_path):
    def run(text, *arguments, status=0, out="sweep"):
        (tmp_path / "s.toml").write_text(text)
        assert (
            sweep.main([str(tmp_path / "s.toml"), "--out", str(tmp_path / out), "--device", "cpu", *arguments])
            == status
        )
        if status != 2:
            with (tmp_path / out / "sweep.csv").open() as file:
                return list(csv.DictReader(file))
        return None

    return run


@pytest.mark.usefixtures("without_workers")
def test_a_warning_of_the_runs_is_shown_once(run_sweep, capsys):
    text = "steps = 1\ntopology.nodes = 2\nalgorithm.positives_per_batch = 5000\n[sweep]\nseed = [0, 1]"
    rows = run_sweep(text, "--jobs", "1")
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "hold fewer positives" in line]
    assert line.endswith(f"(first in {rows[0]['folder']})")


def test_the_product_is_run_and_each_row_equals_a_run_of_its_own(run_sweep, simulate, tmp_path):
    text = CONSENSUS + '[sweep]\ntopology.kind = ["ring", "complete"]\n"network.latency" = ["1 ms", "70 ms"]'
    rows = run_sweep(text, "--jobs", "2")
    assert [(row["topology.kind"], row["network.latency"], bool(row["replayed_from"])) for row in rows] == [
        ("ring", "1 ms", False),
        ("ring", "70 ms", True),
        ("complete", "1 ms", False),
        ("complete", "70 ms", True),
    ]
    for row in rows:
        folder = tmp_path / "sweep" / row["folder"]
        alone = simulate(folder / "scenario.toml")
        assert {path.name for path in alone.glob("[!.]*.*")} <= {path.name for path in folder.iterdir()}
        assert (folder / "metrics.csv").read_text() == (alone / "metrics.csv").read_text()
        assert (row["model_sha256"], float(row["time_s"])) == tuple(
            map(summary_of(alone).get, ["model_sha256", "time_s"])
        )
    # A complete graph averages in one round of 56 messages. A ring needs more rounds than there are.
    assert [row["reached_target"] for row in rows] == ["false", "false", "true", "true"]
    assert (rows[0]["time_s_to_target"], rows[3]["steps_to_target"]) == ("", "1")
    assert int(rows[3]["bytes_to_target"]) == 56 * 400
    assert float(rows[3]["time_s_to_target"]) == pytest.approx(0.07 + 400 / 125e6)
    serial = run_sweep(text, "--jobs", "1", out="serial")
    assert serial == rows


@pytest.mark.usefixtures("without_workers")
def test_resuming_does_only_what_is_missing(run_sweep, tmp_path, capsys):
    rows = run_sweep(CONSENSUS + "sweep.seed = [0, 1]")
    kept, broken = (tmp_path / "sweep" / row["folder"] for row in rows)
    stamp = (kept / "summary.json").stat().st_mtime_ns
    (broken / "summary.json").unlink()
    run_sweep(CONSENSUS + "sweep.seed = [0, 1]", status=2)
    assert "add --resume" in capsys.readouterr().err
    assert run_sweep(CONSENSUS + "sweep.seed = [2, 0, 1]", "--resume")[1:] == rows
    assert (kept / "summary.json").stat().st_mtime_ns == stamp
    assert RunFolder(broken).read_table("metrics.csv")["step"].tolist() == list(range(31))
    run_sweep(CONSENSUS + "sweep.seed = [0, 1]", "--resume", *sets("steps=31"), status=2)
    assert "was run with another steps" in capsys.readouterr().err


def test_failed_and_diverged_points_stay_visible_and_stop_nothing(run_sweep, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Picky(torch.nn.Sequential):\n"
        "    def __init__(self):\n"
        "        super().__init__(torch.nn.Flatten(), torch.nn.LazyLinear(1))\n"
        "    def forward(self, rows):\n"
        "        assert len(rows) != 13, 'thirteen rows'\n"
        "        return super().forward(rows)\n"
    )
    text = """
steps = 20
topology.nodes = 2
compute.step_time = "1 ms"
model.name = "./mine.py:Picky"
[sweep]
steps = [20]
algorithm = [{name = "dsgd", batch_size = 13}, {name = "dsgd", weight_decay = 1e6}, {name = "ce-dscgdm", period = 5}]
"""
    rows = run_sweep(text, "--jobs", "1", status=1)
    assert [(row["algorithm"], row["status"], row["error"].partition("; its traceback")[0]) for row in rows] == [
        ("dsgd batch_size=13", "failed", "AssertionError: thirteen rows"),
        ("dsgd weight_decay=1000000.0", "diverged", ""),
        ("ce-dscgdm", "finished", ""),
    ]
    assert rows[2]["messages_sent"] == "8"
    assert rows[1]["steps"] == "20" != rows[1]["final_steps"]
    assert "mine.py" in (tmp_path / "sweep" / rows[0]["folder"] / "log.txt").read_text()
    assert "1 failed, 1 diverged, 1 finished" in capsys.readouterr().out


def die(worker):
    signal.raise_signal(signal.SIGKILL)


def name_worker(worker):
    return str(worker)


def test_a_worker_that_is_killed_costs_one_job():
    with Workers(2, {}) as workers:
        workers.queue += [Job(die, (), "killed"), *(Job(name_worker, (), number) for number in range(4))]
        results = dict(workers.results())
    assert "out of memory" in results.pop("killed")
    assert (sorted(results), results[0]) == ([0, 1, 2, 3], "1")


def test_a_running_sweep_holds_its_folder_and_its_workers_die_with_it(run_sweep, tmp_path, capsys):
    text = CONSENSUS.replace("steps = 30", "steps = 100_000_000") + "sweep.seed = [0]"
    (tmp_path / "s.toml").write_text(text)
    command = [sys.executable, "-m", "runners.sweep", tmp_path / "s.toml", "--out", tmp_path / "sweep"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, start_new_session=True) as first:
        try:
            while not list(tmp_path.glob("sweep/*/metrics.csv")):
                assert first.poll() is None
                time.sleep(0.05)
            run_sweep(text, "--resume", status=2)
            assert "another sweep is running" in capsys.readouterr().err
            first.kill()
            # The worker shares this pipe, so it closes only once that has ended too.
            first.communicate(timeout=30)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(first.pid, signal.SIGKILL)


def test_sigterm_ends_a_sweep_as_ctrl_c_does_and_a_workers_lock_does_not_stay(run_sweep, tmp_path, monkeypatch):
    text = CONSENSUS + "sweep.seed = [0]"
    monkeypatch.setattr(Workers, "results", lambda _: signal.raise_signal(signal.SIGTERM))
    (row,) = run_sweep(text, status=143)
    (lock := tmp_path / "sweep" / row["folder"] / ".lock").write_text("1234\nanother-host\n")
    run_sweep(text, "--resume", status=143)
    assert not lock.exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.usefixtures("without_workers")
def test_resuming_keeps_runs_as_tables_are_added_and_refuses_changed_inputs(run_sweep, tmp_path, capsys):
    (tmp_path / "graph.edges").write_text("0 1\n1 2\n")
    one = CONSENSUS + "sweep.topology = [{kind = 'file', path = 'graph.edges'}"
    two = one + ", {kind = 'file', path = 'graph.edges', weights = 'lazy'}]"
    (first,) = run_sweep(one + "]")
    assert run_sweep(two, "--resume")[0]["folder"] == first["folder"]
    run_sweep(one + "]", "--resume", status=2)
    assert "no longer lists" in capsys.readouterr().err
    (tmp_path / "graph.edges").write_text("0 1\n0 2\n")
    run_sweep(two, "--resume", status=2)
    assert "was run with another topology.path" in capsys.readouterr().err


def test_a_refused_resume_renames_no_run(run_sweep):
    both = CONSENSUS + "sweep.topology.kind = ['ring', 'complete']"
    before = run_sweep(both)
    run_sweep(CONSENSUS + "sweep.topology.kind = ['ring']\nsweep.seed = [0, 1]", "--resume", status=2)
    assert run_sweep(both, "--resume") == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sweeps nothing"),
        ("sweep.seed = 3", "[sweep] seed: expected a list"),
        ("sweep.seed = []", "expected a list of one value or more"),
        ("sweep.seed = [1, 1]", "lists 1 twice"),
        ("sweep.topology.knid = ['ring']", "s.toml: topology.knid: unknown key; did you mean 'kind'?"),
        (
            "topology.kind = 'hypercube'\nsweep.topology.nodes = [8, 12]",
            "set nodes to 8 or 16 (in the run with topology.nodes=12)",
        ),
        (
            f"sweep = {{seed = {list(range(101))}, steps = {list(range(1, 101))}}}",
            "10,100 runs, and the limit is 10,000",
        ),
        ("sweep.seed = [0]\ntarget = {metric = 'val_ap', value = 0.9}", "does not aim at 'val_ap', but at test_ap"),
        ("sweep.target.value = [1, 2]", "a sweep has one target"),
        ("sweep = {topology = [{kind = 'ring'}], 'topology.kind' = ['star']}", "topology.kind cannot be set"),
        ("sweep.seed = [0]\ntarget = {test_ap = 0.9}", "needs a metric and a value"),
        ("sweep.data.positive = [[1], [77]]", "(in the run with data.positive=[77])"),
    ],
    ids=lambda text: text[:30],
)
def test_every_point_is_checked_before_any_runs(run_sweep, tmp_path, capsys, text, message):
    run_sweep(text, status=2)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


def test_the_command_line_can_set_a_list_or_fix_a_swept_key(tmp_path, capsys):
    (tmp_path / "s.toml").write_text(CONSENSUS + "sweep = {seed = [0, 1], 'topology.nodes' = [2, 3]}")
    assert sweep.main([str(tmp_path / "s.toml"), "--dry-run", *sets("seed=7", "sweep.topology.nodes=[4, 5, 6]")]) == 0
    assert capsys.readouterr().out.split() == ["topology.nodes", "4,", "5,", "6", "runs", "3"]


def test_a_case_sets_several_keys_together(tmp_path):
    cases = '{name="a", topology.nodes=3, algorithm={size=5}}, {name="b", "compute.step_time"="2 s"}'
    (path := tmp_path / "s.toml").write_text(
        f'algorithm.name = "consensus"\ntopology.nodes = 4\nsweep.case = [{cases}]'
    )
    found = load_sweep(path, [])
    assert found.axes == {"case": ["a", "b"]}
    assert [
        (point.scenario.topology.nodes, point.scenario.algorithm.size, point.scenario.compute.step_time)
        for point in found.points
    ] == [(3, 5, None), (4, 1000, 2)]
    for override, message in ("topology.nodes=2", "set by the case 'a' too"), ("sweep.case=[1]", "tables with a name"):
        with pytest.raises(InputError, match=message):
            load_sweep(path, [override])


def test_a_worker_is_no_rank_and_leaves_ctrl_c_to_the_sweep(monkeypatch):
    def look(worker):
        from runners.common.signals import STOPPING

        return f"{os.environ.get('PMI_RANK')} {signal.SIGINT in STOPPING}"

    monkeypatch.setenv("PMI_RANK", "1")
    with Workers(1, {}) as workers:
        workers.queue.append(Job(look, (), "key"))
        assert list(workers.results()) == [("key", "None False")]
