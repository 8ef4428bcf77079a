import math

import networkx as nx
import numpy as np
import pytest

from netsim.topologies import TOPOLOGIES
from netsim.topologies.drawn import Drawn
from netsim.topologies.mixing import Mixing
from netsim.topologies.shapes import Shape
from netsim.topologies.weights import weigh
from tests.support import mixing_of

UNDIRECTED = [kind for kind, topology in TOPOLOGIES.items() if issubclass(topology, Shape | Drawn)]
SIZES = [(kind, nodes) for kind in UNDIRECTED for nodes in (1, 2, 3, 4, 16) if (kind, nodes) != ("hypercube", 3)]


@pytest.mark.parametrize(("kind", "nodes"), SIZES)
def test_weights_are_symmetric_sum_to_one_and_follow_the_edges(kind, nodes):
    mixing = mixing_of(kind, nodes)
    graph = mixing.graph
    assert sorted(graph) == list(range(nodes))
    assert nx.is_connected(graph)
    for rank in range(nodes):
        weights, targets = mixing.neighbours(rank, 0)
        assert sum(weights.values()) == pytest.approx(1, abs=1e-14)
        assert list(weights) == sorted({rank, *graph[rank]})
        assert list(targets) == sorted(graph[rank])
        assert all(weight == mixing.neighbours(other, 0).weights[rank] > 0 for other, weight in weights.items())


@pytest.mark.parametrize(
    ("kind", "nodes", "modulus"),
    [
        *[("ring", nodes, (1 + 2 * math.cos(2 * math.pi / nodes)) / 3) for nodes in (3, 8, 3000)],
        *[("path", nodes, (1 + 2 * math.cos(math.pi / nodes)) / 3) for nodes in (5, 2000)],
        *[("torus", a * b, (3 + 2 * math.cos(2 * math.pi / b)) / 5) for a, b in [(3, 4), (4, 4), (40, 40)]],
        *[("hypercube", 2**d, (d - 1) / (d + 1)) for d in (1, 4, 11)],
        *[("star", nodes, 1 - 1 / nodes) for nodes in (3, 16, 2000)],
        *[("complete", nodes, 0) for nodes in (1, 2, 9)],
    ],
)
def test_the_gap_has_its_closed_form(kind, nodes, modulus):
    assert mixing_of(kind, nodes).spectral_gap == pytest.approx(1 - modulus, rel=1e-6)


def test_the_gap_counts_negative_eigenvalues():
    adjacency = nx.to_scipy_sparse_array(nx.complete_bipartite_graph(8, 8))
    assert Mixing([weigh(adjacency, "metropolis")]).spectral_gap == pytest.approx(2 / 9)


def test_a_directed_matrix_has_its_own_gap_and_targets():
    mixing = Mixing([(np.eye(6) + np.roll(np.eye(6), 1, axis=0)) / 2])
    assert mixing.spectral_gap == pytest.approx(1 - math.cos(math.pi / 6))
    assert mixing.neighbours(2, 0) == ({1: 0.5, 2: 0.5}, (3,))


def test_hypercube_neighbours_differ_in_one_bit():
    assert all((a ^ b).bit_count() == 1 for a, b in mixing_of("hypercube", 32).graph.edges)
