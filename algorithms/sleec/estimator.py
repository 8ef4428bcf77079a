"""SLEEC on one machine, with scikit-learn's interface."""

from dataclasses import dataclass

import numpy as np

from algorithms.multilabel.estimator import LabelClassifier
from algorithms.sleec.method import Sleec

DEFAULTS = Sleec()


@dataclass(kw_only=True, repr=False, eq=False)
class SLEECClassifier(LabelClassifier):
    """Nearest neighbours in learnt embeddings. A score is the share of the neighbours that have the class or label.

    The parameters are the scenario keys of `sleec`, with `random_state` for the seed and `n_jobs` for the number of
    threads (-1 for all cores), which does not change the model. `y` is a vector of classes, or a rows x labels
    indicator matrix, dense or sparse.
    """

    learners: int | None = DEFAULTS.learners
    clusters: int | None = DEFAULTS.clusters
    neighbours: int | None = DEFAULTS.neighbours
    dimensions: int | None = DEFAULTS.dimensions
    rounds: int = DEFAULTS.rounds
    c: float = DEFAULTS.c
    cut: float | None = DEFAULTS.cut
    voters: int | None = DEFAULTS.voters
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0

    _method = Sleec
    _threshold = 0.5
