"""How much more a rare label counts, in PSP@k and in PfastreXML's training."""

import numpy as np
from numpy.typing import NDArray

from algorithms.annotations import csr_matrix


def inverse_propensities(train: csr_matrix, labels: int, a: float = 0.55, b: float = 1.5) -> NDArray[np.float64]:
    """Jain, Prabhu and Varma's weight for each of `labels`, which may be more than training has."""
    positives = np.bincount(train.indices, minlength=labels)
    return np.asarray(1 + (np.log(train.shape[0]) - 1) * ((b + 1) / (positives + b)) ** a)
