"""Mixing matrices: node i's next value is the sum over j of W[i, j] times node j's."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse

from netsim.spectrum import second_modulus


class Neighbours(NamedTuple):
    weights: dict[int, float]
    """The weight of each node whose value this node takes in, itself included, in rank order."""
    targets: tuple[int, ...]
    """The other nodes that take in this node's value."""


class Mixing:
    """The matrices of successive communication rounds, repeated for ever. A static graph has one."""

    def __init__(self, matrices: Sequence[sparse.sparray]) -> None:
        self.matrices = [sparse.csr_array(matrix).sorted_indices() for matrix in matrices]
        self.size: int = self.matrices[0].shape[0]
        self._transposed = [matrix.T.tocsr() for matrix in self.matrices]
        self._neighbours: dict[tuple[int, int], Neighbours] = {}

    @cached_property
    def graph(self) -> nx.Graph:
        """The pairs of nodes between which anything is sent in any round."""
        graph = nx.empty_graph(self.size)
        for matrix in self.matrices:
            graph.add_edges_from(
                zip(*(ends.tolist() for ends in sparse.triu(abs(matrix) + abs(matrix.T), 1).nonzero()), strict=True)
            )
        return graph

    def neighbours(self, rank: int, round: int) -> Neighbours:
        phase = round % len(self.matrices)
        if (rank, phase) not in self._neighbours:
            weights = _row(self.matrices[phase], rank)
            targets = tuple(node for node in _row(self._transposed[phase], rank) if node != rank)
            self._neighbours[rank, phase] = Neighbours(weights, targets)
        return self._neighbours[rank, phase]

    @cached_property
    def messages_per_round(self) -> float:
        counts = [matrix.nnz - np.count_nonzero(matrix.diagonal()) for matrix in self.matrices]
        return float(np.mean(counts))

    @cached_property
    def spectral_gap(self) -> float:
        """1 - lambda, where lambda is the second-largest eigenvalue modulus of the rounds' product."""
        product = self.matrices[0]
        for matrix in self.matrices[1:]:
            product = matrix @ product
        return 1 - second_modulus(product)


def _row(matrix: sparse.csr_array, index: int) -> dict[int, float]:
    span = slice(matrix.indptr[index], matrix.indptr[index + 1])
    return dict(zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True))


def metropolis_weights(graph: nx.Graph) -> sparse.csr_array:
    """Each edge gets 1 / (1 + the larger degree), and each node keeps the rest.

    Without the 1, a regular bipartite graph has the eigenvalue -1 and never mixes.
    """
    edges = nx.to_scipy_sparse_array(graph, nodelist=range(len(graph)), weight=None, format="coo")
    degrees = edges.sum(axis=1)
    shares = 1 / (1 + np.maximum(degrees[edges.row], degrees[edges.col]))
    weights = sparse.csr_array((shares, (edges.row, edges.col)), shape=edges.shape)
    return weights + sparse.diags_array(1 - weights.sum(axis=1))
