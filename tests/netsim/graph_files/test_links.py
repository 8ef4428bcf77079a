"""The times of messages over graph files, against sums by hand."""

from decimal import Decimal

import networkx as nx
import numpy as np
import pytest

import gossiplab
from netsim import InputError
from netsim.graph_files.markup import as_graphml
from netsim.hardware.network_model import NetworkModel
from netsim.topologies import TOPOLOGIES
from tests.support import seconds_to_send

GRAPHML = '<graphml>{}<graph edgedefault="{}"><node id="0"/><node id="1"/>{}</graph></graphml>'
WRITERS = {
    "gml": nx.write_gml,
    "graphml": nx.write_graphml,
    "braces": nx.write_edgelist,
    "csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, index=False),
    "python": lambda graph, path: path.write_bytes(as_graphml(graph)),
}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "graph").write_text(text, encoding="utf-8")
        return tmp_path / "graph"

    return write


def network(path, topology=None, **keys):
    return NetworkModel(**keys).graph(TOPOLOGIES["file"](path=path, **topology or {}).mixing(seed=0), seed=0)


def uneven_pair():
    graph = nx.MultiDiGraph()
    for source, target, latency, rate in (0, 1, 5, 80), (1, 0, 1, 4), (1, 0, 7, 8), (0, 1, 1, 40):
        graph.add_edge(source, target, latency=f"{latency} ms", bandwidth=f"{rate} Mbit/s")
    return graph


@pytest.mark.parametrize("writer", WRITERS)
def test_each_direction_keeps_the_fastest_of_its_own_links(tmp_path, writer):
    WRITERS[writer](uneven_pair(), path := tmp_path / "graph")
    for directed in True, False:
        assert dict(network(path, {"directed": directed}).edges) == {
            (0, 1): {"latency": 0.005, "bandwidth": 1e7},
            (1, 0): {"latency": 0.007, "bandwidth": 1e6},
        }
    assert seconds_to_send([(0, 1)], 2, fabric=path) == pytest.approx(0.105)
    assert seconds_to_send([(1, 0)], 2, fabric=path) == pytest.approx(1.007)
    assert seconds_to_send([(1, 0)], 2, fabric=path, sites=[1, 0]) == pytest.approx(0.105)
    assert seconds_to_send([(3, 0)], 4, fabric=path, latency="2 ms") == pytest.approx(1.009)
    assert seconds_to_send([(1, 0)], 2, fabric=path, directed=False) == pytest.approx(0.105)


def test_a_round_on_a_directed_graph_from_python_waits_for_the_slow_direction(tmp_path):
    settings = {"algorithm": {"name": "consensus", "size": 250_000}, "steps": 1, "out": tmp_path / "run"}
    assert gossiplab.run(topology=uneven_pair(), **settings).summary["time_s"] == pytest.approx(1.007)


def test_an_edge_list_with_some_edges_both_ways_names_both_readings(file):
    path = file("source,target,bandwidth_Mbps\n0,1,80\n1,0,8\n1,2,16\n2,0,24\n")
    merged = network(path)
    assert merged.edges[1, 0]["bandwidth"] == 1e7
    assert any("parallel" in note and "network.directed = true" in note for note in merged.graph["notes"])
    for keys in {"directed": True}, {"topology": {"directed": True}}, {"fabric": path, "directed": True}:
        graph = network(path, **keys)
        assert [graph.edges[pair]["bandwidth"] for pair in ((0, 1), (1, 0), (1, 2), (2, 1))] == [1e7, 1e6, 2e6, 2e6]


def test_a_directed_file_whose_directions_agree_draws_one_spread_for_both(tmp_path):
    nx.write_gml(nx.cycle_graph(3).to_directed(), tmp_path / "directed")
    nx.write_gml(nx.cycle_graph(3), tmp_path / "plain")
    directed, plain = (network(tmp_path / name, latency_spread=0.5) for name in ("directed", "plain"))
    assert dict(directed.edges) == dict(plain.edges)


@pytest.mark.parametrize("time", ["latency_ms", "owd_ms"], ids=["backbone", "pairs"])
@pytest.mark.parametrize(
    ("row", "keys", "latency_ms", "megabits"),
    [
        ("A;B;2,5;1.000", {}, 2.5, 1000),
        ("A\tB\t2,5\t1.000", {}, 2.5, 1000),
        ("A B 2,5 1.000", {}, 2.5, 1000),
        ('A,B,"2,5",1.000', {}, 2.5, 1000),
        ("A;B;1,250;1.000,5", {}, 1.25, 1000.5),
        ("A;B;0,125 ms;1.000 kbit/s", {}, 0.125, 1),
        ("A;B;1,5E+00;1\N{NO-BREAK SPACE}000", {}, 1.5, 1000),
        ('A,B,2.5,"1,000"', {}, 2.5, 1000),
        ("A;B;2.5;1.000", {}, 2.5, 1),
        ("A,B,2,1.000", {}, 2, 1),
        ("A;B;2;1.000", {"decimal": ","}, 2, 1000),
        ("A;B;2;1.000", {"decimal": "."}, 2, 1),
    ],
)
def test_a_files_numbers_have_one_decimal_mark(file, time, row, keys, latency_ms, megabits):
    path = file(row[1].join(["source", "target", time, "bandwidth_Mbps"]) + "\n" + row)
    assert seconds_to_send([(0, 1)], 2, fabric=path, **keys) == pytest.approx(latency_ms / 1000 + 8 / megabits)


