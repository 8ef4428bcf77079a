"""Runs that end at a budget or a target, and tables at an equal budget."""

from pathlib import Path

import pandas as pd
import pytest

import gossiplab
from runners.checkpoints.files import newest_first
from runners.storage.results import RunFolder
from runners.studies.loading import load_study
from runners.studies.tables import results_table
from runners.studies.tuning import keep_chosen
from tests.support import mpirun, sets, summary_of

pytestmark = pytest.mark.usefixtures("without_workers")
# The slow leaf lets the other nodes run ahead of each evaluation.
SETTINGS = {
    "steps": 24,
    "eval_every": 2,
    "evaluate_nodes": True,
    "topology": {"kind": "star", "nodes": 3},
    "compute": {"step_time": "1 ms", "slowdown": {"2": 20}},
    "algorithm": {"name": "local-sgd", "period": 4},
}


def run(out, **settings):
    return gossiplab.run("least_squares", out=out, **SETTINGS | settings)


@pytest.mark.parametrize(
    "kind", [{}, {"batch_nodes": True}, {"algorithm": {"name": "async-gossip"}}], ids=["in step", "stacked", "free"]
)
def test_a_run_ends_at_the_first_evaluation_that_reaches_its_stop_and_goes_on_from_there(tmp_path, kind):
    rows = []
    whole = run(tmp_path / "whole", on_evaluation=rows.append, **kind)
    middle = rows[5]
    stops = {
        "time_s": {"time": f"{middle['time_s'] - 1e-9} s"},
        "bytes_sent": {"bytes": f"{middle['bytes_sent']} B"},
        "busiest_bytes": {"busiest_bytes": f"{middle['busiest_bytes']} B"},
        "suboptimality": {"metric": "suboptimality", "value": middle["suboptimality"]},
    }
    for name, stop in stops.items():
        count = 1 + [row[name] for row in rows].index(middle[name])
        short = run(tmp_path / name, stop=stop, **kind)
        assert short.metrics.equals(whole.metrics[:count])
        assert (short.summary["status"], short.summary["ended_by"]) == ("finished", name)
    own = pd.read_csv(short.path / "nodes.csv")
    assert (own.bytes_sent.sum(), own.bytes_sent.max()) == (middle["bytes_sent"], middle["busiest_bytes"])
    models = [gossiplab.Run(short.path / "nodes" / str(rank)).weights["x"] for rank in range(3)]
    assert sum(models) / 3 == pytest.approx(short.weights["x"])
    assert [path.name for path in newest_first(short.path)] == [f"step-{short.summary['steps']}.zip"]
    assert run(short.path, stop=stop, resume=True, **kind).summary == short.summary
    extended = run(short.path, resume=True, **kind)
    assert (extended.summary["steps"], extended.summary["ended_by"]) == (24, None)
    if "algorithm" not in kind:
        assert extended.metrics.equals(whole.metrics)
        for key in "model_sha256", "busiest_bytes_by_step":
            assert extended.summary[key] == whole.summary[key]


def test_all_ranks_end_together_where_the_simulator_does(simulate, tmp_path):
    # The hub of three sends 2 messages of 80 bytes a step.
    settings = "topology={kind='star', nodes=3}", "algorithm.name=dsgd", "eval_every=3", "stop.busiest_bytes=1.5 kB"
    job = mpirun(3, "-m", "runners.real", "least_squares", *sets(*settings), "--out", tmp_path / "real")
    assert job.returncode == 0, job.stderr
    simulated, real = summary_of(simulate("least_squares", *settings)), summary_of(tmp_path / "real")
    assert (real["steps"], real["busiest_bytes"], real["bytes_sent"]) == (12, 12 * 160, 12 * 320)
    assert real["model_sha256"] == simulated["model_sha256"]
    assert [path.name for path in newest_first(tmp_path / "real")] == ["step-12.zip"]


def test_tables_and_tuning_go_by_the_last_evaluation_within_the_budget(tmp_path):
    lists = {
        "over": {"network.latency": ["1 ms", "30 ms"]},
        "tune": {"metric": "suboptimality", "algorithm.period": [1, 4]},
    }
    settings = SETTINGS | lists | {"target": {"metric": "suboptimality", "value": 0.3}}
    gossiplab.sweep("least_squares", out=tmp_path / "whole", **settings)
    table = gossiplab.sweep("least_squares", out=tmp_path / "short", stop={"time": "0.5 s"}, **settings)
    curves = gossiplab.curves(tmp_path / "whole", all_candidates=True).query("time_s <= 0.5")
    last = curves.groupby(["network.latency", "algorithm.period"]).last()
    assert table.suboptimality_at_budget.tolist() == pytest.approx(last.suboptimality.tolist())
    assert table.steps_at_budget.tolist() == last.step.tolist() != table.steps.tolist()
    assert table.query("chosen")["algorithm.period"].tolist()[1] == 4
    short, whole = load_study([tmp_path / "short"]), load_study([tmp_path / "whole"], {"time_s": 0.5})
    assert results_table(keep_chosen(short)).rows == results_table(keep_chosen(whole)).rows
    assert "within 0.5 s" in results_table(short).remarks


