from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from runners.common.metrics import Metric, Metrics
from runners.studies.outcomes import LabelledRun, RunOutcome
from runners.studies.study import Study, axes_of
from runners.studies.tables import as_html, as_latex, as_markdown, as_text, results_table
from runners.studies.uncertainty import can_tell_apart, half_width


def test_intervals_and_verdicts_are_scipys():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(100):
        count = random.integers(2, 7)
        first, second = random.normal(size=count), random.normal(1.5, random.uniform(0.2, 2), size=count + 2)
        low, high = stats.ttest_1samp(first, 0).confidence_interval()
        assert half_width(first) == pytest.approx((high - low) / 2)
        paired, welch = stats.ttest_rel(first, second[:count]), stats.ttest_ind(first, second, equal_var=False)
        for others, test in (second[:count], paired), (second, welch):
            verdict = can_tell_apart(dict(enumerate(first)), dict(reversed(list(enumerate(others)))))
            assert verdict == (test.pvalue < 0.05)
            verdicts.add((len(others) == count, verdict))
    assert len(verdicts) == 4


def table_of(results):
    """A score for each seed, by method and latency."""

    def outcome(score, latency):
        numbers = {"score": score, "time_s": 1.0, "bytes_sent": 0}
        summary = {"backend": "sim", "spectral_gap": 1, "metrics": {"score": score}}
        metrics = Metrics(score=Metric("score", "max"))
        folder = SimpleNamespace(read_fingerprint=lambda: {"network": {"latency": latency}})
        return RunOutcome("finished" if score else "diverged", {}, numbers, summary, metrics=metrics, folder=folder)

    runs = [
        LabelledRun({"algorithm": method, "network.latency": latency, "seed": str(seed)}, outcome(score, latency))
        for (method, latency), scores in results.items()
        for seed, score in enumerate(scores)
    ]
    return results_table(Study("", axes_of(runs, runs[0].labels), runs, None, {}))


def test_the_best_is_marked_under_each_condition_and_only_where_the_seeds_tell():
    table = table_of(
        {
            ("a", "clear"): [1.0, 2.0, 3.0],
            ("b", "clear"): [1.5, 2.4, 3.5],
            ("a", "noisy"): [7.0, 8.0, 9.0],
            ("b", "noisy"): [9.5, 8.0, 9.0],
            ("a", "shaky"): [1.0, 1.1, 1.2],
            ("b", "shaky"): [9.0, 9.1, None],
        }
    )
    assert table.best == [(1, 2)]
    assert table.rows[0][2] == f"2.000 ± {stats.t.ppf(0.975, 2) / 3**0.5:.3f}"
    assert " *2.467 ± " in as_text(table)
    assert "| **2.467 ± " in as_markdown(table)
    assert r"& \textbf{2.467 $\pm$ " in as_latex(table)
    assert "<strong>2.467 ± " in as_html(table)
    assert table_of({("a", "one seed"): [1.0], ("b", "one seed"): [2.0]}).best == []
    assert table_of({("a", "last bits"): [0.3, 0.3], ("b", "last bits"): [0.1 + 0.2, 0.1 + 0.2]}).best == []
    assert table_of({("a", "x"): [1.0, 1.1], ("b", "x"): [5.0, 5.1], ("best, with one seed", "x"): [9.0]}).best == []
