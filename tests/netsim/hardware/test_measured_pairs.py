import csv
import itertools
import tomllib

import pandas as pd
import pytest

import gossiplab
from netsim import InputError
from netsim.hardware.network_model import NetworkModel
from runners import topology
from tests.support import mixing_of, seconds_to_send

# From a to c, the way through b would be quicker.
LONG = "source,target,rtt_ms,mbit_per_s\na,b,10,8\nb,a,30,80\na,c,400,4\nb,c,20.5,16\n"
SQUARE = "rtt_ms,a,b,c\na,0,10,400\nb,30,0,20.5\nc,400,20.5,0\n"
RATES = "Mbit/s,C,B,A\nA,4,8,\nB,16,,80\n"
ONE_WAY = {(0, 1): 0.005, (1, 0): 0.015, (0, 2): 0.2, (2, 0): 0.2, (1, 2): 0.01025, (2, 1): 0.01025}
BYTES_A_SECOND = {(0, 1): 1e6, (1, 0): 1e7, (0, 2): 5e5, (2, 0): 5e5, (1, 2): 2e6, (2, 1): 2e6}


@pytest.fixture
def file(tmp_path):
    def write(text, name="pairs.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def network(path, nodes=3, **keys):
    return NetworkModel(fabric=path, **keys).graph(mixing_of("ring", nodes), seed=0)


def links(graph, measure):
    return {(source, target): value for source, target, value in graph.edges(data=measure)}


def test_each_direction_of_each_pair_has_its_own_direct_link(file):
    path = file(LONG)
    for pair, latency in ONE_WAY.items():
        assert seconds_to_send([pair], 3, fabric=path) == pytest.approx(latency + 1e6 / BYTES_A_SECOND[pair])
    assert seconds_to_send(list(ONE_WAY), 3, fabric=path) == pytest.approx(2.2)
    assert seconds_to_send([(1, 0)], 3, fabric=path, node_uplink={"b": "2 Mbit/s"}) == pytest.approx(4.015)
    assert links(network(path, node_latency={"c": "1 s"}), "latency") == {
        pair: 1 if 2 in pair else latency for pair, latency in ONE_WAY.items()
    }


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (LONG, {}),
        ("Measured in May\n\n" + LONG.replace(",", ";").replace(".", ",") + LONG.split()[0].replace(",", ";"), {}),
        (LONG.replace("source,target,rtt_ms,mbit_per_s", "src_region,dst_region,pingMs,BANDWIDTH_MBPS"), {}),
        (LONG.replace("source,target,rtt_ms", "here,there,latency_rtt_ms"), {}),
        (LONG.replace("rtt_ms", "latency_ms"), {"times": "round-trip"}),
        (LONG.replace("rtt_ms", "t"), {"latency_column": "t", "times": "round-trip", "latency_unit": "ms"}),
        (LONG.replace("mbit_per_s", "mb/s"), {"bandwidth_unit": "Mbit/s"}),
        ("a,b,one way,MB/s\na,b,5 ms,1\nb,a,15ms,10\nc,a,0.2 s,.5\nc,b,10250 us,2\n", {}),
        (SQUARE, {"bandwidth_table": RATES}),
        (SQUARE.replace("a,0,", "a,-,").replace(",", "\t"), {"bandwidth_table": LONG}),
        (SQUARE.removeprefix("rtt_ms,"), {"times": "round-trip", "latency_unit": "ms", "bandwidth_table": RATES}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_spelling_gives_the_same_links(file, text, keys):
    if "bandwidth_table" in keys:
        keys = keys | {"bandwidth_table": file(keys["bandwidth_table"], "rates.csv")}
    graph = network(file(text), **keys)
    assert links(graph, "latency") == pytest.approx(ONE_WAY)
    assert links(graph, "bandwidth") == pytest.approx(BYTES_A_SECOND)


def test_a_lower_triangle_is_enough_and_the_scenario_gives_the_rates(file):
    graph = network(file("owd_ms a b c\na\nb 5\nc 7 9\n"), bandwidth="8 Mbit/s")
    assert [graph.edges[pair]["latency"] for pair in ((0, 1), (2, 0), (1, 2))] == [0.005, 0.007, 0.009]
    assert set(links(graph, "bandwidth").values()) == {1e6}


def test_a_square_table_of_plain_latencies_is_one_way_and_says_so(file):
    text = ",a,b,c\na,0,5 ms,7 ms\nb,6 ms,0,9 ms\nc,7 ms,9 ms,0\n"
    graph = network(file(text))
    assert [graph.edges[pair]["latency"] for pair in ((0, 1), (1, 0), (1, 2))] == [0.005, 0.006, 0.009]
    assert any("read as one way" in note and "network.times" in note for note in graph.graph["notes"])
    with pytest.raises(InputError, match=r"network\.times"):
        network(file(text, "aws_rtt.csv"))


def test_nodes_in_one_region_take_its_diagonal_or_else_the_scenarios_link(file):
    keys = {"fabric": file(LONG + "b,b,2,800\n"), "sites": ["b", "a"], "latency": "3 ms", "bandwidth": "40 Mbit/s"}
    assert seconds_to_send([(0, 2)], 4, **keys) == pytest.approx(0.001 + 0.01)
    assert seconds_to_send([(1, 3)], 4, **keys) == pytest.approx(0.003 + 0.2)
    assert seconds_to_send([(1, 0), (3, 2)], 4, **keys) == pytest.approx(0.005 + 1)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (LONG.replace("rtt", "delay"), {}, r"round trips.*network\.times"),
        ("# by ping\n" + SQUARE.removeprefix("rtt_ms"), {"latency_unit": "ms"}, r"network\.times"),
        ("Round-trip times\n" + SQUARE.replace("rtt", "latency"), {}, r"network\.times"),
        (LONG, {"times": "one-way"}, "but .* says 'rtt_ms'"),
        (LONG.replace("_ms", ""), {}, r"line 2, from a to b: the latency '10' has no unit.*latency_unit"),
        (LONG.replace("mbit_per_s", "mb/s"), {}, "bandwidth_unit"),
        (LONG.replace("mbit_per_s", "ping_ms"), {}, "several columns hold a latency"),
        (LONG, {"latency_column": "rtt"}, "no column 'rtt'; did you mean 'rtt_ms'"),
        (LONG.replace("a,c,400,4\n", ""), {}, "no latency above 0 between a and c"),
        (LONG.replace(",4\n", ",\n"), {}, "no bandwidth above 0 between a and c"),
        (LONG + "a,b,11,8\n", {}, "line 6: .* is 11 here and 10 on line 2"),
        (LONG.replace("400", "-1"), {}, "line 4, from a to c: must be zero or more"),
        (LONG.replace("400", "slow"), {}, "line 4, from a to c: 'slow' is not"),
        (LONG.replace("20.5", '"1,400"'), {}, "line 5, from b to c: '1,400' leaves the decimal mark in doubt"),
        (LONG, {"decimal": ","}, "line 5, from b to c: '20.5' does not fit network.decimal"),
        (LONG.replace(",", ";").replace("20.5", "1.200"), {}, "line 5, from b to c: '1.200' leaves"),
        (LONG.replace(",400", ""), {}, "line 4: 3 cells under 4 columns"),
        ("rtt_ms a b c\na 10 400\nb 20\nc\n", {}, "line 2: 3 cells under 4 columns"),
        ("0,1\n1,0\n", {"times": "one-way"}, "is no table of pairs"),
        (LONG.replace("a,", "Tokyo,"), {"sites": ["Tokio"]}, "did you mean 'Tokyo'"),
        (LONG, {"nodes": 1025}, "at most 1,024 nodes"),
        (LONG + "".join(f"a,r{n},1,1\n" for n in range(1022)), {}, "limit of 1,024 regions"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_is_in_doubt_is_refused(file, text, keys, message):
    with pytest.raises(InputError, match=message):
        network(file(text), **keys)


def test_the_rows_of_regions_that_are_not_chosen_may_hold_anything(file):
    graph = network(file(LONG + "a,d,slow,1\na,d,7,2\n"), sites=["a", "b", "c"])
    assert links(graph, "latency") == pytest.approx(ONE_WAY)


def test_an_edge_list_stays_a_backbone(file):
    graph = network(file("source,target,latency_ms,rtt_ms\na,b,5,1\nb,c,7,1\n"))
    assert links(graph, "latency") == {(0, 1): 0.005, (1, 2): 0.007}
    assert any("set network.times" in note for note in graph.graph["notes"])


@pytest.mark.parametrize(
    ("name", "column", "keys"), [("skyplane", "rtt_avg_ms", {}), ("dtfm", "delay_ms", {"times": "round-trip"})]
)
def test_published_tables_give_each_of_their_pairs(shared, name, column, keys):
    path = shared(f"data/networks/{name}_regions.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    ends = [tuple(row.values())[:2] for row in rows]
    sites = sorted(set(itertools.chain(*ends)))
    graph = network(path, len(sites), sites=sites, **keys)
    for row, (source, target) in zip(rows, ends, strict=True):
        expected = {"latency": float(row[column]) / 2000, "bandwidth": float(row["gbit_per_s"]) * 1e9 / 8}
        assert graph.edges[sites.index(source), sites.index(target)] == pytest.approx(expected)


WORLD = {
    "Virginia": "us-east-1",
    "Frankfurt": "eu-central-1",
    "Tokyo": "ap-northeast-1",
    "Oregon": "us-west-2",
    "Mumbai": "ap-south-1",
    "Sao Paulo": "sa-east-1",
    "Sydney": "ap-southeast-2",
    "Cape Town": "af-south-1",
}


def test_the_world_preset_rounds_what_was_measured(shared):
    measured = pd.read_csv(shared("data/networks/skyplane_regions.csv"), index_col=["source", "target"])
    graph = NetworkModel(preset="world").graph(mixing_of("ring", 8), seed=0)
    assert graph.number_of_edges() == 56
    for source, target, link in graph.edges(data=True):
        a, b = (f"aws:{WORLD[graph.nodes[node]['name']]}" for node in (source, target))
        both_ways = measured.loc[[(a, b), (b, a)]].mean()
        assert link["latency"] * 2000 == pytest.approx(both_ways["rtt_avg_ms"], abs=2.5)
        assert link["bandwidth"] * 8e-9 == pytest.approx(both_ways["gbit_per_s"], abs=0.05)


def test_nodes_take_the_worlds_regions_in_turn_or_by_name():
    graph = NetworkModel(preset="world").graph(mixing_of("ring", 10), seed=0)
    assert [name for _, name in graph.nodes(data="name")] == [*WORLD, "Virginia", "Frankfurt"]
    chosen = {"preset": "world", "sites": ["Sydney", "Cape Town"]}
    assert seconds_to_send([(0, 1)], 3, **chosen) == pytest.approx(0.405 / 2 + 8e6 / 1.1e9)
    assert seconds_to_send([(0, 2)], 3, **chosen) == pytest.approx(0.0005 + 8e6 / 5e9)
    with pytest.raises(InputError, match="did you mean 'Tokyo'"):
        NetworkModel(preset="world", sites=["Tokio"]).graph(mixing_of("ring", 3), seed=0)


def test_a_run_on_the_world_preset_stores_no_path(tmp_path):
    run = gossiplab.run("consensus", network="world", steps=2, out=tmp_path / "run")
    stored = tomllib.loads((run.path / "scenario.toml").read_text())["network"]
    assert (stored["preset"], stored["fabric"]) == ("world", "world")


def test_the_topology_command_times_a_round_by_its_slowest_pair(file, tmp_path, capsys):
    options = ["--nodes", "2", "--message-size", "1MB", "--set", 'network.sites=["c", "a"]']
    assert topology.main(["--network", str(file(LONG)), *options, "-o", str(tmp_path / "figure.png")]) == 0
    assert "seconds a round      2.2 s" in capsys.readouterr().out


def test_a_run_on_dataframes_resumes_in_a_moved_folder_until_its_rates_change(tmp_path):
    times = pd.DataFrame([[0, 100], [100, 0]], ["x", "y"], ["x", "y"])
    rates = pd.DataFrame({"from": ["x"], "to": ["y"], "MB/s": [0.004]})
    tables = {"fabric": times, "times": "round-trip", "latency_unit": "ms", "bandwidth_table": rates}
    run = gossiplab.run("consensus", topology={"nodes": 2}, network=tables, steps=2, out=tmp_path / "first")
    a_step = run.summary["time_s"] / 2
    assert a_step == pytest.approx(0.05 + 4000 / 4000, abs=0.002)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    longer = gossiplab.run(moved / "scenario.toml", steps=3, out=moved, resume=True)
    assert longer.summary["time_s"] == pytest.approx(3 * a_step)
    (path,) = (path for path in (moved / "inputs").iterdir() if "MB/s" in path.read_text())
    path.write_text(path.read_text().replace("0.004", "0.008"))
    with pytest.raises(InputError, match=r"network\.bandwidth_table"):
        gossiplab.run(moved / "scenario.toml", steps=4, out=moved, resume=True)
