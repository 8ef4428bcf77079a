import numpy as np
import pytest

from netsim import InputError
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import PRESETS, NetworkModel
from netsim.hardware.routing import Network
from netsim.topologies import TOPOLOGIES
from tests.support import mixing_of, seconds_to_send

BACKBONE = """graph [
  node [ id 0 label "Quito" Latitude 0 Longitude -78 ]
  node [ id 1 label "Macapa" Latitude 0 Longitude -51 ]
  node [ id 2 label "Lima" ]
  node [ id 3 label "Cusco" ]
  edge [ source 0 target 1 LinkSpeedRaw 8000000.0 ]
  edge [ source 1 target 2 latency "7 ms" bandwidth "16 Mbit/s" ]
  edge [ source 2 target 3 ]
]"""
# 27 degrees of the equator, at 200 km a millisecond.
QUITO_TO_MACAPA = 27 / 360 * 40_030 / 200_000


@pytest.fixture
def backbone(tmp_path):
    (tmp_path / "backbone.gml").write_text(BACKBONE)
    return tmp_path / "backbone.gml"


def network(nodes=4, seed=0, kind="ring", **options):
    return NetworkModel(**options).graph(mixing_of(kind, nodes), seed)


def test_racks_share_an_oversubscribed_uplink():
    racks = {"fabric": "racks", "rack_size": 4, "oversubscription": 2, "latency": "5 ms", "bandwidth": "8 Mbit/s"}
    assert seconds_to_send([(0, 1), (1, 2), (2, 3), (3, 0)], 8, **racks) == pytest.approx(1.005)
    assert seconds_to_send([(0, 4)], 8, **racks) == pytest.approx(1.010)
    assert seconds_to_send([(0, 4), (1, 5), (2, 6), (3, 7)], 8, **racks) == pytest.approx(2.010)
    names = dict(network(7, **racks).nodes(data="name"))
    assert [names[vertex] for vertex in Network(network(7, **racks)).path(0, 6)] == [
        *(None, "rack 0", "core", "rack 1", None)
    ]


def test_a_file_overrides_the_scenario_as_a_fabric_and_as_a_topology(backbone):
    mixing, usual = TOPOLOGIES["file"](path=backbone).mixing(seed=0), {"latency": "2 ms", "bandwidth": "80 Mbit/s"}
    NetworkModel(latency="9 s", latency_spread=0.5).graph(mixing, seed=0)
    for graph in network(fabric=backbone, **usual), NetworkModel(**usual).graph(mixing, seed=0):
        links = [graph.edges[node, node + 1] for node in range(3)]
        assert [link["latency"] for link in links] == pytest.approx([QUITO_TO_MACAPA, 0.007, 0.002], rel=1e-4)
        assert [link["bandwidth"] for link in links] == [1e6, 2e6, 1e7]
        assert "take network.latency = 2 ms" in "\n".join(graph.graph["notes"])
    assert NetworkModel(fabric="switch", **usual).graph(mixing, seed=0).edges[0, 4]["bandwidth"] == 1e7


def test_nodes_take_the_named_sites_and_the_others_forward(backbone):
    graph = network(2, fabric=backbone, sites=["Lima", 0])
    assert list(graph.nodes(data="name")) == list(enumerate(["Lima", "Quito", "Macapa", "Cusco"]))
    seconds = seconds_to_send([(0, 1)], 2, fabric=backbone, sites=["Lima", 0])
    assert seconds == pytest.approx(1.007 + QUITO_TO_MACAPA, rel=1e-5)


def test_nodes_that_share_a_site_hang_off_its_router(backbone):
    graph = network(9, fabric=backbone, latency="2 ms")
    assert list(graph) == list(range(13))
    assert graph.nodes[Network(graph).path(0, 4)[1]]["name"] == "Quito"
    assert Network(graph).route(0, 4).latency == 0.002


def test_a_backbone_must_join_the_nodes(backbone):
    backbone.write_text(BACKBONE.replace("edge [ source 2 target 3 ]", ""))
    with pytest.raises(InputError, match=r"2 components: .*1 node \(Cusco\).*network.sites"):
        network(4, fabric=backbone)
    assert "disconnected" in "\n".join(network(3, fabric=backbone).graph["notes"])


