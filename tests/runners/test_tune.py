from pathlib import Path

import pytest

import gossiplab
from runners import plot, sweep
from runners.scenario.files import find_scenario
from runners.studies.loading import load_study
from runners.studies.outcomes import LabelledRun, RunOutcome
from runners.studies.tuning import keep_chosen, rank_candidates
from runners.sweeps.definition import load_sweep
from runners.tasks.supervised.multiclass import Multiclass
from tests.support import sets

# Each step multiplies every node's vector by a factor, so a run's result is known beforehand.
METHODS = """
from algorithms.registry import ALGORITHMS

class Plain(ALGORITHMS["consensus"]):
    lr: float = 0.5
    metric_directions = {"score": "max"}

    async def step(self, comm, task, state, t):
        return state._replace(x=state.x * self.factor())

    def factor(self):
        return 1 - self.lr

    def report(self, state):
        return {"score": -abs(self.lr - 0.25)}

class Outer(Plain):
    outer_lr: float = 1.0

    def factor(self):
        return abs(1 - 2 * self.lr) + abs(1 - self.outer_lr) + 0.1
"""
TUNED = """
steps = 2
topology.nodes = 2
[sweep]
algorithm = [{name = "./methods.py:Plain", size = 4}, {name = "./methods.py:Outer", size = 4}]
"network.latency" = ["1 ms", "9 ms"]
[tune]
metric = "consensus_distance"
"algorithm.lr" = [0.25, 0.5, 0.75]
algorithm.outer_lr = [0.5, 1.0]
"""


@pytest.fixture
def tuned(tmp_path, without_workers):
    (tmp_path / "methods.py").write_text(METHODS)
    (tmp_path / "s.toml").write_text(TUNED)
    return tmp_path / "s.toml"


def test_each_setting_gets_its_best_values_and_a_longer_list_runs_only_the_new(tuned, tmp_path, capsys):
    def chosen(table):
        best = table[table.chosen].fillna({"algorithm.outer_lr": 0})
        return best[["algorithm", "algorithm.lr", "algorithm.outer_lr"]].to_numpy().tolist()

    out = tmp_path / "out"
    table = gossiplab.sweep(tuned, out=out, jobs=1)
    assert (len(table), table.replayed_from.count()) == (2 * (3 + 6), 3 + 6)
    assert chosen(table) == [["Plain", 0.75, 0]] * 2 + [["Outer", 0.5, 1.0]] * 2
    printed = capsys.readouterr()
    assert [line.split()[:5] for line in printed.out.splitlines() if " 9 ms  " in line] == [
        ["Plain", "9", "ms", "0.75", "-"],
        ["Outer", "9", "ms", "0.5", "1.0"],
    ]
    edges = [line for line in printed.err.splitlines() if "edge" in line]
    assert [line.split(",")[0] for line in edges] == [f"warning: the best algorithm.{k}" for k in ("lr", "outer_lr")]
    assert "larger value and --resume (for Plain, latency 1 ms; Plain, latency 9 ms)" in edges[0]

    for options, rows in ([], 4), (["--all"], 18), (["--by", "lr"], 12), (["--where", "outer_lr=0.5"], 2):
        assert plot.main([str(out), *options, "-o", str(tmp_path / "t.tex")]) == 0
        assert (tmp_path / "t.tex").read_text().partition("bottomrule")[0].count(r"\\") == 1 + rows
    assert plot.main([str(out), "--x", "time", "-o", str(tmp_path / "f.svg")]) == 0
    assert "Outer, latency 1 ms (lr 0.5, outer_lr 1.0," in (tmp_path / "f.svg").read_text()

    stamps = {path: path.stat().st_mtime_ns for path in out.glob("*/summary.json")}
    longer = "tune.algorithm.lr=[1e30, 0.25, 0.5, 0.75, 0.9]"
    assert sweep.main([str(tuned), "--out", str(out), "--resume", "--jobs", "1", *sets(longer)]) == 0
    assert "6 diverged" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    assert [run.tuned["algorithm.lr"] for run in keep_chosen(load_study([out])).runs] == ["0.9", "0.9", "0.5", "0.5"]

    lists = {"metric": "score", "algorithm.lr": [1e30, 0.25, 0.5, 0.75, 0.9]}
    assert set(gossiplab.sweep(tuned, tune=lists, out=out, resume=True).query("chosen")["algorithm.lr"]) == {0.25}


