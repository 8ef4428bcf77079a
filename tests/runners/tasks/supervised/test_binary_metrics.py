import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from runners.tasks.supervised.binary import RankedScores


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=40))
def test_ap_auroc_and_the_curves_area_equal_scikit_learns_with_ties(rows):
    scores, labels = map(np.array, zip(*rows, (0, True), (1, False), strict=True))
    ranking = RankedScores(scores.astype(np.float32), labels)
    assert ranking.average_precision() == pytest.approx(average_precision_score(labels, scores), abs=1e-14)
    assert ranking.auroc() == pytest.approx(roc_auc_score(labels, scores), abs=1e-14)
    _, precision, recall = np.loadtxt(io.StringIO(ranking.curve_csv()), delimiter=",", skiprows=1, ndmin=2).T
    assert np.diff(recall, prepend=0) @ precision == pytest.approx(average_precision_score(labels, scores), abs=1e-7)


def test_a_worked_example():
    ranking = RankedScores(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]))
    assert ranking.average_precision() == pytest.approx(5 / 6)


def test_constant_scores_give_the_share_of_positives():
    assert RankedScores(np.zeros(10_000), np.arange(10_000) == 0).average_precision() == pytest.approx(1e-4)


@pytest.mark.parametrize("rows", [0, 5])
def test_without_a_positive_both_are_undefined(rows):
    ranking = RankedScores(np.arange(rows, dtype=float), np.zeros(rows, bool))
    assert ranking.average_precision() is ranking.auroc() is None
