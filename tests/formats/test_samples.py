"""What any release has stored opens whole. If one of these fails, mend the reader, and never the sample."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from algorithms.consensus import Consensus
from algorithms.registry import ALGORITHMS
from netsim.units import Seconds
from runners import plot, predict, sim
from runners.storage.records import FORMAT_VERSION
from runners.storage.results import RunFolder, read_weights
from runners.tasks.modules.models import Mlp
from runners.tasks.modules.weights import load_weights, weights_of
from tests.formats.make_samples import SAMPLES, extended, outcome, resume_sweep, simulate
from tests.support import sets, summary_of


def stored(pattern):
    names = sorted(path.relative_to(SAMPLES).parts[:3] for path in SAMPLES.glob(f"*/{pattern}"))
    assert names
    return pytest.mark.parametrize("name", ["/".join(parts) for parts in names])


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def dense(weights):
    from scipy.sparse import csr_matrix

    shape = len(weights["starts"]) - 1, len(weights["biases"])
    by_feature = csr_matrix((weights["weights"], weights["labels"], weights["starts"]), shape)
    return np.vstack([by_feature.toarray(), weights["biases"]])


def unrotated(weights):
    """An SVD is fixed only up to a rotation, which leaves each of SLEEC's W W' as it is."""
    from scipy.sparse import csr_matrix

    for number in range(weights["learner_starts"][-1]):
        w = csr_matrix(tuple(weights[f"{number}.w_{part}"] for part in ("values", "columns", "starts")))
        yield from (w @ w.T).toarray().ravel()
        yield from (*weights[f"{number}.members"], *weights[f"{number}.centre"])


def assert_as_expected(found, expected):
    """Up to the last bits of another processor, which may also stop a label's solver a sweep earlier."""
    if "starts" in expected["weights"]:
        np.testing.assert_allclose(dense(found["weights"]), dense(expected["weights"]), atol=0.02)
        return
    if "learner_starts" in expected["weights"]:
        np.testing.assert_allclose(*(list(unrotated(each["weights"])) for each in (found, expected)), atol=1e-4)
        return
    assert found["weights"].keys() == expected["weights"].keys()
    for name, array in expected["weights"].items():
        np.testing.assert_allclose(found["weights"][name], array, rtol=1e-3, atol=1e-5, err_msg=name)
    for name, cells in expected["metrics"].items():
        tolerance = {"rtol": 1e-9} if name in ("step", "time_s", "bytes_sent") else {"rtol": 1e-3, "atol": 1e-5}
        columns = ([float(cell or "nan") for cell in column] for column in (found["metrics"][name], cells))
        np.testing.assert_allclose(*columns, err_msg=name, **tolerance)


def test_each_format_version_has_samples_without_paths_of_their_maker():
    assert sorted(int(path.name) for path in SAMPLES.iterdir()) == list(range(1, FORMAT_VERSION + 1))
    texts = [path.read_bytes() for path in SAMPLES.rglob("*") if path.suffix in (".toml", ".json", ".zip", ".csv")]
    assert not [text for text in texts if re.search(rb'[" ]/\w+/', text)]


@stored("runs/*")
def test_a_model_predicts_the_same_without_its_training_data(name, sample):
    folder = sample(name)
    next(folder.glob("train.*")).unlink()
    assert predict.main([str(folder), str(next(folder.glob("new.*"))), "-o", str(folder / "now.csv")]) == 0
    now, then = (list(csv.DictReader((folder / file).read_text().splitlines())) for file in ("now.csv", "scores.csv"))
    for found, expected in zip(now, then, strict=True):
        for column, cell in expected.items():
            if column.startswith(("score", "probability", "loss", "prediction")):
                assert float(found[column]) == pytest.approx(float(cell), abs=1e-5, rel=1e-7)
            else:
                assert found[column] == cell


