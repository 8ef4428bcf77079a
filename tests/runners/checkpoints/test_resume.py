import errno
import json
import os
import shutil
import zipfile

import numpy as np
import pytest

from algorithms.registry import ALGORITHMS
from runners import sim, sweep
from runners.checkpoints.files import Checkpoint, newest_first
from runners.checkpoints.resuming import Saver
from runners.storage.records import DamagedError
from runners.storage.results import RunFolder
from tests.conformance.test_algorithms import RUN_EACH, small_run
from tests.runners.checkpoints.jobs import SMALL_LABELS, UNEVEN, rows_of, saved_step
from tests.support import mpirun, sets, summary_of

SHORT = "consensus", "algorithm.size=20", "steps=20", "eval_every=3", "checkpoint_every=5", *UNEVEN
EXACT = "model_sha256", "bytes_sent", "messages_sent", "metrics", "steps"


class Killed(BaseException):
    pass


def resume(folder, scenario, *overrides, status=0):
    assert sim.main([str(scenario), *sets(*overrides), "--device", "cpu", "--out", str(folder), "--resume"]) == status
    return folder


@pytest.fixture
def killed(tmp_path, monkeypatch):
    """A simulated run that dies right after it has saved some step or a later one."""

    def run(step, *settings, name="killed"):
        save = Saver.save

        def save_and_die(self, at, *rest):
            save(self, at, *rest)
            if at >= step:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(Saver, "save", save_and_die)
            with pytest.raises(Killed):
                resume(tmp_path / name, *settings)
        return tmp_path / name

    return run


def assert_same(folder, whole, clock=True):
    for key in [*EXACT, *["time_s", "time_shares", "busiest_link"] * clock]:
        assert summary_of(folder)[key] == summary_of(whole)[key], key
    assert rows_of(folder, clock) == rows_of(whole, clock)


def with_checkpoints(name):
    return *small_run(name), "checkpoint_every=1", "eval_every=2", *UNEVEN


def test_a_run_over_tcp_resumes_to_the_same_clock(killed, simulate):
    network = "network.protocol=tcp", "network.fabric=switch", "network.latency=20 ms", "network.queue=1 ms"
    settings = *with_checkpoints("consensus"), "algorithm.size=50_000", *network
    assert_same(resume(killed(5, *settings), *settings), simulate(*settings))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_resumes_and_a_synchronous_one_to_the_same_model_bytes_and_clock(name, killed, simulate):
    settings, step = with_checkpoints(name), 1 if ALGORITHMS[name].ends_by_itself else 5
    folder = resume(killed(step, *settings), *settings)
    warm = ALGORITHMS[name]().asynchronous
    assert summary_of(folder)["resumed"] == [{"step": step, "backend": "sim", "warm": warm}]
    if warm:
        assert [row[0] for row in rows_of(folder)[1:]] == ["0", "2", "4", "6", "8", "10", "12"]
    else:
        assert_same(folder, simulate(*settings))


def test_a_checkpoint_of_one_backend_resumes_on_the_other(killed, simulate, tmp_path):
    runs = {name: with_checkpoints(name) for name in ("ce-dscgdm", "consensus")}
    labels = *SMALL_LABELS, "checkpoint_every=1"
    runs |= {"static": labels, "queue": (*labels, "algorithm.schedule=queue")}
    commands = [
        [scenario, *sets(*overrides), "--device", "cpu", "--out", str(killed(2, scenario, *overrides, name=name))]
        for name, (scenario, *overrides) in runs.items()
    ]
    job = mpirun(3, "-c", RUN_EACH, json.dumps([[*command, "--resume"] for command in commands]))
    assert job.returncode == 0, job.stderr
    assert_same(tmp_path / "static", simulate(*labels), clock=False)
    assert summary_of(tmp_path / "queue")["model_sha256"] == summary_of(tmp_path / "static")["model_sha256"]
    for name in "ce-dscgdm", "consensus":
        assert_same(tmp_path / name, simulate(*runs[name]), clock=False)
        real_time = summary_of(tmp_path / name)["time_s"]
        longer = *runs[name], "steps=20"
        killed(15, *longer, name=name)
        folder = resume(tmp_path / name, *longer)
        assert [part["backend"] for part in summary_of(folder)["resumed"]] == ["sim", "mpi", "sim"]
        assert summary_of(folder)["time_s"] > real_time
        assert_same(folder, simulate(*longer, *["algorithm.lr_drops=[9]"] * (name != "consensus")), clock=False)