def test_without_a_sweep_table_and_without_a_sound_run_nothing_is_chosen(tuned, tmp_path, capsys):
    overrides = sets(
        "sweep=", "algorithm.name=./methods.py:Plain", "tune.algorithm.outer_lr=", "tune.algorithm.lr=[1e30]"
    )
    assert sweep.main([str(tuned), "--out", str(tmp_path / "out"), "--jobs", "1", *overrides]) == 1
    assert "no run has a consensus_distance to choose by" in capsys.readouterr().err
    assert [run.outcome.details["chosen"] for run in load_study([tmp_path / "out"]).runs] == ["false"]


def test_a_setting_that_never_reaches_the_target_does_not_fail_the_sweep(tuned, tmp_path, capsys):
    cost = "tune.metric=steps_to_target", "target={metric='consensus_distance', value=0}"
    overrides = sets("sweep=", "algorithm.name=./methods.py:Plain", "tune.algorithm.outer_lr=", *cost)
    assert sweep.main([str(tuned), "--out", str(tmp_path / "out"), "--jobs", "1", *overrides]) == 0
    assert "not reached" in capsys.readouterr().out


@pytest.mark.parametrize(("metric", "order"), [("val_loss", "bacde"), ("val_accuracy", "abdce")])
def test_candidates_are_ranked_by_their_mean_and_after_all_whose_seeds_are_sound(metric, order):
    results = {"e": ["failed", None], "c": [0.0, "diverged"], "d": ["failed", 9.0], "a": [0.1, 0.9], "b": [0.4, 0.4]}

    def outcome(result):
        status, value = (result, 0.0) if isinstance(result, str) else ("finished", result)
        return RunOutcome(status, {}, {metric: value}, metrics=Multiclass.metrics, folder=None)

    runs = [
        LabelledRun({"seed": str(seed), "lr": lr}, outcome(result))
        for lr, pair in results.items()
        for seed, result in enumerate(pair)
    ]
    (ranked,) = rank_candidates(runs, metric, ["lr"])
    assert "".join(candidate.values["lr"] for candidate in ranked) == order


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tune.metric=test_ap"], "test_ap is measured on the test data"),
        (["tune.metric=val_ap"], "tune.metric: this run does not aim at 'val_ap'"),
        (["tune.metric="], "needs a metric"),
        (["tune.metrik=val_ap"], "Its only other keys are metric, allow_test"),
        (["tune.seed=[0, 1]"], "move it to [sweep]"),
        (["tune.algorithm.rl=[1]"], "no setting has it"),
        (["sweep.algorithm=[{name='./methods.py:Plain'}]"], "no setting has it"),
        (["tune.algorithm.outer_lr=['fast']"], "expected a number"),
    ],
)
def test_a_bad_tune_table_is_refused_before_any_run(tuned, tmp_path, capsys, overrides, message):
    assert sweep.main([str(tuned), "--out", str(tmp_path / "out"), *sets(*overrides)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_dry_run_counts_the_candidates_and_a_test_metric_can_be_allowed(tuned, capsys):
    assert sweep.main([str(tuned), "--dry-run", *sets("algorithm.lr=0.1")]) == 0
    assert capsys.readouterr().out.splitlines()[2:4] == [
        "algorithm.outer_lr  0.5, 1.0 (tuned on consensus_distance, where it applies)",
        "runs                6",
    ]
    allowed = ["tune={metric='test_ap', allow_test=true, 'algorithm.lr'=[1, 2]}"]
    assert load_sweep(find_scenario("default"), allowed).tuning.metric == "test_ap"


def test_removing_the_sweep_leaves_one_run_of_a_file_that_also_tunes(simulate):
    folder = simulate("sweeps/topologies", "sweep=", "steps=1")
    assert "[tune]" not in (folder / "scenario.toml").read_text()
    assert (folder / "summary.json").exists()


def test_an_unfinished_tuning_says_so_and_seeds_can_be_added_later(tuned, tmp_path):
    settings = {"tune": {"algorithm.outer_lr": [1.0]}, "network": {"latency": "1 ms"}, "out": tmp_path / "out"}
    first = gossiplab.sweep(tuned, **settings)
    assert not any("incomplete" in note for note in keep_chosen(load_study([tmp_path / "out"])).notes)
    Path(first.folder[2], "summary.json").unlink()
    study = keep_chosen(load_study([tmp_path / "out"]))
    assert study.notes[-1] == "The tuning is incomplete: it lacks 1 run."
    assert study.warnings == [
        "some runs failed or are missing, so the choice may change; finish them with --resume (for Plain)"
    ]

    Path(first.folder[0], "mark").touch()
    second = gossiplab.sweep(tuned, over={"seed": [1, 0]}, resume=True, **settings)
    assert second.seed[[Path(folder, "mark").exists() for folder in second.folder]].tolist() == [0]