@stored("sites/*")
def test_a_sites_model_predicts_by_itself_and_its_run_is_extended(name, sample, tmp_path):
    folder = sample(name)
    away = shutil.move(folder / "nodes/1", tmp_path / "away")
    assert predict.main([str(away), str(folder / "new.csv"), "-o", str(away / "scores.csv")]) == 0
    np.testing.assert_allclose(
        *(RunFolder(each).read_table("scores.csv")["score"] for each in (away, folder)), atol=1e-5
    )
    assert_as_expected(outcome(extended(folder, "steps=8")), expected_of(folder))


@stored("own-tasks/*")
def test_the_model_of_an_own_task_predicts_and_its_run_is_extended(name, sample):
    folder = sample(name)
    assert predict.main([str(folder), str(folder / "new.npy"), "-o", str(folder / "now.csv")]) == 0
    now, then = (np.loadtxt(folder / file, delimiter=",", skiprows=1) for file in ("now.csv", "scores.csv"))
    np.testing.assert_allclose(now, then, atol=1e-6)
    assert_as_expected(outcome(extended(folder, "steps=8")), expected_of(folder))


@stored("budgets/*")
def test_a_run_that_ended_at_its_budget_goes_on_without_one(name, sample):
    folder = extended(sample(name), "stop=")
    assert [part["step"] for part in summary_of(folder)["resumed"]] == [4]
    assert_as_expected(outcome(folder), expected_of(folder))


@stored("runs/*/checkpoints")
def test_a_moved_run_is_extended_to_the_run_that_never_stopped(name, sample):
    folder = extended(sample(name), "steps=8")
    assert [part["step"] for part in summary_of(folder)["resumed"]] == [4]
    assert_as_expected(outcome(folder), expected_of(folder))


@stored("checkpoints/*")
def test_a_checkpoint_resumes(name, sample):
    folder = extended(sample(name), "steps=8")
    assert summary_of(folder)["resumed"]
    assert_as_expected(outcome(folder), expected_of(folder))


@stored("runs/*/trace.json")
def test_a_scenario_repeats_its_run_and_its_trace(name, sample, tmp_path):
    folder = sample(name)
    again = simulate(tmp_path / "again", folder / "scenario.toml", flags=["--trace"])
    assert_as_expected(outcome(again), outcome(folder))
    assert summary_of(folder).keys() <= summary_of(again).keys()
    then, now = (json.loads((each / "trace.json").read_text())["traceEvents"] for each in (folder, again))
    assert then == now


@stored("runs")
def test_runs_are_plotted(name, tmp_path):
    folders = sorted((SAMPLES / name).iterdir())
    assert plot.main([*map(str, folders), "-o", str(tmp_path / "table.md")]) == 0
    assert len((tmp_path / "table.md").read_text().split("\n| ")) > len(folders)
    assert plot.main([str(SAMPLES / name / "table"), "-o", str(tmp_path / "run.svg")]) == 0


@stored("sweeps/*")
@pytest.mark.usefixtures("without_workers")
def test_a_sweep_is_plotted_and_resumed_and_its_tape_times_a_further_point(name, sample, tmp_path):
    folder = sample(name)
    assert plot.main([str(folder), "-o", str(tmp_path / "sweep.svg")]) == 0
    rows = list(csv.DictReader((folder / "sweep.csv").read_text().splitlines()))
    assert resume_sweep(folder, 'sweep."network.latency"=["1 ms", "20 ms", "70 ms"]') == 0
    *kept, added = csv.DictReader((folder / "sweep.csv").read_text().splitlines())
    assert all(then.items() <= now.items() for then, now in zip(rows, kept, strict=True))
    assert added["replayed_from"] == rows[0]["folder"]
    assert_as_expected(outcome(folder / added["folder"]), expected_of(folder))


@stored("tuned/*")
def test_a_tuned_sweep_keeps_its_runs_its_choice_and_its_references(name, sample, tmp_path):
    folder = sample(name)
    assert plot.main([str(folder), "-o", str(tmp_path / "table.md")]) == 0
    assert {"alone", "pooled"} <= set(re.findall(r"\w+", (tmp_path / "table.md").read_text()))
    written = {path: path.stat().st_mtime_ns for path in folder.glob("*/summary.json")}
    assert resume_sweep(folder) == 0
    assert written == {path: path.stat().st_mtime_ns for path in folder.glob("*/summary.json")}
    assert expected_of(folder).items() <= RunFolder(folder).read_cells("sweep.csv").items()