@pytest.mark.parametrize("schedule", ["static", "queue"])
def test_finished_labels_are_not_solved_again(schedule, killed, simulate, monkeypatch):
    from algorithms.ppdsparse.solver import PPDSparseProblem

    settings = *SMALL_LABELS, f"algorithm.schedule={schedule}", "checkpoint_every=1", *UNEVEN
    solved, solve = [], PPDSparseProblem.solve
    monkeypatch.setattr(PPDSparseProblem, "solve", lambda self, block: solved.append(block) or solve(self, block))
    monkeypatch.setattr(PPDSparseProblem, "warm_up", lambda self: None)
    whole, blocks = simulate(*settings), sorted(solved)
    killed(1, *settings)
    folder = killed(3, *settings)
    solved.clear()
    resume(folder, *settings)
    assert 0 < len(solved) == len(set(solved)) <= len(blocks) - 3
    assert summary_of(folder)["model_sha256"] == summary_of(whole)["model_sha256"]
    assert [part["warm"] for part in summary_of(folder)["resumed"]] == [schedule == "queue"] * 2
    assert not (folder / "checkpoints").exists()


@pytest.mark.parametrize("protocol", ["ideal", "tcp"])
def test_extending_a_run_gives_its_earlier_rows_the_times_of_one_long_run(protocol, simulate):
    graph = "topology.kind=random-matching", "topology.nodes=7", "network.fabric=racks", "network.rack_size=2"
    settings = "consensus", *graph, "algorithm.size=100_000", f"network.protocol={protocol}"
    folder, whole = simulate(*settings, "steps=5"), simulate(*settings, "steps=10")
    assert rows_of(folder)[:6] != rows_of(whole)[:6]
    for steps in 6, 10:
        resume(folder, *settings, f"steps={steps}")
    assert_same(folder, whole)
    assert (folder / "metrics.csv").read_bytes() == (whole / "metrics.csv").read_bytes()


def test_a_finished_run_is_extended_with_the_drops_that_it_had(simulate, capsys):
    settings = *small_run("se-dscgdm"), "eval_every=", *UNEVEN
    folder = simulate(*settings, "steps=50")
    assert RunFolder(folder).read_scenario()["algorithm.lr_drops"] == [38]
    before = (folder / "summary.json").stat().st_mtime_ns
    resume(folder, *settings, "steps=50")
    assert "is finished already" in capsys.readouterr().err
    assert (folder / "summary.json").stat().st_mtime_ns == before
    resume(folder, *settings, "steps=55")
    assert sim.main([str(folder / "scenario.toml"), "--resume", *sets("steps=70", "algorithm.lr_drops=[38, 60]")]) == 0
    assert_same(folder, simulate(*settings, "steps=70", "algorithm.lr_drops=[38, 60]", "eval_every=2"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["seed=1", "network.latency=4 ms"], "with another network.latency, seed, and"),
        (["algorithm.lr_drops=[3]"], "another algorithm.lr_drops,"),
        (["algorithm.name=dsgd"], "another algorithm.name,"),
        (["faults.nodes_down=[{node=1, at=4}]"], "another faults.nodes_down,"),
        (["steps=4"], "has come to step 5 already"),
    ],
)
def test_a_change_to_the_numbers_so_far_is_refused(changes, message, killed, capsys):
    settings = with_checkpoints("se-dscgdm")
    folder = killed(5, *settings)
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    resume(folder, *settings, *changes, status=2)
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_what_acts_only_later_may_change(killed, simulate):
    settings = with_checkpoints("se-dscgdm")
    later = (
        "algorithm.lr_drops=[5]",
        "faults.nodes_down=[{node=1, at=5}]",
        "checkpoint_every=",
        "network.latency=3000us",
    )
    assert_same(resume(killed(5, *settings), *settings, *later), simulate(*settings, *later))


@pytest.mark.parametrize("every", [5, 0])
def test_a_file_may_move_but_not_change(every, tmp_path, capsys):
    (tmp_path / "here.edges").write_text("0 1\n1 2\n")
    settings = *SHORT, "topology={kind='file'}", f"checkpoint_every={every}"
    folder = resume(tmp_path / "run", *settings, f"topology.path={tmp_path}/here.edges")
    shutil.move(tmp_path / "here.edges", tmp_path / "there.edges")
    resume(folder, *settings, f"topology.path={tmp_path}/there.edges")
    (tmp_path / "there.edges").write_text("0 1\n0 2\n")
    resume(folder, *settings, f"topology.path={tmp_path}/there.edges", "steps=30", status=2)
    assert "another topology.path" in capsys.readouterr().err


