"""Folders in which a researcher's own files are called as our packages are."""

import pytest

from runners import sim
from tests.manual import blocks
from tests.support import ROOT, python, sets, summary_of

METHOD = blocks(ROOT / "docs/tutorials/own-method.md", "python")[0]
NOT_TO_BE_RUN = "raise SystemExit('the wrong one was imported')"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def test_a_sweep_and_its_workers_run_a_method_from_the_users_algorithms_py(tmp_path):
    write(tmp_path, {"algorithms.py": METHOD, "netsim/__init__.py": NOT_TO_BE_RUN, "runners/mine.py": NOT_TO_BE_RUN})
    settings = sets("algorithm.name=algorithms.py:Extra", "steps=2", "sweep.seed=[0]")
    job = python("-m", "runners.sweep", "least_squares", *settings, "--out", "out", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    (summary,) = tmp_path.glob("out/**/summary.json")
    assert summary_of(summary.parent)["steps"] == 2


@pytest.mark.parametrize("own", ["algorithms.py", "netsim.py", "runners/__init__.py"])
def test_a_script_is_told_which_file_to_rename(own, tmp_path):
    write(tmp_path, {own: NOT_TO_BE_RUN, "study.py": "import gossiplab"})
    message = python("study.py", cwd=tmp_path).stderr.splitlines()[-1]
    assert message.startswith(f"ImportError: {tmp_path / own.removesuffix('/__init__.py')} hides gossiplab's own")


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"algorithms.py": METHOD}, "algorithms:Extra", 'algorithms.py:Extra"'),
        ({"algorithms/extra.py": METHOD}, "algorithms.extra:Extra", 'algorithms/extra.py:Extra"'),
        ({"algorithms/dsgd.py": "", "mine.py": "from algorithms.dsgd import DSGD"}, "mine.py:DSGD", "rename yours"),
        ({"runners/base.py": "", "runners/mine.py": "from runners import base"}, "runners/mine.py:A", "rename yours"),
    ],
)
def test_own_code_never_gets_ours_in_the_place_of_its_own(files, name, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, files)
    assert sim.main(["least_squares", *sets(f"algorithm.name={name}"), "--dry-run"]) == 2
    assert message in capsys.readouterr().err
