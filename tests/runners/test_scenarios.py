"""`gossiplab scenarios`, and how a name finds its file."""

import shlex
import tomllib

import pytest

from runners import scenarios, sim, sweep
from runners.scenario.files import find_scenario
from tests.support import ROOT, summary_of

FILES = sorted((ROOT / "scenarios").rglob("*.toml"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_is_listed_with_its_command_and_a_whole_sentence(capsys):
    assert scenarios.main([]) == 0
    rows = [line.split(maxsplit=2) for line in capsys.readouterr().out.partition("\n\n")[0].splitlines()]
    assert sorted(find_scenario(name) for name, *_ in rows) == FILES
    for name, command, headline in rows:
        assert command == ("sweep" if "\n[sweep]" in find_scenario(name).read_text() else "sim")
        assert headline[0].isupper(), name
        assert headline[-1] in ".?", name


def test_a_name_alone_is_shown(capsys, tmp_path):
    assert scenarios.main(["scenarios/sweeps/bias.toml"]) == 0
    assert "sweep" in tomllib.loads(capsys.readouterr().out)
    assert not list(tmp_path.iterdir())


def test_a_copy_runs_as_the_original_does(simulate, capsys):
    assert scenarios.main(["consensus", "-o", "my study/mine.toml"]) == 0
    _, command, copy = shlex.split(capsys.readouterr().out.partition("with: ")[2])
    assert command == "sim"
    assert summary_of(simulate(copy))["model_sha256"] == summary_of(simulate("consensus"))["model_sha256"]
    assert scenarios.main(["sweeps/consensus", "-o", "sweeps/"]) == 0
    assert sweep.main(["sweeps/consensus.toml", "--dry-run"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ring_k8 -o .", "ring_k8.toml already exists"),
        ("logistic -o ring_k8.toml", "ring_k8.toml already exists"),
        ("logistic -o ring_k8.toml/inside.toml", "cannot write"),
        ("ring_8 -o new.toml", "did you mean 'ring_k8'"),
        ("../pyproject", "no such bundled scenario"),
        ("-o new.toml", "name the scenario"),
    ],
)
def test_a_refused_copy_changes_nothing(arguments, message, tmp_path, capsys):
    (tmp_path / "ring_k8.toml").write_text("steps = 7")
    assert scenarios.main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"ring_k8.toml": "steps = 7"}


def test_an_edited_copy_goes_before_the_bundled_file_under_its_short_name_too(tmp_path):
    (tmp_path / "ring_k8.toml").touch()
    assert find_scenario("ring_k8").resolve() == tmp_path / "ring_k8.toml"


def test_the_users_folders_hide_no_bundled_scenario(tmp_path):
    for folder in "scenarios", "consensus":
        (tmp_path / folder).mkdir()
    assert find_scenario("consensus") == find_scenario("scenarios/consensus.toml") == ROOT / "scenarios/consensus.toml"


def test_a_name_too_long_for_the_file_system_gets_a_message(capsys):
    assert sim.main(["x" * 5000]) == 2
    assert "error: xxx" in capsys.readouterr().err