def test_a_lone_point_between_semicolons_is_a_decimal_one_with_a_note(file):
    graph = network(file("source;target;latency_ms\n0;1;1.250\n"))
    assert graph.edges[0, 1]["latency"] == 0.00125
    assert any("1.250 if that is a point, and 1250 if" in note for note in graph.graph["notes"])


@pytest.mark.parametrize(
    "heading",
    ["BANDWIDTH_MBPS", "Bandwidth (Mbit/s)", "bandwidth_mbit_per_s", "bandwidth [Mb/s]", "bandwidth_avg_mbps"],
)
def test_a_rates_unit_is_found_in_its_heading(file, heading):
    path = file(f"SOURCE,TARGET,LATENCY_MSEC,{heading}\n0,1,5,8\n")
    assert network(path).edges[0, 1] == {"latency": 0.005, "bandwidth": 1e6}


@pytest.mark.parametrize(
    ("text", "message", "keys"),
    [
        (
            "source,target,latency\n0,1,5\n",
            "line 2: latency: .*no unit.*latency_ms.*latency_unit",
            {"latency_unit": "s"},
        ),
        ("source,target,bandwidth_mb/s\n0,1,5\n", "line 2: .*bandwidth_unit", {"bandwidth_unit": "B/s"}),
        ("source,target,bandwidth_mbit\n0,1,5\n", "line 2: .*bandwidth_unit", {"bandwidth_unit": "B/s"}),
        ("source;target;latency_s\n0;1;5,000\n", "line 2: .*5000 if .* 5.000 if .*network.decimal", {"decimal": ","}),
        ("source,target,latency,latency_ms\n0,1,5 ms,6\n", "line 2: .*latency twice", None),
        ("source,target,latency\n0,1,low\n", "line 2: latency: 'low' is not", None),
        (
            "graph [ node [ id 0 lat 95 lon 0 ] node [ id 1 lat 0 lon 0 ] edge [ source 0 target 1 ] ]",
            "node 0: .* not degrees",
            None,
        ),
    ],
)
def test_doubtful_links_stop_only_the_runs_that_use_them(file, text, message, keys):
    path = file(text)
    with pytest.raises(InputError, match=f"graph, {message}"):
        network(path)
    assert network(path, fabric="switch").edges[0, 2]["latency"] == 0.0005
    if keys:
        assert 5 in network(path, **keys).edges[0, 1].values()


@pytest.mark.parametrize(
    "text",
    [
        "source,target,latency_ms,latency_std,latency_min,latency_max_ms,bandwidth_use,note,note\n0,1,5,1,2,9,0.4,a,b\n",
        "source,target,latency_min_ms,latency_avg_ms,latency_jitter,bandwidth_used_mbps\n0,1,2,5,1 ms,3\n",
        "source,target,latency,latency_ms\n0,1,0.005 s,5\n0,0,own,\n",
        "0 1 {'latency': '5 ms', 'via': array([1., 2.]), 'cost': inf, 'owner': <Team at 0x7f>, 'bandwidth': nan}\n",
        'graph [ node [ id 0 lat 512 lon "?" ] node [ id 1 lat 0 lon 0 ] edge [ source 0 target 1 latency "5 ms" ] ]',
        GRAPHML.format(
            '<key id="latency_ms"><default>5</default></key><key id="w" for="edge" attr.name="w" attr.type="double"/>'
            '<key id="v" for="edge" attr.name="v" attr.type="vector_float"/>',
            "undirected",
            '<edge source="0" target="1"><data key="w">n/a</data><data key="v">1, 2</data></edge>',
        ),
    ],
)
def test_attributes_that_are_not_used_may_hold_anything(file, text):
    assert network(file(text), bandwidth="1 B/s").edges[0, 1] == {"latency": 0.005, "bandwidth": 1}


def test_so_may_those_of_a_graph_from_python(tmp_path):
    graph = nx.Graph([(0, 1, {"latency_ms": Decimal(5), "colour": "\x1b[31m", "id": 10**400, "via": np.ones(2)})])
    (tmp_path / "graph").write_bytes(as_graphml(graph))
    assert network(tmp_path / "graph").edges[0, 1]["latency"] == 0.005


def test_parallel_edges_with_one_id_are_all_read(file):
    edge = '<edge id="e" source="0" target="1"><data key="bandwidth">{} B/s</data></edge>'
    path = file(GRAPHML.format('<key id="bandwidth"/>', "undirected", edge.format(9) + edge.format(2)))
    assert network(path).edges[0, 1]["bandwidth"] == 9
