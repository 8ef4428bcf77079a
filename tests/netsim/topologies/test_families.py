import functools
import math

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from netsim import InputError, gossip
from netsim.topologies import TOPOLOGIES
from netsim.topologies.from_files import FromFile
from netsim.topologies.mixing import Mixing
from tests.support import mixing_of, simulation

KINDS = [kind for kind, topology in TOPOLOGIES.items() if not issubclass(topology, FromFile)]
VARYING = ["one-peer-exponential", "base", "random-matching"]


def build(kind, seed=0, **options):
    return TOPOLOGIES[kind](**options).mixing(seed)


def product(mixing):
    return functools.reduce(lambda total, matrix: matrix @ total, mixing.matrices, np.eye(mixing.size))


@pytest.mark.parametrize("kind", KINDS)
def test_every_round_is_doubly_stochastic_even_on_very_few_nodes(kind):
    for nodes in 1, 2, 4 if kind == "hypercube" else 3, 16:
        mixing = mixing_of(kind, nodes)
        for round in range(mixing.period + 2):
            matrix = mixing.matrix(round).toarray()
            np.testing.assert_allclose([matrix.sum(axis=0), matrix.sum(axis=1)], 1, atol=1e-14)
            for rank in range(nodes):
                weights, targets = mixing.neighbours(rank, round)
                assert list(weights.items()) == [(node, share) for node, share in enumerate(matrix[rank]) if share]
                assert list(targets) == [node for node in matrix[:, rank].nonzero()[0] if node != rank]
        assert 0 < mixing.spectral_gap <= 1
        assert (mixing.messages_per_round == 0) == (nodes == 1)


@pytest.mark.parametrize("kind", KINDS)
def test_options_survive_being_written_out(kind):
    topology = TOPOLOGIES[kind](nodes=16)
    assert TOPOLOGIES[kind](**topology.model_dump(mode="json", exclude_none=True)) == topology


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in VARYING])
def test_simulated_gossip_contracts_by_lambda(kind):
    mixing, rounds = mixing_of(kind, 16), 30
    start = np.random.default_rng(0).standard_normal((16, 8))
    # The first rounds, in which the faster modes die out, need no simulator.
    for _ in range(3000 if mixing.contraction else 0):
        start = mixing.matrix(0) @ start
        start -= start.mean(axis=0)
        start /= np.linalg.norm(start)

    async def program(comm):
        x = start[comm.rank]
        for round in range(rounds if mixing.contraction > 0.5 else 1):
            x = await gossip(comm, x, round)
        return x, round + 1

    results = simulation(kind, 16).run(program)
    end = np.array([results[rank][0] for rank in range(16)])
    measured = (np.linalg.norm(end - end.mean(axis=0)) / np.linalg.norm(start)) ** (1 / results[0][1])
    assert measured == pytest.approx(mixing.contraction, abs=1e-6)


@pytest.mark.parametrize("nodes", [4, 6, 16, 100, 10_000])
def test_the_exponential_graph_has_its_closed_form(nodes):
    assert mixing_of("exponential", nodes).spectral_gap == pytest.approx(2 / (1 + math.ceil(math.log2(nodes))))


@pytest.mark.parametrize("power", range(1, 8))
def test_one_peer_exponential_averages_exactly_on_a_power_of_two(power):
    mixing = mixing_of("one-peer-exponential", 2**power)
    assert (mixing.period, mixing.spectral_gap, mixing.contraction) == (power, 1, 0)
    assert (product(mixing) == 2.0**-power).all()


@pytest.mark.parametrize("nodes", [3, 12, 25])
def test_a_time_varying_gap_is_that_of_the_product(nodes):
    mixing = mixing_of("one-peer-exponential", nodes)
    modulus = np.sort(np.abs(np.linalg.eigvals(product(mixing))))[-2]
    assert mixing.spectral_gap == pytest.approx(1 - modulus)
    assert mixing.contraction**mixing.period == pytest.approx(modulus)


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_base_graphs_average_exactly_on_any_node_count(degree):
    for nodes in [*range(1, 34), 97, 127]:
        mixing = build("base", nodes=nodes, degree=degree)
        np.testing.assert_allclose(product(mixing), 1 / nodes, atol=1e-15)
        assert mixing.spectral_gap == 1
        assert mixing.period <= 2 * math.log(nodes, degree + 1) + 2
        for matrix in mixing.matrices:
            assert matrix.min() >= 0
            assert np.diff(matrix.indptr).max() <= degree + 1
            assert (matrix != matrix.T).nnz == 0


def test_base_2_takes_the_published_number_of_rounds():
    assert [mixing_of("base", nodes).period for nodes in (6, 12, 25, 100)] == [4, 5, 9, 11]