def test_any_damage_to_the_newest_checkpoint_is_noticed_or_harmless(killed, tmp_path):
    (newest, _), copy = newest_first(killed(10, *SHORT)), tmp_path / "copy.zip"
    whole, sound, stream = newest.read_bytes(), Checkpoint.read(newest), np.random.default_rng(0)
    noticed = 0
    for trial in range(600):
        damaged, place = bytearray(whole), stream.integers(len(whole))
        damaged[place] ^= 1 << stream.integers(8)
        copy.write_bytes(damaged[:place] if trial % 6 == 0 else damaged)
        try:
            assert Checkpoint.read(copy) == sound
        except DamagedError:
            noticed += 1
    assert noticed > 400


def test_a_damaged_checkpoint_gives_way_to_the_one_before(killed, simulate, capsys):
    folder = killed(15, *SHORT)
    newest, before = newest_first(folder)
    newest.write_bytes(newest.read_bytes()[:-100])
    (folder / "metrics.csv").write_text("torn")
    copy = shutil.copytree(folder, folder.with_name("copy"))
    resume(folder, *SHORT)
    assert f"{newest} is damaged; using the earlier step-10.zip" in capsys.readouterr().err
    assert_same(folder, simulate(*SHORT))
    (copy / "checkpoints" / before.name).write_bytes(b"")
    resume(copy, *SHORT, status=2)
    assert "and there is no earlier checkpoint; start again with --overwrite" in capsys.readouterr().err


def test_a_checkpoint_of_a_later_release_is_not_called_damaged(killed, capsys):
    folder = killed(5, *SHORT)
    with zipfile.ZipFile(newest_first(folder)[0], "w") as archive:
        archive.writestr("about.json", '{"format_version": 2}')
    resume(folder, *SHORT, status=2)
    assert "needs a newer gossiplab" in capsys.readouterr().err


def test_a_full_disk_leaves_the_checkpoint_before(tmp_path, simulate, monkeypatch, capsys):
    folder, replace = tmp_path / "full", os.replace

    def fill_up_after_step_5(*paths):
        if saved_step(folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fill_up_after_step_5)
        resume(folder, *SHORT, status=2)
    warning, *_, error = capsys.readouterr().err.splitlines()
    assert warning.startswith("warning: step 10 was not saved: cannot write")
    for line in warning, error:
        assert line.endswith(
            f"No space left on device; `--resume --out {folder}` goes on from the checkpoint of step 5"
        )
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-5.zip"]
    assert_same(resume(folder, *SHORT), simulate(*SHORT))


def test_without_a_checkpoint_a_run_starts_from_the_beginning_unless_it_is_finished(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scenario, *overrides = SHORT
    command, folder = (
        [scenario, *sets(*overrides, "checkpoint_every=0"), "--resume"],
        tmp_path / "results/consensus-sim",
    )
    assert sim.main(command) == 0
    rows = rows_of(folder)
    assert sim.main([*command, *sets("steps=30")]) == 2
    assert "has kept no checkpoint" in capsys.readouterr().err
    (folder / "summary.json").unlink()
    assert sim.main([*command, *sets("seed=1")]) == 2
    assert sim.main(command) == 0
    assert "from the beginning" in capsys.readouterr().out
    assert rows_of(folder) == rows
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["consensus-sim"]


@pytest.mark.usefixtures("without_workers")
def test_a_sweeps_unfinished_points_go_on_from_their_checkpoints_or_else_start_again(tmp_path):
    scenario, *overrides = *SHORT, "sweep.seed=[0, 1]"
    command = [scenario, *sets(*overrides), "--out", str(tmp_path), "--jobs", "1", "--resume"]
    assert sweep.main(command) == 0
    sound, damaged = points = sorted(path.parent for path in tmp_path.glob("*/summary.json"))
    rows = list(map(rows_of, points))
    for point in points:
        (point / "summary.json").unlink()
        newest_first(point)[0].unlink()
    newest_first(damaged)[0].write_text("damaged")
    assert sweep.main(command) == 0
    assert list(map(rows_of, points)) == rows
    assert [[part["step"] for part in summary_of(point)["resumed"]] for point in (sound, damaged)] == [[15], []]
