"""The manual's Python, run as it stands there."""

import runpy
import shlex
import sys

import pytest

from runners import check, sim
from tests import manual
from tests.support import ROOT, python, summary_of


def blocks(page, language):
    return manual.blocks(ROOT / "docs" / page, language)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks("tutorials/own-method.md", "python") + blocks("how-to/python.md", "python"):
        (tmp_path / code.split()[1]).write_text(
            code.replace("steps=300", "steps=30").replace("0.05, 0.1, 0.2, 0.4, 0.8, 1.6", "0.2")
        )
    return tmp_path


def test_the_tutorials_method_is_short_reaches_the_optimum_and_keeps_the_contract(saved, capsys):
    assert len((saved / "extra.py").read_text().splitlines()) <= 40
    running, checking = (shlex.split(line)[2:] for line in blocks("tutorials/own-method.md", "sh")[:2])
    assert sim.main(running) == 0
    assert summary_of(saved / "results/least_squares-sim")["metrics"]["gradient_norm"] < 1e-8
    assert check.main(checking) == 0
    assert capsys.readouterr().out.endswith(blocks("tutorials/own-method.md", "text")[2])


def test_the_tutorials_script_ends_in_a_figure(saved):
    job = python("compare.py", cwd=saved)
    assert job.returncode == 0, job.stderr
    assert (saved / "extra.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_of_a_dataset_and_a_loss_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *_, fitting, tuning, _ = blocks("how-to/own-model.md", "python")
    names = {"__name__": "__main__"}
    exec(fitting.replace("steps=200", "steps=100, eval_every=100"), names)
    first, last = names["run"].metrics["test_loss"]
    assert last < first / 2
    assert len(tuning.splitlines()) < 25


def test_the_apis_examples_run(saved, capsys):
    assert runpy.run_path("quick.py")["run"].summary["metrics"]["test_ap"] > 0.95
    code = "import runpy, sys; runpy.run_path('rumour.py'); assert 'torch' not in sys.modules"
    job = python("-c", code, cwd=saved)
    assert (job.returncode, job.stdout) == (0, (saved / "rumour.py").read_text().rpartition("# ")[2]), job.stderr


def test_the_tutorial_on_own_data_predicts_with_the_model_that_it_scored(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for code in blocks("tutorials/own-model-and-data.md", "python"):
        short = code.replace('"steps": 300', '"steps": 20, "eval_every": 20').replace("0.1, 0.3, 1.0", "0.3")
        (tmp_path / code.split()[1]).write_text(short)
    try:
        scripts = [line.split()[1] for line in blocks("tutorials/own-model-and-data.md", "sh")]
        _, names, _ = (runpy.run_path(script, run_name="__main__") for script in scripts)
        loss = sys.modules["digits"].loss(names["model"], names["test"][:]).item()
    finally:
        for module in "digits", "train":
            sys.modules.pop(module, None)
    assert loss == pytest.approx(summary_of(tmp_path / "results/first")["metrics"]["test_loss"])
    assert names["accuracy"] > 0.5
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")
