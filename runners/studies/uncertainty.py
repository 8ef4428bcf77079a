"""What a few seeds can tell: Student's confidence interval of a mean, and his test of a difference."""

import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np

CONFIDENCE = 0.95


def half_width(values: np.ndarray) -> float:
    """Of the confidence interval round the mean of two values or more."""
    return _critical(len(values) - 1) * float(np.sqrt(_variance_of_mean(values)))


def can_tell_apart(first: Mapping[str, float], second: Mapping[str, float]) -> bool:
    """Each has its values by seed. One seed gives both the same data and start, so equal seeds are compared in pairs.

    Other seeds get Welch's test. Both tests are two-sided.
    """
    if min(len(first), len(second)) < 2:
        return False
    # Simulated times that are equal on paper may differ in their last bits, and alike with every seed.
    if math.isclose(fmean(first.values()), fmean(second.values())):
        return False
    if first.keys() == second.keys():
        differences = np.array([first[seed] - second[seed] for seed in first])
        return bool(abs(differences.mean()) > half_width(differences))
    samples = [np.array(list(each.values())) for each in (first, second)]
    variances = np.array(list(map(_variance_of_mean, samples)))
    shares = variances / variances.sum() if variances.any() else np.ones(2)
    freedom = 1 / sum(share**2 / (len(sample) - 1) for share, sample in zip(shares, samples, strict=True))
    return bool(abs(samples[0].mean() - samples[1].mean()) > _critical(freedom) * np.sqrt(variances.sum()))


def _variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) / len(values)


def _critical(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
