import math

import numpy as np
import pytest

import gossiplab
from runners.common.metrics import Metric
from runners.tasks.supervised.multiclass import Multiclass


@pytest.mark.parametrize(
    ("direction", "first", "far_worse", "not_so"),
    [
        ("min", 0.5, [2e33, 6], [0.5, 1.5, 1e-9, math.nan]),
        ("min", 0.0, [1e3], [1e-7, 0.3]),
        ("min", -0.001, [1e3], [0.05, -40]),
        ("max", 0.1, [], [0.0, 0.07]),
        ("max", 0.62, [0.1], [0.5, 0.38]),
        ("max", 0.99, [0.5], [0.9]),
        ("max", 0.35, [0.01], [0.2]),
        ("max", 95, [10], [80]),
        ("max", 0.01, [-1e6], [-0.3]),
        ("max", -3, [-100], [-5, 0.5]),
    ],
)
def test_only_a_large_change_in_the_wrong_direction_is_far_worse(direction, first, far_worse, not_so):
    metric = Metric("metric", direction)
    assert [last for last in far_worse + not_so if metric.is_far_worse(first, last)] == far_worse


@pytest.mark.parametrize(("loss", "blamed"), [(40.0, None), (1e9, "test_loss")])
def test_a_loss_that_blows_up_counts_while_the_accuracy_stays_at_chance(loss, blamed):
    curves = {"test_accuracy": np.array([0.11, 0.09]), "test_loss": np.array([2.3, loss])}
    assert Multiclass.metrics.worsened("test_accuracy", curves) == blamed


@pytest.mark.usefixtures("without_workers")
def test_a_run_that_blows_up_says_so_in_its_output_its_summary_and_a_sweeps_table(tmp_path, capsys):
    settings = {"steps": 20, "topology": {"nodes": 2}, "out": tmp_path, "jobs": 1}
    table = gossiplab.sweep("least_squares", over={"algorithm.lr": [1e-9, 5]}, **settings)
    assert table.status.tolist() == ["finished", "worsened"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.endswith("  worsened")] == ["5"]
    idle, blown = map(gossiplab.Run, table.folder)
    assert (idle.summary["worsened"], idle.summary["warnings"], blown.summary["worsened"]) == (False, [], True)
    (warning,) = blown.summary["warnings"]
    assert "far worse than it began" in warning
    assert f"to {blown.metrics.suboptimality.iloc[-1]:.3g}" in warning
    assert f"warning: {warning}" in (blown.path / "log.txt").read_text()
