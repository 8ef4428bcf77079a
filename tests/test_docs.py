"""The manual and the bundled scenarios stay true."""

import json
import re
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from algorithms.descent import Descent
from algorithms.registry import ALGORITHMS
from netsim import gossip
from runners.__main__ import COMMANDS
from runners.scenario.files import BUNDLED, bundled_names, find_bundled
from runners.scenario.loading import load_scenario
from runners.storage.results import RunFolder
from runners.storage.toml_files import flatten
from runners.sweeps.definition import load_sweep
from tests.manual import PAGES, blocks, commands, commands_to_run, save_listings, small_data
from tests.support import ROOT, mpirun, run, summary_of


def pages_with(examples):
    return pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, request):
    """Only the pages that were selected, so that `-k` makes trying one page quick."""
    selected = [item for item in request.session.items if item.originalname == "test_the_commands_run"]
    folder = tmp_path_factory.mktemp("manual")
    job = mpirun(2, "-m", "tests.manual", folder, *(item.callspec.id for item in selected), timeout=600)
    assert job.returncode == 0, "".join([job.stderr, *(log.read_text() for log in folder.glob("*.log"))])
    return json.loads((folder / "outcomes.json").read_text())


def test_the_reference_is_that_of_the_code(tmp_path):
    assert run([sys.executable, "docs/make_reference.py", tmp_path / "page"]).returncode == 0
    page = ROOT / "docs/reference/scenario-keys.md"
    assert page.read_bytes() == (tmp_path / "page").read_bytes(), "run python docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("task", Descent.tasks)
def test_the_manuals_step_learns_every_differentiable_task(task, simulate, monkeypatch):
    (code,) = blocks(ROOT / "docs/reference/tasks.md", "python")
    names = {"__name__": __name__, "replace": replace, "gossip": gossip}
    exec(code, names)

    class Mine(Descent):
        name = "mine"
        step = names["step"]

    monkeypatch.setitem(ALGORITHMS, "mine", Mine)
    folder = simulate("default", f"task={task}", "algorithm.name=mine", "steps=60", "topology.nodes=2")
    metric, last = next(iter(summary_of(folder)["metrics"].items()))
    first = RunFolder(folder).read_table("metrics.csv")[metric][0]
    assert last < first / 3 if metric == "suboptimality" else last > first + 0.2


@pages_with(commands_to_run)
def test_the_commands_run(page, outcomes):
    for command in commands_to_run(page):
        assert outcomes[page.name][command] is None, outcomes[page.name][command]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_is_named_but_not_run_exists(page):
    text = page.read_text(encoding="utf-8")
    typed = "\n".join([*commands(page), *re.findall(r"(?<!`)`([^`\n]+)`", text)])
    for path in re.findall(
        r"(?<![\w/])(?:benchmarks|docs|examples|figures|scenarios|tests)/[\w/]+\.(?:py|toml)\b", text
    ):
        assert (ROOT / path).exists(), path
    for target in re.findall(r"^make ([\w-]+)", typed, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for asked in re.findall(r"pip install .*?\[([\w,]+)\]", typed):
        assert set(asked.split(",")) <= extras.keys(), asked
    for command in re.findall(r"(?:(?<!import )\bgossiplab |-m runners\.)([a-z]+)", typed):
        assert command in COMMANDS, command
    for name in re.findall(r"(?<![\w/])(?:poster|slides|sweeps)/\w+(?![\w/.])", typed):
        find_bundled(name)


@pages_with(lambda page: blocks(page, "toml"))
def test_the_toml_examples_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_listings(page)
    for example in blocks(page, "toml"):
        document = tomllib.loads(example)
        for key, value in flatten(document).items():
            if key.endswith("path") and isinstance(value, str):
                Path(value).touch()
        Path("example.toml").write_text(example, encoding="utf-8")
        (load_sweep if {"sweep", "tune"} & document.keys() else load_scenario)(tmp_path / "example.toml", ())


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_scenario_runs_on_stand_in_data(name, simulate, tmp_path, monkeypatch):
    """A sweep's points are all checked, and its last is run."""
    path = BUNDLED / f"{name}.toml"
    document = tomllib.loads(path.read_text())
    monkeypatch.chdir(tmp_path)
    overrides = ["steps=1", *small_data(document)]
    if name.startswith("poster/"):
        (tmp_path / "rows.txt").write_text("0 1:1\n1 2:1\n")
        overrides += [f"data.{key}={tmp_path}/rows.txt" for key in ("path", "test_path")]
    if "sweep" in document:
        path = tmp_path / "point.toml"
        path.write_text(load_sweep(BUNDLED / f"{name}.toml", overrides).points[-1].scenario.to_toml())
    assert summary_of(simulate(path, *overrides, "topology.nodes=2"))["status"] == "finished"