@pytest.mark.parametrize("nodes", [9, 10])
def test_random_matchings_contract_as_expected_and_do_not_repeat(nodes):
    mixing, x = mixing_of("random-matching", nodes), np.arange(nodes) - (nodes - 1) / 2
    results = [mixing.matrix(round) @ x for round in range(600)]
    assert math.sqrt(np.mean(np.square(results)) / np.mean(x**2)) == pytest.approx(mixing.contraction, rel=0.03)
    assert len({result.tobytes() for result in results}) > 300
    assert (mixing.matrix(0) @ x == results[0]).all()


@pytest.mark.parametrize(
    "kind", ["random-regular", "erdos-renyi", "small-world", "random-geometric", "random-matching"]
)
def test_the_seed_alone_decides_a_random_graph(kind):
    first, again, other = (build(kind, seed, nodes=30).matrix(0).toarray() for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_the_shapes_are_what_their_names_say():
    assert nx.is_isomorphic(mixing_of("grid", 12).graph, nx.grid_2d_graph(3, 4))
    assert nx.is_isomorphic(build("tree", nodes=13, children=3).graph, nx.balanced_tree(3, 2))
    assert nx.is_isomorphic(mixing_of("barbell", 10).graph, nx.barbell_graph(5, 0))
    for degree in 3, 17:
        assert {count for _, count in build("random-regular", nodes=20, degree=degree).graph.degree} == {degree}


def test_a_disconnected_draw_is_drawn_again_or_refused_or_kept():
    redrawn = build("erdos-renyi", nodes=30, probability=0.08)
    assert nx.is_connected(redrawn.graph)
    assert "earlier ones were disconnected" in redrawn.notes[0]
    with pytest.raises(InputError, match=r"100 draws, is disconnected, with \d+ components: .*topology.probability"):
        build("erdos-renyi", nodes=30, probability=0.01)
    kept = build("erdos-renyi", nodes=30, probability=0.01, allow_disconnected=True, weights="best-constant")
    assert kept.spectral_gap == 0
    assert "components" in kept.notes[0]
    kept.require_doubly_stochastic("dsgd")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("hypercube", {"nodes": 12}, "set nodes to 8 or 16"),
        ("grid", {"nodes": 13}, "set nodes to 12 or 14"),
        ("random-regular", {"nodes": 7, "degree": 3}, "set nodes to 6 or 8"),
        ("small-world", {"nodes": 4, "degree": 6}, "set nodes to 7"),
        ("barbell", {"nodes": 2000}, "at most 1,024 nodes"),
        ("erdos-renyi", {"nodes": 10_000, "probability": 0.5}, "limit is 1,000,000"),
        ("random-geometric", {"nodes": 10_000, "radius": 0.5}, "limit is 1,000,000"),
        ("exponential", {"nodes": 65_536}, "limit is 1,000,000"),
        ("one-peer-exponential", {"nodes": 62_501}, "limit is 1,000,000"),
        ("base", {"nodes": 60_000, "degree": 100}, "limit is 1,000,000"),
        ("ring", {"nodes": 65, "weights": "optimal"}, "at most 64 nodes"),
        ("exponential", {"weights": "lazy"}, "has its own weights"),
    ],
)
def test_impossible_graphs_are_refused_before_they_are_built(kind, options, message):
    with pytest.raises(InputError, match=message):
        TOPOLOGIES[kind](**options)


def shuffled(mixing):
    """The same spectrum, with no regular pattern to read it from."""
    order = np.random.default_rng(0).permutation(mixing.size)
    return Mixing([matrix[order][:, order] for matrix in mixing.matrices])


@pytest.mark.parametrize("kind", ["exponential", "one-peer-exponential", "base"])
def test_sparse_methods_find_directed_and_time_varying_gaps_on_10_000_nodes(kind):
    mixing = mixing_of(kind, 10_000)
    assert shuffled(mixing).spectral_gap == pytest.approx(mixing.spectral_gap, rel=1e-8)


def test_sparse_methods_find_the_tiny_gap_of_a_directed_ring():
    identity = sparse.eye_array(1500, format="csr")
    ring = Mixing([(identity + identity[np.roll(np.arange(1500), 1)]) / 2])
    assert shuffled(ring).spectral_gap == pytest.approx(1 - math.cos(math.pi / 1500), rel=1e-6)


def test_sparse_and_dense_methods_agree_on_an_unbalanced_directed_graph(monkeypatch):
    heard = sparse.eye_array(400) + nx.to_scipy_sparse_array(nx.gnp_random_graph(400, 0.03, seed=0, directed=True))
    matrix = sparse.diags_array(1 / heard.sum(axis=1)) @ heard
    monkeypatch.setattr("netsim.topologies.spectrum.DENSE_LIMIT", 100)
    assert Mixing([matrix]).modulus == pytest.approx(np.sort(np.abs(np.linalg.eigvals(matrix.toarray())))[-2])
