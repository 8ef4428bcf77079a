"""A sparse linear model, stored by feature so that a row meets only the weights of its own features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel import LabelModel
from netsim.compiling import cached
from netsim.errors import InputError

Arrays = tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[np.float32]]
ARRAY_TYPES = {"starts": "int64", "labels": "int32", "weights": "float32", "biases": "float32"}


def as_rows(features: Any) -> csr_matrix:
    """Any matrix as finite float32 CSR without repeated entries. The caller's arrays are never changed."""
    with np.errstate(over="ignore"):
        rows = csr_matrix(features, dtype=np.float32)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if not np.isfinite(rows.data).all():
        raise InputError("the features hold NaN, infinity or a value too large for float32; rescale them")
    return rows


def kernel_arrays(matrix: csr_matrix) -> Arrays:
    """Unsigned indices spare Numba a test for negative ones at each access."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), indices, matrix.data


@dataclass(frozen=True, eq=False)
class SparseModel(LabelModel):
    weights: csr_matrix  # features x labels
    biases: NDArray[np.float32]

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], len(self.biases)

    def reads_feature(self, feature: int) -> bool:
        return bool(self.weights[feature : feature + 1].nnz)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        starts, labels, weights = kernel_arrays(self.weights)
        return {"starts": starts, "labels": labels.view(np.int32), "weights": weights, "biases": self.biases}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        for name, dtype in ARRAY_TYPES.items():
            if arrays[name].dtype != dtype or arrays[name].ndim != 1 or not np.isfinite(arrays[name]).all():
                raise ValueError(f"{name} is no finite vector of {dtype}")
        if not len(arrays["biases"]) or (np.diff(arrays["starts"]) < 0).any():
            raise ValueError("there is no label, or the starts fall")
        shape = (len(arrays["starts"]) - 1, len(arrays["biases"]))
        weights = csr_matrix((arrays["weights"], arrays["labels"], arrays["starts"]), shape)
        weights.check_format()  # the kernel trusts the indices
        return cls(weights, arrays["biases"])

    def scores(self, features: Any) -> NDArray[np.float32]:
        """The dense rows x labels matrix. `top_k` does without it."""
        return np.asarray((self.check(features) @ self.weights).toarray() + self.biases)

    def top_k(self, features: Any, k: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Ties go to the lower label."""
        if k < 1:
            raise InputError(f"the number of labels to predict must be at least 1, not {k}")
        rows = self.check(features)
        return best_labels(kernel_arrays(rows), kernel_arrays(self.weights), self.biases, min(k, len(self.biases)))

    def check(self, features: Any) -> csr_matrix:
        rows = as_rows(features)
        if rows.shape[1] != self.weights.shape[0]:
            raise InputError(f"the rows have {rows.shape[1]} features, and the model {self.weights.shape[0]}")
        return rows


@cached(nogil=True)
def best_labels(
    rows: Arrays, model: Arrays, biases: NDArray[np.float32], k: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    row_starts, features, values = rows
    weight_starts, labels, weights = model
    best = np.zeros((len(row_starts) - 1, k), np.int32)
    best_scores = np.full(best.shape, -np.inf, np.float32)
    scores = biases.copy()
    for row in range(len(best)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            feature, value = features[entry], values[entry]
            for at in range(np.uint64(weight_starts[feature]), np.uint64(weight_starts[feature + 1])):
                scores[labels[at]] += value * weights[at]
        to_beat = best_scores[row, k - 1]
        for label in range(len(scores)):
            score = scores[label]
            scores[label] = biases[label]
            if score > to_beat:
                place = k - 1
                while place > 0 and score > best_scores[row, place - 1]:
                    best[row, place] = best[row, place - 1]
                    best_scores[row, place] = best_scores[row, place - 1]
                    place -= 1
                best[row, place] = label
                best_scores[row, place] = score
                to_beat = best_scores[row, k - 1]
    return best, best_scores
