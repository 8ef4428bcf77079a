"""`topology --search` and `--place`, against brute force and against the runs that they stand for."""

import itertools
import shlex
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from netsim.graph_files.edge_lists import as_edge_list
from netsim.graph_files.graphs import read_graph
from netsim.topologies.mixing import Mixing
from netsim.topologies.weights import weigh
from runners import topology
from runners.forecasting.estimates import rounds_to_consensus
from runners.forecasting.forecast import follow_decay, forecast
from runners.forecasting.search import Search
from runners.forecasting.small_graphs import connected_graphs
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from tests.runners.test_topology import rows
from tests.support import sets


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("runners.plotting.topology.draw_graph", lambda *_: None)
    monkeypatch.setattr("runners.forecasting.search.MOST_STEPS", 120)


@pytest.fixture
def find(capsys):
    """Returns the command's verdict, and the scenarios that it says to run."""

    def run(flags, *settings):
        assert topology.main([*flags.split(), "--message-size=10MB", *sets(*settings)]) == 0
        shown = rows(capsys.readouterr())
        lines = [shlex.split(line)[1::2] for label, line in shown.items() if label.startswith("to run")]
        return shown["search"], *(scenario_of(*settings, *overrides) for overrides in lines)

    return run


def scenario_of(*settings):
    return load_scenario(BUNDLED / "consensus.toml", settings)


def seconds(scenario, mixing=None):
    mixing = mixing or scenario.topology.mixing(0)
    hardware = scenario.network.graph(mixing, 0), scenario.compute.processors(mixing.size, 0)
    return forecast("", mixing, *hardware, 10**7, 1e-3).seconds


def without_annealing(monkeypatch):
    """On so few nodes it finds the best by itself, and would hide a bound that rules out too much."""
    monkeypatch.setattr(Search, "_anneal", lambda *_: [])
    monkeypatch.setattr(Search, "_polish", lambda *_: None)


@pytest.mark.parametrize(
    ("nodes", "degree", "settings"),
    [
        (5, 2, ["network.preset=world"]),
        (4, 3, ["network.preset=world", "network.uplink=200 Mbit/s", "network.uplink_spread=0.9"]),
        (4, 2, ["network.preset=datacentre", "network.rack_size=2", "network.oversubscription=20"]),
        (
            4,
            2,
            [
                "network.preset=wan",
                "compute.step_time=0.1 s",
                "compute.slowdown={1=3}",
                "network.node_latency={2='1 s'}",
            ],
        ),
    ],
)
def test_a_search_matches_brute_force(find, monkeypatch, nodes, degree, settings):
    without_annealing(monkeypatch)
    base, times = scenario_of(*settings, f"topology.nodes={nodes}"), []
    pairs = list(itertools.combinations(range(nodes), 2))
    for edges in itertools.chain(*(itertools.combinations(pairs, count) for count in range(nodes - 1, 7))):
        graph = nx.Graph(edges)
        if len(graph) == nodes and nx.is_connected(graph) and max(dict(graph.degree).values()) <= degree:
            adjacency = nx.to_scipy_sparse_array(graph, range(nodes))
            times.append(seconds(base, Mixing([weigh(adjacency, "metropolis")])))
    verdict, found, *_ = find(f"--search --degree {degree}", *settings, f"topology.nodes={nodes}")
    assert (verdict[:9], seconds(found)) == ("no static", pytest.approx(min(times), rel=1e-9))


@pytest.mark.parametrize("kind", ["tree", "exponential", "base"])
def test_a_placement_matches_the_best_order_of_the_sites(find, monkeypatch, kind):
    without_annealing(monkeypatch)
    settings = "network.preset=world", "topology.nodes=4", f"topology.kind={kind}"
    base, orders = scenario_of(*settings), itertools.permutations(range(4))
    networks = (base.network.model_copy(update={"sites": list(order)}) for order in orders)
    best = min(seconds(base.model_copy(update={"network": network})) for network in networks)
    assert seconds(find("--place", *settings)[1]) == pytest.approx(best, rel=1e-9)
    assert best < seconds(base)


def test_a_larger_search_repeats_keeps_its_degree_and_beats_the_built_in_graphs(find):
    settings = "network.preset=world", "topology.nodes=10", "network.latency_spread=0.5", "network.sites=[7,1,2,6,4]"
    verdict, found, schedule = find("--search --degree 3 --save-edges a.csv", *settings)
    find("--search --degree 3 --save-edges b.csv", *settings)
    assert "may be a faster" in verdict
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert max(dict(found.topology.mixing(0).graph.degree).values()) == 3
    for kind in "'ring'", "'tree'", "'grid'", "'random-regular', degree=3":
        assert seconds(found) < seconds(scenario_of(*settings, f"topology={{kind={kind}, nodes=10}}"))
    assert seconds(schedule) < seconds(scenario_of(*settings, "topology.kind=base", "topology.degree=3"))


def test_every_candidate_meets_the_same_losses(capsys):
    assert topology.main(["--search", "--nodes=3", "--network=wan", *sets("network.loss=0.3")]) == 0
    shown = rows(capsys.readouterr())
    assert shown["found"] == shown["complete"]


def test_all_shapes_are_listed_once():
    # Sequence A001349 of the OEIS.
    assert [len(connected_graphs(nodes, 7)) for nodes in range(1, 9)] == [1, 1, 2, 6, 21, 112, 853, 11117]
    atlas = [graph for graph in nx.graph_atlas_g() if len(graph) == 7 and max(dict(graph.degree).values()) <= 3]
    assert len(connected_graphs(7, 3)) == sum(map(nx.is_connected, atlas))


@pytest.mark.parametrize("rule", ["metropolis", "lazy", "max-degree", "best-constant"])
def test_the_quick_count_of_rounds_is_the_forecasts(rule):
    graphs = connected_graphs(5, 4)
    mixings = (Mixing([weigh(sparse.csr_array(graph * 1), rule)], laziness=0.2) for graph in graphs)
    expected = [follow_decay(mixing, 1e-3).rounds for mixing in mixings]
    # The forecast extends a decay that has nearly settled, which now and then adds a round.
    excess = expected - np.ceil(rounds_to_consensus(graphs, rule, 0.2, 1e-3))
    assert set(excess) <= {0, 1}
    assert excess.mean() < 0.1


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["Sao Paulo", "a, b", "z:1"], True),
        (["a", "a", "b"], False),
        (["a", "#b", "c"], False),
        (["=1", "b", "c"], False),
    ],
)
def test_an_edge_list_keeps_the_ranks_and_such_names_as_it_can(names, kept):
    (path := Path("edges.csv")).write_text(as_edge_list([(1, 2), (0, 2)], names)[0])
    graph = read_graph(path).graph
    assert sorted(graph.edges) == [(0, 2), (1, 2)]
    assert [name for _, name in graph.nodes(data="name")] == (names if kept else ["0", "1", "2"])
