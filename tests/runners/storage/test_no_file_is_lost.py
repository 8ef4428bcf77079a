"""No command removes or replaces what it reads, outputs are written through, and an earlier result stays."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from runners import export, plot, predict, scenarios, sim, sweep, topology
from tests.formats.make_samples import SAMPLES
from tests.runners.checkpoints.jobs import rows_of
from tests.runners.checkpoints.test_resume import Killed, Saver, resume
from tests.support import mpirun, sets, summary_of

RUN = SAMPLES / "1/runs/table"
SMALL = "consensus", *sets("steps=2", "algorithm.size=2")
GRAPH = sets("topology={kind='file'}")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p").mkdir()


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def assert_refused(command, words, capsys):
    before = contents()
    assert command.main(list(map(str, words))) == 2
    assert "which is an input" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("name", ["labels.csv", "metrics.csv", "checkpoints/step-1.zip"])
def test_overwriting_a_run_spares_its_input_under_any_name(name, link, capsys):
    Path("p/checkpoints").mkdir()
    Path("p/summary.json").write_text("{}")
    (graph := Path("p", name).absolute()).write_text("0 1\n1 2\n")
    if link:
        link(graph, graph := Path("alias.edges"))
    assert_refused(sim, [*SMALL, *GRAPH, *sets(f"topology.path={graph}"), "--out=p", "--overwrite"], capsys)


def test_nor_are_a_table_first_weights_or_what_the_users_code_opens_lost(capsys):
    shutil.copytree(RUN, "run")
    shutil.copy(RUN / "train.csv", "p/labels.csv")
    again = "run/scenario.toml", "--device=cpu", "--overwrite"
    assert_refused(sim, [*again, *sets("data.path=p/labels.csv"), "--out=p"], capsys)
    shutil.copy(RUN / "model.safetensors", "p")
    assert_refused(sim, [*again, *sets("model.start_from=p"), "--out=p"], capsys)
    Path("mine.py").write_text("from algorithms.consensus import Consensus\nopen('p/labels.csv').close()")
    assert_refused(sim, [*SMALL, *sets("algorithm.name=./mine.py:Consensus"), "--out=p", "--overwrite"], capsys)


def test_a_run_is_repeated_in_place_from_its_own_scenario_which_stays(capsys):
    assert sim.main([*SMALL, "--out=p"]) == 0
    (own := Path("p/scenario.toml")).write_text(edited := own.read_text().replace("steps = 2", "steps = 3  # more"))
    assert_refused(sim, [own, *sets("steps=4"), "--out=p", "--overwrite"], capsys)
    assert sim.main([str(own), "--out=p", "--overwrite"]) == 0
    assert (own.read_text(), summary_of("p")["steps"]) == (edited, 3)


def test_the_other_commands_spare_theirs(capsys):
    shutil.copytree(RUN, "run")
    for name in "graph.png", "p/sweep.csv":
        Path(name).write_text("0 1\n1 2\n")
    assert_refused(topology, ["--graph=graph.png", "-o", "graph.png"], capsys)
    swept = sets("topology.path=p/sweep.csv", "sweep.seed=[0]")
    assert_refused(sweep, [*SMALL, *GRAPH, *swept, "--out=p", "--resume"], capsys)
    os.link("run/new.csv", "hard.csv")
    assert_refused(predict, ["run", "run/new.csv", "-o", "hard.csv"], capsys)
    Path("table.md").symlink_to("run/summary.json")
    assert_refused(plot, ["run", "-o", "table.md"], capsys)


def test_what_a_run_or_a_scenario_read_is_spared_although_the_command_does_not_open_it(capsys):
    shutil.copytree(RUN, "run")
    Path("model.pt2").symlink_to("run/train.csv")
    assert_refused(predict, ["run", "run/new.csv", "-o", "run/train.csv"], capsys)
    assert_refused(export, ["run", "-o", "model.pt2"], capsys)
    Path("p/cat").mkdir()
    Path("p/cat/1.png").touch()
    Path("mine.toml").write_text("[data]\npath = 'p'")
    for output in ["-o", "p/cat/1.png"], ["--search", "--save-edges", "mine.toml"]:
        assert_refused(topology, ["mine.toml", "--message-size=1MB", *output], capsys)


def test_an_output_is_written_through_a_link_a_pipe_and_standard_output(capfd):
    command = [str(RUN), str(RUN / "new.csv"), "--device=cpu", "-o"]
    assert predict.main([*command, "plain.csv"]) == 0
    expected = Path("plain.csv").read_text()
    Path("link.csv").symlink_to("p/target.csv")
    assert predict.main([*command, "link.csv"]) == 0
    assert (Path("link.csv").is_symlink(), Path("p/target.csv").read_text()) == (True, expected)
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert predict.main([*command, "pipe"]) == 0
        assert pipe.read() == expected
    capfd.readouterr()
    assert predict.main([*command, "/dev/stdout"]) == 0
    assert capfd.readouterr().out == expected
    assert predict.main([*command, "."]) == 2
    assert "-o . is a folder" in capfd.readouterr().err


def test_a_full_disk_under_standard_output_is_one_line(monkeypatch, capsys):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert scenarios.main(["ring_k8"]) == 2
    assert capsys.readouterr().err == "error: cannot write to standard output: No space left on device\n"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_extension_that_diverges_leaves_the_finished_run_as_it_was():
    settings = "least_squares", "topology.nodes=2", "algorithm.lr=5", "eval_every=5000", "checkpoint_every=10"
    before = contents(resume(Path("p"), *settings, "steps=20"))
    resume(Path("p"), *settings, "steps=2000", status=1)
    kept = {path: held for path, held in contents("p").items() if "diverged" not in path.parts}
    assert kept == {path: held for path, held in before.items() if path.name != "step-10.zip"}
    assert summary_of(resume(Path("p"), *settings, "steps=21"))["steps"] == 21


def test_an_extension_that_is_killed_leaves_it_too_and_goes_on(simulate, monkeypatch):
    settings, save = ("consensus", "algorithm.size=2", "eval_every=2", "checkpoint_every=2"), Saver.save
    model = (resume(Path("p"), *settings, "steps=4") / "model.safetensors").read_bytes()

    def save_and_die(self, step, *rest):
        save(self, step, *rest)
        if step == 10:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Saver, "save", save_and_die)
        with pytest.raises(Killed):
            resume(Path("p"), *settings, "steps=14")
    assert (Path("p/model.safetensors").read_bytes(), rows_of(Path("p"))[-1][0]) == (model, "4")
    assert sim.main(["p/scenario.toml", "--resume"]) == 0
    np.testing.assert_equal(rows_of(Path("p")), rows_of(whole := simulate(*settings, "steps=14")))
    assert sorted(path.relative_to("p") for path in contents("p")) == sorted(
        path.relative_to(whole) for path in contents(whole)
    )


def test_ctrl_c_to_a_rank_that_is_still_importing_ends_the_job(tmp_path):
    code = """
import os, sys
from runners.__main__ import main
if os.environ["PMI_RANK"] == "1":
    sys.addaudithook(lambda event, what: event == "import" and what[0] == "pydantic" and os.kill(os.getpid(), 2))
main()
"""
    job = mpirun(2, "-c", code, "real", cwd=tmp_path, timeout=60)
    assert (job.returncode, "Traceback" in job.stderr, "BAD TERMINATION" in job.stdout) == (130, False, False)


def test_a_path_that_the_system_refuses_gets_a_message(capsys):
    assert sim.main(["consensus", "--out", "p" * 300]) == 2
    assert capsys.readouterr().err.endswith(": File name too long\n")