@pytest.mark.parametrize("key", ["latency", "bandwidth", "uplink"])
def test_a_spread_is_seeded_and_keeps_to_its_bounds(key):
    def values(seed, spread):
        graph = network(200, seed, uplink="1 Mbit/s", **{f"{key}_spread": spread})
        return np.array([each[key] for each in (graph.nodes if key == "uplink" else graph.edges).values()])

    factors = values(1, 0.5) / values(1, 0)
    assert 0.5 <= factors.min() < 0.55 < 1.45 < factors.max() <= 1.5
    assert (values(1, 0.5) == values(1, 0.5)).all()
    assert (values(1, 0.5) != values(2, 0.5)).all()


def test_named_nodes_have_their_own_values(backbone):
    assert seconds_to_send([(2, 3)], 4, latency="0 s", node_uplink={"2": "4 Mbit/s"}) == pytest.approx(2)
    assert seconds_to_send([(2, 3)], 4, latency="0 s", node_downlink={"3": "2 Mbit/s"}) == pytest.approx(4)
    graph = network(fabric=backbone, node_latency={"Lima": "2 s", "3": "1 s"}, node_bandwidth={"Lima": "8 bit/s"})
    assert list(graph[2].values()) == [{"latency": 2, "bandwidth": 1}] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node_uplink": {"9": "1 Mbit/s"}}, "network.node_uplink: there is no node 9"),
        ({"node_uplink": {"Cusco": "1 Mbit/s"}}, "Cusco is not one of the nodes 0 to 1"),
        ({"sites": ["Limma"]}, "network.sites: .* did you mean 'Lima'"),
    ],
)
def test_an_unknown_node_is_refused(backbone, options, message):
    with pytest.raises(InputError, match=message):
        network(2, fabric=backbone, **options)


@pytest.mark.parametrize(
    ("fabric", "message"), [("swich", "did you mean 'switch'"), ("lan", 'preset = "lan"'), ("no.gml", "does not exist")]
)
def test_an_unknown_fabric_is_refused(fabric, message):
    with pytest.raises(InputError, match=message):
        NetworkModel(fabric=fabric)


def test_compute_speeds_differ_by_spread_and_by_name():
    fixed = ComputeModel(step_time="2 ms", spread=0.5, slowdown={"3": 10}).processors(50, seed=0)
    by_work = ComputeModel(speed="1 kFLOP/s", spread=0.5, slowdown={"3": 10}).processors(50, seed=0)
    times = [processor.duration(2) for processor in fixed]
    assert times == pytest.approx([processor.duration(2) for processor in by_work])
    assert times.pop(3) == 0.02
    assert 0.001 <= min(times) < 0.0012 < 0.0028 < max(times) <= 0.003
    with pytest.raises(InputError, match=r"compute\.slowdown: 3 is not one of the nodes 0 to 2"):
        ComputeModel(slowdown={"3": 10}).processors(3, seed=0)


@pytest.mark.parametrize("preset", PRESETS)
def test_other_keys_override_a_preset(preset):
    model = NetworkModel(preset=preset, latency="7 s")
    assert (model.latency, model.bandwidth.text) == (7, PRESETS[preset]["bandwidth"])
    assert f"the {preset} preset is overridden by latency = 7 s" in model.graph(mixing_of("ring", 4), 0).graph["notes"]
    assert set(PRESETS[preset]) <= set(NetworkModel.resets["preset"])


def test_a_network_survives_being_written_out(backbone):
    model = NetworkModel(preset="home", fabric=str(backbone), sites=["Lima", 0], node_uplink={"0": "1 Mbit/s"})
    assert NetworkModel(**model.model_dump(mode="json", exclude_none=True)) == model


@pytest.mark.parametrize("fabric", ["topology", "switch", "racks", "file"])
def test_every_fabric_carries_random_matchings_of_10_000_nodes_on_few_links(backbone, fabric):
    graph = network(10_000, kind="random-matching", fabric=backbone if fabric == "file" else fabric)
    assert list(graph) == list(range(len(graph)))
    assert len(graph.edges) < 11_000
    assert Network(graph).route(0, 9999).latency > 0
