import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim import InputError
from netsim.hardware.routing import Network


@given(st.integers(0, 10_000))
def test_routes_go_by_hops_then_latency_then_rank(seed):
    # A tree with a few more edges has dead ends, long paths and ties. Each direction has its own latency.
    graph = nx.compose(nx.random_labeled_tree(10, seed=seed), nx.gnm_random_graph(10, seed % 16, seed)).to_directed()
    tenths = dict(zip(graph.edges, np.random.default_rng(seed).integers(1, 4, len(graph.edges)), strict=True))
    nx.set_edge_attributes(graph, tenths, "tenths")
    nx.set_edge_attributes(graph, {edge: count / 10 for edge, count in tenths.items()}, "latency")
    network = Network(graph)
    for source, target in itertools.permutations(graph, 2):
        best = min(
            nx.all_shortest_paths(graph, source, target), key=lambda path: (nx.path_weight(graph, path, "tenths"), path)
        )
        assert network.path(source, target) == best


def test_a_missing_path_is_an_error():
    with pytest.raises(InputError, match="no path from node 0 to node 1"):
        Network(nx.empty_graph(2)).route(0, 1)
