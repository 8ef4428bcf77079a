"""Surrogate average precision and its gradient at the scores, in closed form.

For a positive i, with l the surrogate and w the weights that make a sample stand for the whole shard:

    g_i = sum_j w_ij l_ij [y_j, 1]      its rank among the positives, and among all rows
    F   = mean_i f(g_i)                 f(u) = -u_1 / u_2

The sum always holds i's own term, with weight 1. Left to the sample, that term is usually missing, the
rank of a well-placed positive is then near 0, and dividing by it gives NaN.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from algorithms.annotations import Tensor
from algorithms.tasks import constant

SMALLEST_RANK = 1e-6
PAIRS_AT_ONCE = 2**22


class PairLosses(NamedTuple):
    """Matrices with a row for each positive i and a column for each row j."""

    losses: Tensor
    rise: Tensor
    """The derivative by h_j."""
    fall: Tensor
    """Minus the derivative by h_i."""


@dataclass(frozen=True)
class Surrogate(ABC):
    """A smooth stand-in for "row j scores at least as high as the positive i"."""

    rho: float
    margin: float

    @property
    @abstractmethod
    def at_tie(self) -> float:
        """The loss of a row against itself."""

    @property
    @abstractmethod
    def largest(self) -> float: ...

    @abstractmethod
    def compare(self, positives: Tensor, rows: Tensor) -> PairLosses:
        """Both may have a first axis of nodes."""

    def _steepen(self, values: Tensor) -> Tensor:
        return values if self.rho == 1 else constant(values, self.rho) * values


class Sigmoid(Surrogate):
    """sigmoid(rho (h_j - h_i))"""

    at_tie = 0.5
    largest = 1.0

    def compare(self, positives: Tensor, rows: Tensor) -> PairLosses:
        losses = self._steepen(rows.unsqueeze(-2) - positives.unsqueeze(-1)).sigmoid_()
        slopes = self._steepen(losses) * (constant(losses, 1) - losses)
        return PairLosses(losses, slopes, slopes)


class Softplus(Surrogate):
    """ln(1 + exp(rho (h_j - h_i)))"""

    at_tie = math.log(2)
    largest = math.inf

    def compare(self, positives: Tensor, rows: Tensor) -> PairLosses:
        leads = self._steepen(rows.unsqueeze(-2) - positives.unsqueeze(-1))
        slopes = self._steepen(leads.sigmoid())
        return PairLosses(leads.logaddexp(leads.new_zeros(())), slopes, slopes)


class SquaredHinge(Surrogate):
    """max(margin + s_j - s_i, 0)^2, on the bounded scores s = sigmoid(rho h)"""

    @property
    def at_tie(self) -> float:
        return self.margin**2

    @property
    def largest(self) -> float:
        return (self.margin + 1) ** 2

    def compare(self, positives: Tensor, rows: Tensor) -> PairLosses:
        s_i, s_j = self._steepen(positives).sigmoid().unsqueeze(-1), self._steepen(rows).sigmoid().unsqueeze(-2)
        excess = (constant(rows, self.margin) + s_j - s_i).relu_()
        slopes, one = constant(rows, 2 * self.rho) * excess, constant(rows, 1)
        return PairLosses(excess * excess, slopes * (s_j * (one - s_j)), slopes * (s_i * (one - s_i)))


SURROGATES: dict[str, type[Surrogate]] = {"sigmoid": Sigmoid, "squared-hinge": SquaredHinge, "softplus": Softplus}


class SmoothRanks:
    """Some positives compared with some rows. All tensors may have a first axis of nodes."""

    def __init__(self, surrogate: Surrogate, positives: Tensor, rows: Tensor, labels: Tensor, weights: Tensor) -> None:
        self._pairs = surrogate.compare(positives, rows)
        self._labels = labels.unsqueeze(-2)
        self._weights = weights
        targets = labels.unsqueeze(-1).maximum(constant(labels, 0, 1))  # [y_j, 1]
        self.g = (weights * self._pairs.losses).matmul(targets) + constant(rows, surrogate.at_tie)

    def gradient(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The sum over i of grad(g_i)^T grad f(u_i), at the positives' scores and at the rows'."""
        among_positives, rank = u.split_with_sizes((1, 1), -1)
        rank = rank.maximum(constant(rank, SMALLEST_RANK))
        # Dividing twice, since the square of a small rank underflows.
        pull = (among_positives / rank - self._labels) * self._weights / rank
        return -(pull * self._pairs.fall).sum(-1), (pull * self._pairs.rise).sum(-2)


def exact_gradient(surrogate: Surrogate, scores: Tensor, labels: Tensor) -> Tensor:
    """The gradient of F at the scores of a whole shard."""
    gradient = scores.new_zeros(len(scores))
    positives = labels.nonzero()[:, 0]
    if len(positives) == 0:
        return gradient
    for anchors in positives.split(max(1, PAIRS_AT_ONCE // len(scores))):
        weights = scores.new_ones(len(anchors), len(scores)).scatter_(1, anchors[:, None], 0)
        ranking = SmoothRanks(surrogate, scores[anchors], scores, labels, weights)
        at_anchors, at_rows = ranking.gradient(ranking.g)
        gradient += at_rows.index_add_(0, anchors, at_anchors)
    return gradient / len(positives)
