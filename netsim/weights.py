"""Rules that weigh an undirected graph's edges. Each gives a symmetric, doubly stochastic matrix."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse


def metropolis(edges: sparse.coo_array) -> sparse.csr_array:
    """1 / (1 + the larger degree). Without the 1, a regular bipartite graph has the eigenvalue -1 and never mixes."""
    degrees = edges.sum(axis=1)
    return _weighted(edges, 1 / (1 + np.maximum(degrees[edges.row], degrees[edges.col])))


def lazy(edges: sparse.coo_array) -> sparse.csr_array:
    """(I + Metropolis) / 2, which has no negative eigenvalue."""
    return (_weighted(edges, 0) + metropolis(edges)) / 2


def max_degree(edges: sparse.coo_array) -> sparse.csr_array:
    """1 / (1 + the graph's largest degree)."""
    return _weighted(edges, 1 / (1 + edges.sum(axis=1).max()))


def best_constant(edges: sparse.coo_array) -> sparse.csr_array:
    """2 / (the Laplacian's second-smallest eigenvalue + its largest): the best weight that all edges can share."""
    from threadpoolctl import threadpool_limits

    from netsim.spectrum import eigenvalue_range

    start = max_degree(edges)
    # One thread and rounding, so that every process gets the same bits.
    with threadpool_limits(1):
        lowest, second = eigenvalue_range(start)
    weight = 2 / (2 - lowest - second) / (1 + edges.sum(axis=1).max())
    return _weighted(edges, float(f"{weight:.10g}"))


def optimal(edges: sparse.coo_array) -> sparse.csr_array:
    """The symmetric weights with the smallest lambda, by a semidefinite program. Some may be negative."""
    import cvxpy as cp
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    size, upper = edges.shape[0], sparse.triu(edges)
    identity = sparse.eye_array(size, format="csc")
    incidence = identity[:, upper.row] - identity[:, upper.col]
    # Column e is the Laplacian of edge e alone, flattened.
    laplacians = sparse.hstack([sparse.kron(incidence[:, [e]], incidence[:, [e]]) for e in range(upper.nnz)])
    shares, modulus = cp.Variable(upper.nnz), cp.Variable()
    centred = np.eye(size) - 1 / size - cp.reshape(laplacians @ shares, (size, size), order="C")
    problem = cp.Problem(cp.Minimize(modulus), [centred << modulus * np.eye(size), centred >> -modulus * np.eye(size)])
    with threadpool_limits(1), warnings.catch_warnings():
        # A solution that is short of the last digits still mixes, and its gap is computed from the weights.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(solver=cp.SCS, eps=1e-7, max_iters=5000)
    best = sparse.csr_array((np.round(np.asarray(shares.value), 7), (upper.row, upper.col)), shape=edges.shape)
    return _weighted(edges, (best + best.T)[edges.row, edges.col])


def _weighted(edges: sparse.coo_array, shares: np.ndarray | float) -> sparse.csr_array:
    """Each edge gets its share, and each node keeps the rest."""
    from scipy import sparse

    weights = sparse.csr_array((edges.data * shares, (edges.row, edges.col)), shape=edges.shape)
    return weights + sparse.diags_array(1 - weights.sum(axis=1))


# Each takes the adjacency matrix of a connected graph with two nodes or more.
WEIGHT_RULES: dict[str, Callable[[sparse.coo_array], sparse.csr_array]] = {
    "metropolis": metropolis,
    "lazy": lazy,
    "max-degree": max_degree,
    "best-constant": best_constant,
    "optimal": optimal,
}


def weigh(adjacency: sparse.csr_array, rule: str) -> sparse.csr_array:
    """The mixing matrix of an undirected graph. Each component is weighed by itself, as if the others were absent."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(adjacency, directed=False)[1]
    order = np.argsort(labels, kind="stable")
    blocks = [
        WEIGHT_RULES[rule](adjacency[members][:, members].tocoo()) if len(members) > 1 else np.ones((1, 1))
        for members in np.split(order, np.cumsum(np.bincount(labels))[:-1])
    ]
    places = np.argsort(order)
    return sparse.csr_array(sparse.block_diag(blocks))[places][:, places]
