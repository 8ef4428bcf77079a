"""Runs are compared only with their like, and none gains by having been cut short or by missing seeds."""

import shutil

import numpy as np
import pytest

import gossiplab
from runners.studies.loading import load_study
from runners.studies.tables import results_table

pytestmark = pytest.mark.usefixtures("without_workers")
SETTINGS = {"steps": 6, "eval_every": 1, "topology": {"nodes": 4}, "algorithm": {"name": "dsgd"}}


def sweep(out, **settings):
    return gossiplab.sweep("least_squares", out=out, **SETTINGS | settings)


def test_rows_compete_under_the_conditions_that_they_ran_in_whatever_their_labels_say(tmp_path):
    cases = [{"name": "007", "network.latency": "1 ms"}, {"name": "1.10", "network.latency": "50 ms"}]
    rows = sweep(tmp_path, over={"case": cases, "topology.kind": ["ring", "complete"], "seed": [0, 1]})
    assert list(rows.case.unique()) == list(gossiplab.curves(tmp_path).case.unique()) == ["007", "1.10"]
    table = results_table(load_study([tmp_path]))
    sent = table.header.index("sent by all nodes (MB)")
    assert [row for row, column in table.best if column == sent] == [0, 2]
    # The slow ring and the fast complete graph are labelled by their graphs alone.
    assert results_table(load_study([tmp_path / folder for folder in rows.folder[2:6]])).best == []

    whole = gossiplab.curves(tmp_path, where={"case": "007", "kind": "ring", "seed": (0, 1)})
    figure = gossiplab.figure(tmp_path, y="mean(suboptimality)", budget={"bytes": "2 kB"}, where={"case": "007"})
    assert figure.axes[0].lines[0].get_xdata()[0] == pytest.approx(whole.query("step <= 3").suboptimality.mean())
    assert results_table(load_study([tmp_path], {"bytes_sent": 2000}), ["messages_sent"]).rows[0][3] == "undefined"

    shutil.rmtree(rows.folder[0])
    ranking = gossiplab.figure(tmp_path, y="mb", where={"case": "007"}).axes[0]
    assert [label.get_text() for label in ranking.get_yticklabels()] == ["complete", "ring"]


def test_under_a_budget_the_best_metric_wins_the_map_and_not_the_earliest_cut(tmp_path):
    lists = {"network.latency": ["1 ms", "9 ms"], "stop.time": ["3.5 ms", "20 ms"], "algorithm.lr": [0.01, 0.1]}
    best = sweep(tmp_path, over=lists).groupby(list(lists)[:2], sort=False).suboptimality_at_budget.min()
    figure = gossiplab.figure(tmp_path, x="latency", y="stop.time")
    # On the slow links, the smaller budget holds only the untrained model.
    won = best.drop(("9 ms", "3.5 ms")).tolist()
    assert [float(text.get_text()) for text in figure.axes[0].texts] == pytest.approx(won, rel=0.01)
    assert "a tie" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert "each run's own budget" in " ".join(figure.get_suptitle().split())
    assert gossiplab.figure(tmp_path, x="latency").axes[0].get_ylabel() == "suboptimality"


def test_a_run_that_a_script_ended_is_named_and_hides_no_other_seeds_curve(tmp_path):
    short = gossiplab.run("least_squares", out=tmp_path / "a", on_evaluation=lambda row: row["step"] == 2, **SETTINGS)
    whole = gossiplab.run("least_squares", out=tmp_path / "b", seed=1, **SETTINGS)
    table = results_table(load_study([short.path, whole.path]))
    assert ("steps" in table.header, table.rows[0][-1]) == (True, "1 of 2 ended early")
    mean, rest = gossiplab.figure(short, whole, x="steps").axes[0].lines
    assert (mean.get_xdata().tolist(), rest.get_xdata().tolist()) == ([0, 1, 2], [2, 3, 4, 5, 6])
    # The nodes start in agreement, which a logarithmic axis leaves out.
    (smoothed,) = gossiplab.figure(whole, x="steps", y="consensus_distance", smooth=2).axes[0].lines
    assert np.isnan(smoothed.get_ydata()).tolist() == [True] + [False] * 6


def test_a_setting_that_misses_the_target_is_shown_at_its_best_and_plot_warns(tmp_path, capsys):
    tune, target = {"metric": "time_s_to_target", "algorithm.lr": [1e-6, 0.05]}, {"metric": "suboptimality", "value": 0}
    assert not sweep(tmp_path, tune=tune, target=target).chosen.any()
    capsys.readouterr()
    assert set(gossiplab.curves(tmp_path)["algorithm.lr"]) == {0.05}
    assert "the candidate with the best suboptimality is shown" in capsys.readouterr().err


def test_tuning_on_the_metric_that_ends_the_runs_is_warned_of(tmp_path, capsys):
    tune = {"metric": "suboptimality", "algorithm.lr": [0.1, 0.2]}
    sweep(tmp_path, tune=tune, stop={"metric": "suboptimality", "value": 0.5})
    assert "the choice among them is chance" in capsys.readouterr().err
