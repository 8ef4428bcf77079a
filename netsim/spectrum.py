"""The second-largest eigenvalue modulus of a stochastic matrix, which sets how fast gossip mixes."""

import numpy as np
from scipy import sparse

from netsim.seeding import random_stream

DENSE_LIMIT = 1024


def second_modulus(matrix: sparse.csr_array) -> float:
    size = matrix.shape[0]
    symmetric = abs(matrix - matrix.T).max() < 1e-15
    if symmetric and size > DENSE_LIMIT:
        return _sparse_second_modulus(matrix)
    # Taking out the mean moves the eigenvalue 1 to 0 and leaves the others.
    centred = matrix.toarray() - 1 / size
    eigenvalues = np.linalg.eigvalsh(centred) if symmetric else np.linalg.eigvals(centred)
    return float(np.abs(eigenvalues).max())


def _sparse_second_modulus(matrix: sparse.csr_array) -> float:
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    start = random_stream(0, "eigenvector").standard_normal(matrix.shape[0])
    solver = {"v0": start, "tol": 1e-12, "return_eigenvectors": False}
    centred = LinearOperator(matrix.shape, matvec=lambda x: matrix @ x - x.mean(), dtype=float)
    try:
        return float(abs(eigsh(centred, k=1, maxiter=100, **solver)[0]))
    except ArpackNoConvergence:
        # Lanczos stalls where the gap is tiny. Such graphs are thin, so factorising them is cheap.
        second = eigsh(matrix.tocsc(), k=2, sigma=1 + 1e-9, **solver).min()
        # No eigenvalue lies below Gershgorin's bound, which usually spares the search at that end.
        if (2 * matrix.diagonal() - abs(matrix).sum(axis=1)).min() >= -second:
            return float(second)
        return float(max(second, -eigsh(matrix.tocsc(), k=1, sigma=-1 - 1e-9, **solver)[0]))
