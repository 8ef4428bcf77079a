import math

import numpy as np
import pytest

from netsim.errors import InputError
from netsim.topologies import TOPOLOGIES
from netsim.topologies.weights import WEIGHT_RULES


def weighted(kind, nodes, weights):
    if weights == "optimal":
        pytest.importorskip("cvxpy")
    return TOPOLOGIES[kind](nodes=nodes, weights=weights).mixing(seed=0)


@pytest.mark.parametrize("rule", WEIGHT_RULES)
@pytest.mark.parametrize("nodes", [1, 2, 3, 14])
def test_each_rule_is_symmetric_stochastic_and_keeps_to_the_edges(rule, nodes):
    mixing = weighted("random-geometric", nodes, rule)
    matrix = mixing.matrix(0).toarray()
    assert (matrix == matrix.T).all()
    np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=1e-14)
    assert all(a == b or mixing.graph.has_edge(a, b) for a, b in np.argwhere(matrix))
    assert mixing.spectral_gap > 0


def test_lazy_and_max_degree_weights_follow_their_definitions():
    metropolis, lazy, max_degree = (
        weighted("tree", 6, rule).matrix(0) for rule in ("metropolis", "lazy", "max-degree")
    )
    np.testing.assert_allclose(lazy.toarray(), (np.eye(6) + metropolis) / 2)
    assert (metropolis[2, 5], max_degree[2, 5]) == (1 / 3, 1 / 4)


@pytest.mark.parametrize("nodes", [16, 2000])
def test_best_constant_weights_have_their_closed_form(nodes):
    smallest, largest = 2 - 2 * math.cos(2 * math.pi / nodes), 4
    gap = weighted("ring", nodes, "best-constant").spectral_gap
    assert gap == pytest.approx(2 * smallest / (smallest + largest), rel=1e-4)
    assert weighted("star", nodes, "best-constant").spectral_gap == pytest.approx(2 / (nodes + 1), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "nodes", "modulus"), [("ring", 16, 0.9267), ("star", 16, 0.8824), ("path", 64, math.cos(math.pi / 64))]
)
def test_optimal_weights_reach_the_known_optimum(kind, nodes, modulus):
    assert weighted(kind, nodes, "optimal").contraction == pytest.approx(modulus, abs=5e-5)


@pytest.mark.parametrize(("rule", "modulus"), [("metropolis", 0.9788), ("optimal", 0.9505)])
def test_geant_has_its_known_lambda(shared, rule, modulus):
    pytest.importorskip("cvxpy")
    topology = TOPOLOGIES["file"](path=shared("data/topologies/Geant2012.graphml"), weights=rule)
    assert topology.mixing(seed=0).contraction == pytest.approx(modulus, abs=5e-5)


def test_no_rule_beats_the_optimal_one():
    gaps = {rule: weighted("erdos-renyi", 20, rule).spectral_gap for rule in WEIGHT_RULES}
    assert max(gaps, key=gaps.get) == "optimal"
    assert gaps["best-constant"] > gaps["max-degree"]


def test_without_cvxpy_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr("netsim.topologies.base.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install cvxpy"):
        TOPOLOGIES["ring"](weights="optimal")
