import csv
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from runners import sim
from runners.scenario.files import BUNDLED
from runners.storage.results import RunFolder, hash_weights
from tests.support import ROOT, python, sets, summary_of


@pytest.mark.draws
def test_ring_k8_learns_and_fills_its_folder(simulate, capsys):
    folder = simulate("ring_k8")
    summary = summary_of(folder)
    assert summary["metrics"]["test_ap"] >= 0.97
    assert (summary["format_version"], summary["nodes"], summary["steps"]) == (1, 8, 400)
    assert summary["spectral_gap"] == pytest.approx(1 - 0.80474, abs=1e-5)
    # 16 messages a step, of 2,113 float32 each, and two of them share each 100 Mbit/s uplink.
    assert (summary["messages_sent"], summary["bytes_sent"]) == (400 * 16, 400 * 16 * 2113 * 4)
    assert summary["time_s"] == pytest.approx(400 * (0.002 + 0.005 + 2 * 2113 * 4 / 12.5e6))
    assert summary["model_sha256"] == hash_weights(load_file(folder / "model.safetensors"))
    assert summary["model_sha256"] in capsys.readouterr().out
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:4] == ["step", "time_s", "bytes_sent", "test_ap"]
    assert [int(row["step"]) for row in rows] == list(range(0, 401, 10))
    assert float(rows[-1]["test_ap"]) == summary["metrics"]["test_ap"]
    for figure in "convergence.png", "precision_recall.png":
        assert (folder / figure).read_bytes().startswith(b"\x89PNG")


def test_the_saved_scenario_repeats_the_run(simulate):
    first = simulate("default", "steps=15", "eval_every=4", "algorithm.optimizer=adam", "algorithm.lr=0.01")
    second = simulate(first / "scenario.toml")
    for name in "scenario.toml", "metrics.csv", "summary.json", "model.safetensors":
        assert (first / name).read_bytes() == (second / name).read_bytes()
    assert RunFolder(first).read_table("metrics.csv")["step"].tolist() == [0, 4, 8, 12, 15]


def test_consensus_on_a_ring_of_8_contracts_by_lambda(simulate):
    table = RunFolder(simulate("consensus")).read_table("metrics.csv")
    distance = table["consensus_distance"]
    np.testing.assert_allclose(distance[16:31] / distance[15:30], 0.80474, atol=1e-5)
    assert table["bytes_sent"][10] == 640_000


def test_compute_time_follows_the_models_flops(simulate):
    summary = summary_of(simulate("ring_k8", "steps=5", "topology.nodes=1", "compute.speed=1 MFLOP/s"))
    # A multiply and an add for each weight: forward, for the weights' gradient, and past the first layer
    # for the inputs' gradient.
    flops_per_row = 2 * (2 * 64 * 32 + 3 * 32)
    assert summary["time_s"] == pytest.approx(5 * 32 * flops_per_row / 1e6)


def test_a_dry_run_describes_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert sim.main(["ring_k8", "--dry-run"]) == 0
    rows = dict(line.split("  ", 1) for line in capsys.readouterr().out.strip().splitlines())
    plan = {label: text.strip() for label, text in rows.items()}
    assert (plan["nodes"], plan["spectral gap"], plan["bytes a round"]) == ("8 (ring)", "0.19526", "135,232")
    assert len(plan["positives a node"].split()) == 8
    assert not list(tmp_path.iterdir())


@pytest.mark.draws
def test_a_diverging_run_stops_names_the_step_and_keeps_its_results(simulate, capsys):
    settings = ["algorithm.name=dsgd", "algorithm.weight_decay=100", "algorithm.lr_drops=[]"]
    watched, glanced = (summary_of(simulate("ring_k8", *settings, f"eval_every={n}", status=1)) for n in (1, 5))
    assert watched["status"] == glanced["status"] == "diverged"
    assert watched["steps"] == watched["diverged_at_step"] - 1
    assert 0 < glanced["steps"] < glanced["diverged_at_step"] < 30
    assert f"diverged at step {glanced['diverged_at_step']};" in capsys.readouterr().err


def test_a_divergence_between_evaluations_is_dated_exactly(simulate):
    settings = ["algorithm.name=dsgd", "algorithm.weight_decay=100", "algorithm.lr_drops=[]"]
    folder = simulate("ring_k8", *settings, "eval_every=50", status=1)
    step = summary_of(folder)["diverged_at_step"]
    assert 1 < step < 50
    assert summary_of(simulate("ring_k8", *settings, "eval_every=40", status=1))["diverged_at_step"] == step
    assert all(np.isfinite(array).all() for array in load_file(folder / "model.safetensors").values())


def test_results_are_never_overwritten_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["consensus", *sets("steps=2")]
    assert sim.main(command) == sim.main(command) == 0
    assert sorted(path.name for path in (tmp_path / "results").iterdir()) == ["consensus-sim", "consensus-sim-2"]
    folder = tmp_path / "results/consensus-sim"
    (folder / "notes.txt").write_text("mine")
    again = ["consensus", *sets("steps=3"), "--out", str(folder)]
    assert sim.main(again) == 2
    assert "add --overwrite" in capsys.readouterr().err
    assert summary_of(folder)["steps"] == 2
    assert sim.main([*again, "--overwrite"]) == 0
    assert RunFolder(folder).read_table("metrics.csv")["step"].tolist() == [0, 1, 2, 3]
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert sim.main(["consensus", "--out", str(tmp_path / "file/run")]) == 2
    assert "cannot write" in capsys.readouterr().err


def test_a_run_too_large_for_the_machine_is_refused(simulate, capsys):
    simulate("consensus", "algorithm.size=1_000_000_000", "topology.nodes=1000", status=2)
    assert "lower topology.nodes" in capsys.readouterr().err


def test_consensus_loads_neither_torch_nor_mpi(tmp_path):
    code = "import sys; from runners import sim; sim.main(['consensus']); print({'torch', 'mpi4py'} & set(sys.modules))"
    assert python("-c", code, cwd=tmp_path).stdout.endswith("set()\n")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runners", "sim", BUNDLED / "consensus.toml", "--out", tmp_path]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=60)
    os.close(theirs)
    assert b"60/60" in os.read(ours, 100_000)
    os.close(ours)


def test_a_trace_covers_each_nodes_time_as_the_summary_splits_it(tmp_path):
    assert sim.main(["consensus", *sets("steps=3", "compute.step_time=2 ms"), "--trace", "--out", str(tmp_path)]) == 0
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    # In microseconds: the step time, the latency, and 4,000 bytes at 100 Mbit/s.
    one_step = [("computing", 2000), ("waiting", 5000), ("sending", 320)]
    for node in range(8):
        assert [(span["name"], span["dur"]) for span in spans if span["tid"] == node] == one_step * 3
    assert summary_of(tmp_path)["time_shares"] == pytest.approx({name: micros / 7320 for name, micros in one_step})


def test_a_simulation_under_mpirun_points_to_real(monkeypatch, capsys):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert sim.main(["consensus", "--dry-run"]) == 0
    assert "use `gossiplab real`" in capsys.readouterr().err


def test_resuming_afresh_points_to_the_other_backends_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results/consensus-mpi").mkdir(parents=True)
    assert sim.main(["consensus", "--resume", "--dry-run"]) == 0
    assert "add --out results/consensus-mpi" in capsys.readouterr().err


def test_resuming_a_folder_that_does_not_exist_says_so(tmp_path, capsys):
    assert sim.main(["consensus", "--resume", "--dry-run", "--out", str(tmp_path / "typo")]) == 0
    assert "from the beginning" in capsys.readouterr().out
