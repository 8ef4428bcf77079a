"""FastXML and PfastreXML on one machine, with scikit-learn's interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel.estimator import LabelClassifier
from algorithms.trees.method import FastXML, PfastreXML

DEFAULTS = PfastreXML()


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(LabelClassifier):
    trees: int = DEFAULTS.trees
    c: float = DEFAULTS.c
    leaf_rows: int = DEFAULTS.leaf_rows
    leaf_labels: int = DEFAULTS.leaf_labels
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0


class FastXMLClassifier(ForestClassifier):
    """A forest that ranks classes or labels by their mean share of the rows in the leaves that a row reaches.

    The parameters are the scenario keys of `fastxml`, with `random_state` for the seed and `n_jobs` for the threads.
    For a matrix `y`, `predict` gives the labels whose share is above a half.
    """

    _method = FastXML
    _threshold = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class PfastreXMLClassifier(ForestClassifier):
    """A forest that favours rare classes or labels, and reranks them by their mean rows.

    The parameters are the scenario keys of `pfastrexml`, with `random_state` for the seed and `n_jobs` for the threads.
    Its scores only rank. So for a matrix `y`, `predict` gives each row as many labels as a training row had on average.
    """

    propensity: tuple[float, ...] = tuple(DEFAULTS.propensity)
    alpha: float = DEFAULTS.alpha
    gamma: float | None = DEFAULTS.gamma

    _method = PfastreXML

    def _indicator(self, y: Any) -> csr_matrix:
        indicator = super()._indicator(y)
        self._labels_a_row = max(1, round(indicator.count_nonzero() / indicator.shape[0]))
        return indicator

    def _accepted(self, rows: csr_matrix) -> NDArray[np.bool_]:
        best, scores = self._model.top_k(rows, self._labels_a_row)
        accepted = np.zeros((len(best), len(self.classes_)), bool)
        np.put_along_axis(accepted, best, scores > 0, axis=1)
        return accepted