def test_a_mean_that_was_not_paid_for_meets_no_target_and_wins_no_tuning(tmp_path):
    settings = SETTINGS | {"target": {"metric": "suboptimality", "value": 0.5}}
    tune = {"metric": "bytes_to_target", "algorithm.period": [1000, 10]}
    table = gossiplab.sweep("least_squares", tune=tune, out=tmp_path / "s", **settings)
    silent, seldom = (gossiplab.Run(folder).metrics for folder in table.folder)
    assert silent.suboptimality.min() < 0.5 > seldom.query("bytes_sent == 0").suboptimality.min()
    assert (table.reached_target.tolist(), table.chosen.tolist()) == ([False, True], [False, True])
    assert (table.steps_to_target[1], table.busiest_bytes_to_target[1] > 0) == (10, True)
    assert results_table(load_study([tmp_path / "s"])).rows[0][-3:] == ["not reached", "", "unpaid"]
    # In the first release's folders, only the bytes tell.
    later = "unpaid", "busiest_bytes", "busiest_bytes_by_step", "budget", "ended_by"
    for folder in map(Path, table.folder):
        RunFolder(folder).write_summary({key: value for key, value in summary_of(folder).items() if key not in later})
    assert results_table(load_study([tmp_path / "s"])).rows[0][-3:] == ["not reached", "", "unpaid"]
    with pytest.raises(gossiplab.InputError, match="did not count each node's bytes"):
        gossiplab.figure(tmp_path / "s", y="busiest_bytes_to_target")
    stopped = run(tmp_path / "r", stop=settings["target"], algorithm={"name": "local-sgd", "period": 10})
    assert stopped.summary["steps"] == 10


def sweep(out, **settings):
    gossiplab.sweep("least_squares", out=out, topology={"nodes": 3}, **settings)
    return out


def table_of(folder, **budget):
    return results_table(keep_chosen(load_study([folder], budget)))


def test_a_run_that_diverges_after_the_budget_counts_as_if_it_had_been_stopped(tmp_path):
    settings = {"steps": 200, "eval_every": 10, "algorithm": {"lr_warmup": 200}}
    settings["tune"] = {"metric": "suboptimality", "algorithm.lr": [0.2, 30.0]}
    whole, short = sweep(tmp_path / "whole", **settings), sweep(tmp_path / "short", stop={"time": "15 ms"}, **settings)
    assert pd.read_csv(whole / "sweep.csv").status.tolist() == ["finished", "diverged"]
    assert table_of(whole, time_s=0.015).rows == table_of(short).rows
    assert table_of(short).rows[0][0] == "30.0"


def test_a_run_that_has_sent_nothing_within_the_budget_wins_nothing(tmp_path):
    over = {"algorithm.period": [1, 8], "network.latency": ["1 ms", "2 ms"], "network.bandwidth": ["1 MB/s", "1 GB/s"]}
    out = sweep(tmp_path / "s", steps=6, eval_every=2, algorithm={"name": "local-sgd"}, over=over)
    for budget in {}, {"time": "1 s"}:
        (winner,) = gossiplab.figure(out, x="latency", y="bandwidth", budget=budget).legends[0].get_texts()
        ranking = gossiplab.figure(out, y="time_s", budget=budget).axes[0].get_yticklabels()
        assert [each.get_text()[:8] for each in (winner, *ranking)] == ["period 1", "period 1", "period 8"]
    cut = table_of(out, bytes_sent=1)
    assert [row[-1] for row in cut.rows] == [""] * 4 + ["unpaid"] * 4
    assert "4 of 8 runs have no evaluation within it but that of step 0" in cut.remarks


def test_the_value_that_stops_the_runs_is_their_target(tmp_path):
    over = {"algorithm": [{"name": "dsgd", "lr": 0.3}, {"name": "local-sgd", "lr": 0.001, "period": 20}]}
    out = sweep(tmp_path / "s", steps=20, stop={"metric": "suboptimality", "value": 0.1}, over=over)
    assert [row[-3] == "not reached" for row in table_of(out).rows] == [False, True]
    assert "steps" in results_table(load_study(sorted(path.parent for path in out.glob("*/summary.json")))).header


@pytest.mark.parametrize(
    ("scenario", "stop", "message"),
    [
        ("least_squares", {"time": 5}, "has no unit"),
        ("least_squares", {"metric": "suboptimality"}, "needs both"),
        ("least_squares", {"metric": "test_ap", "value": 0.5}, "stop.metric: this run does not aim at"),
        ("ppdsparse_k4", {"bytes": "1 MB"}, "only once all its work is done"),
    ],
)
def test_a_stop_that_cannot_be_reached_is_refused(tmp_path, scenario, stop, message):
    with pytest.raises(gossiplab.InputError, match=message):
        gossiplab.run(scenario, stop=stop, out=tmp_path)


def test_an_asynchronous_run_that_goes_on_keeps_the_bytes_of_its_unfinished_steps(tmp_path):
    settings = {"algorithm": {"name": "async-gossip"}, "compute": {"step_time": "5 ms"}, "topology": {"nodes": 4}}
    before = run(tmp_path / "r", steps=12, **settings).metrics.bytes_sent.tolist()
    after = run(tmp_path / "r", steps=20, resume=True, **settings).metrics.bytes_sent.tolist()
    assert after[: len(before)] == before