@stored("far-links/*")
def test_a_profile_of_far_and_uneven_links_gives_the_same_times(name, sample, tmp_path):
    folder = sample(name)
    settings = "steps=2", "topology.nodes=4", "algorithm.size=20000", f"profile={folder}/profile.toml"
    found = RunFolder(simulate(tmp_path / "run", "consensus", *settings)).read_table("metrics.csv")["time_s"]
    np.testing.assert_allclose(found, expected_of(folder)["time_s"], rtol=1e-9)


@stored("profiles/*")
def test_a_profile_gives_the_same_times(name, sample, tmp_path):
    folder = sample(name)
    run = simulate(tmp_path / "run", "consensus", "steps=2", "algorithm.size=4", f"profile={folder}/profile.toml")
    assert_as_expected(outcome(run), expected_of(folder))


class LaterConsensus(Consensus):
    """As a later release might have it: with a further key, and another default for an old one."""

    size: int = 5
    patience: Seconds = "5 ms"


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "consensus", LaterConsensus)


@pytest.mark.usefixtures("later_release")
def test_a_later_key_leaves_checkpoints_sweeps_and_profiles_usable(sample, capsys):
    folder = sample("1/checkpoints/consensus")
    assert sim.main([str(folder / "scenario.toml"), "--resume", "--out", str(folder), *sets("algorithm.patience=1 s")])
    assert "another algorithm.patience" in capsys.readouterr().err
    assert_as_expected(outcome(extended(folder)), expected_of(folder))
    assert RunFolder(folder).read_scenario()["algorithm.patience"] == "5 ms"
    assert resume_sweep(sample("1/sweeps/latency")) == 0
    profile = sample("1/profiles/two-ranks") / "profile.toml"
    assert sim.main(["consensus", *sets(f"profile={profile}", "algorithm.size=1000"), "--dry-run"]) == 0
    assert "may not fit" not in capsys.readouterr().err


def test_a_default_that_has_changed_is_a_change(tmp_path, request, capsys):
    simulate(tmp_path, "default", "algorithm.name=consensus", "steps=2")
    request.getfixturevalue("later_release")
    assert sim.main(["default", *sets("algorithm.name=consensus", "steps=4"), "--out", str(tmp_path), "--resume"]) == 2
    assert "another algorithm.size" in capsys.readouterr().err


def test_a_sweep_finds_its_runs_under_other_names(sample):
    folder = sample("1/sweeps/latency")
    run, index = next(folder.glob("20-ms*")), folder / "sweep.json"
    index.write_text(index.read_text().replace(run.name, "named-otherwise"))
    written = (run.rename(folder / "named-otherwise") / "summary.json").stat().st_mtime_ns
    assert resume_sweep(folder) == 0
    assert (run / "summary.json").stat().st_mtime_ns == written


def test_first_weights_count_by_the_model_and_not_by_what_lies_beside_it(sample, tmp_path):
    source = sample("1/runs/libsvm")
    scenario = shutil.copy(source / "scenario.toml", source / "again.toml")
    run = simulate(tmp_path / "run", scenario, f"model.start_from={source}")
    (source / "figure.png").touch()
    extended(run, "steps=6")
    shutil.copy(run / "model.safetensors", source)
    assert sim.main([str(run / "scenario.toml"), "--resume", *sets("steps=8")]) == 2


def test_first_weights_may_lack_batch_norms_counters(sample):
    arrays = read_weights(folder := sample("1/runs/table"))
    save_file({name: array for name, array in arrays.items() if "num_batches" not in name}, folder / "old.safetensors")
    module = Mlp(hidden=[3], batch_norm=True, dropout=0.1).build((8,), 1)
    assert load_weights(module, folder / "old.safetensors", new_head=False) == []
    np.testing.assert_equal(weights_of(module), arrays | {"2.num_batches_tracked": 0})
