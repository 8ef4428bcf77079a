"""A randomised SVD (Halko, Martinsson and Tropp, 2011) that calls no BLAS.

BLAS's bits depend on its number of threads, and a limit on them holds for the whole process, or is ignored while
another thread has set one.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from netsim.compiling import cached

Dense: TypeAlias = NDArray[np.float32]

OVERSAMPLING, POWER_ITERATIONS = 10, 1
NEGLIGIBLE = 1e-8  # of a squared length: what float32's rounding may leave of none
MOST_SWEEPS, SQUARED_COSINE = 30, 1e-16
VECTORISED: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def factorise(similar: csr_matrix, dimensions: int, random: np.random.Generator) -> tuple[Dense, Dense]:
    """A sqrt(S) and B sqrt(S) of the SVD A S B', without null directions."""
    similar = similar.copy()
    similar.eliminate_zeros()
    rows = similar.shape[0]
    basis = _orthonormal(similar @ random.standard_normal((rows, min(rows, dimensions + OVERSAMPLING)), np.float32))
    for _ in range(POWER_ITERATIONS):
        basis = _orthonormal(similar @ _orthonormal(similar.T @ basis))
    projected = similar.T @ basis
    columns = projected.T.astype(np.float64, order="C")
    scaled = np.einsum("ik,jk->ij", columns, columns)
    _rotate_apart(scaled)
    squares = np.sqrt(np.square(scaled).sum(axis=1))
    kept = np.argsort(-squares, kind="stable")[
        : min(dimensions, np.count_nonzero(squares > NEGLIGIBLE * squares.max()))
    ]

    def turned(tall: Dense, power: float) -> Dense:
        turn = (scaled[kept].T * squares[kept] ** (power - 1)).astype(np.float32, order="C")
        return np.ascontiguousarray(np.einsum("ij,jk->ik", tall, turn))

    return turned(basis, 0.25), turned(projected, -0.25)


def _orthonormal(tall: Dense) -> Dense:
    columns = np.ascontiguousarray(tall.T)
    return np.ascontiguousarray(columns[: _gram_schmidt(columns)].T)


@cached(**VECTORISED)
def _gram_schmidt(vectors: Dense) -> int:
    """Makes the first rows an orthonormal basis of all, and returns how many they are."""
    found = 0
    for number in range(len(vectors)):
        vector, before, after = vectors[number], 0.0, 0.0
        for n in range(len(vector)):
            before += vector[n] * vector[n]
        for earlier in range(found):
            other, dot = vectors[earlier], np.float32(0)
            for n in range(len(vector)):
                dot += vector[n] * other[n]
            for n in range(len(vector)):
                vector[n] -= dot * other[n]
        for n in range(len(vector)):
            after += vector[n] * vector[n]
        if after > NEGLIGIBLE * before:
            scale = np.float32(1 / np.sqrt(after))
            for n in range(len(vector)):
                vectors[found, n] = scale * vector[n]
            found += 1
    return found


@cached(**VECTORISED)
def _rotate_apart(gram: NDArray[np.float64]) -> None:
    """One-sided Jacobi: once its rows are orthogonal, each is an eigenvector times its eigenvalue."""
    for _ in range(MOST_SWEEPS):
        rotated = False
        for i in range(len(gram)):
            for j in range(i):
                a, b, aa, bb, ab = gram[i], gram[j], 0.0, 0.0, 0.0
                for n in range(len(a)):
                    aa, bb, ab = aa + a[n] * a[n], bb + b[n] * b[n], ab + a[n] * b[n]
                if ab * ab > SQUARED_COSINE * aa * bb:
                    ratio, rotated = (bb - aa) / (2 * ab), True
                    tangent = np.copysign(1, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
                    cosine = 1 / np.sqrt(1 + tangent * tangent)
                    for n in range(len(a)):
                        a[n], b[n] = cosine * (a[n] - tangent * b[n]), cosine * (b[n] + tangent * a[n])
        if not rotated:
            return
