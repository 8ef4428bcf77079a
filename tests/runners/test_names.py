"""The topology, the network and the data find each other by name."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from netsim.names import DATA, place_by_name
from runners import sim, topology
from runners.checkpoints.files import Checkpoint, newest_first
from runners.sweeps.jobs import replay_point, train_point
from runners.training.reporter import Reporter
from tests.support import sets, summary_of

FILES = {
    "star.csv": "source,target\nDE,NL\nDE,GR\n",
    "star_matrix.csv": ",DE,NL,GR\nDE,1/3,1/3,1/3\nNL,1/3,2/3,0\nGR,1/3,0,2/3\n",
    "backbone.csv": "source,target,latency\nNL,GR,900 ms\nGR,DE,30 ms\nDE,NL,10 ms\nDE,FR,1 ms\n",
    "pairs.csv": "source,target,rtt_ms\nNL,GR,1800\nGR,DE,60\nDE,NL,20\nFR,DE,2\nFR,NL,2\nFR,GR,2\n",
    "rows.csv": "site,x,y\n"
    + "".join(f"{site},{row},{row % 2}\n" for site, rows in [("GR", 8), ("NL", 16), ("DE", 24)] for row in range(rows)),
}
STAR = "topology={kind='file', path='star.csv'}"
SITES = 'network.sites=["NL", "GR", "DE"]', "network.bandwidth=1000 Gbit/s"
SILOS = "default", "data={path='rows.csv', silo='site', positive=1}", "steps=2", "compute.step_time=0 s"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def nodes_in(output):
    return re.findall(r"(?m)^node \d+ +(.*)", output.out)


@pytest.mark.parametrize("graph", [STAR, "topology={kind='matrix', path='star_matrix.csv'}"])
@pytest.mark.parametrize("fabric", ["backbone.csv", "pairs.csv"])
def test_a_hub_is_at_the_site_of_its_name(simulate, graph, fabric):
    def seconds(*more):
        summary = summary_of(simulate("consensus", graph, f"network.fabric={fabric}", *SITES, "steps=1", *more))
        assert summary["warnings"] == []
        return summary["time_s"]

    assert seconds() == pytest.approx(0.03, abs=1e-3)
    assert seconds("topology.match_names=false") == pytest.approx(0.9, abs=1e-3)


def test_silos_follow_the_topology_and_sites_follow_either(simulate, capsys):
    named = summary_of(simulate(*SILOS, STAR, "network.fabric=pairs.csv"))
    assert nodes_in(capsys.readouterr()) == [
        "DE, at DE, 18 rows of de",
        "NL, at NL, 12 rows of nl",
        "GR, at GR, 6 rows of gr",
    ]
    Path("renamed.csv").write_text(FILES["rows.csv"].replace("DE", "a").replace("NL", "b").replace("GR", "c"))
    simulate(*SILOS, STAR, "data.path=renamed.csv")
    assert nodes_in(capsys.readouterr()) == ["DE, 18 rows of a", "NL, 12 rows of b", "GR, 6 rows of c"]
    assert named["model_sha256"] != summary_of(simulate(*SILOS, STAR, "topology.match_names=false"))["model_sha256"]
    capsys.readouterr()
    simulate(*SILOS, "topology.nodes=3", "network.fabric=backbone.csv", *SITES)
    assert nodes_in(capsys.readouterr()) == ["de, at DE, 18 rows", "gr, at GR, 6 rows", "nl, at NL, 12 rows"]


def test_a_search_puts_the_nodes_where_their_silos_are(simulate, monkeypatch, capsys):
    monkeypatch.setattr("runners.plotting.topology.draw_graph", lambda *_: None)
    settings = *SILOS[1:], "topology.nodes=3", "network.fabric=pairs.csv"
    assert topology.main(["default", *sets(*settings), "--search", "--message-size=1kB", "--save-edges=found.csv"]) == 0
    capsys.readouterr()
    simulate("default", *settings, "topology.kind=file", "topology.path=found.csv")
    assert [row[:15] for row in nodes_in(capsys.readouterr())] == [
        "DE, at DE, 18 r",
        "GR, at GR, 6 ro",
        "NL, at NL, 12 r",
    ]


def test_a_ranking_says_that_it_puts_other_graphs_on_the_named_ones_sites(monkeypatch, capsys):
    monkeypatch.setattr("runners.plotting.topology.draw_ranking", lambda *_: None)
    assert topology.main(["--ranking", "--graph=star.csv", "--network=pairs.csv"]) == 0
    assert "built-in graphs have their nodes where DE, NL, GR are" in capsys.readouterr().err


def test_a_replayed_point_is_placed_as_a_trained_one(simulate):
    settings = *SILOS[1:], "topology={kind='star', nodes=3}", "checkpoint_every=0"
    Path("other.csv").write_text(FILES["pairs.csv"].replace("GR", "EL"))
    source, point = (simulate("default", *settings, f"network.fabric={name}.csv") for name in ("other", "pairs"))
    alone = summary_of(point)
    assert train_point(source, "cpu", True, Reporter) is replay_point(point, source, Reporter) is None
    trained, replayed = summary_of(source), summary_of(point)
    assert "gr takes EL" in trained["warnings"][-1]
    assert replayed["replayed_from"]
    assert (replayed["time_s"], replayed["warnings"]) == (alone["time_s"], alone["warnings"])


@pytest.mark.parametrize(
    ("names", "places", "expected", "warning"),
    [
        ("a b c", "c x a", [2, 1, 0], "only 2 of 3 nodes, so b takes x"),
        ("a b", "x y", [0, 1], ""),
        ("far b", "x y", [0, 1], "only 0 of 2 nodes, so far takes x, b takes y"),
        ("Sao-Paulo b", "x B sao_paulo", [2, 1], ""),
        ("a A a", "A a a", [1, 0, 2], ""),
        ("0 1 2", "1 2 3", [0, 1, 2], ""),
    ],
)
def test_names_that_match_in_part_are_warned_of(names, places, expected, warning):
    placement = place_by_name(len(expected), [names.split()], places.split(), DATA, ["Far"])
    assert placement.places == expected
    assert [warning in each for each in placement.warnings] == [True] * bool(warning)


def test_a_plan_lists_few_of_many_nodes(capsys):
    assert sim.main(["consensus", *sets("topology.nodes=40", "network.preset=world"), "--dry-run"]) == 0
    assert nodes_in(capsys.readouterr())[7:] == ["at Cape Town", "at Cape Town (the 31 before it are not shown)"]


@pytest.mark.parametrize("settings", [(*SILOS, STAR), ("consensus", STAR, "network.fabric=pairs.csv", *SITES)])
def test_a_released_run_goes_on_only_where_it_was_placed(settings, capsys):
    def resume(*more):
        return sim.main([settings[0], *sets(*settings[1:], *more), "--out=run", "--resume", "--device=cpu"])

    in_turn = "topology.match_names=false"
    assert resume("steps=2", in_turn) == 0
    shutil.copytree("run", "unchanged")
    checkpoint = Checkpoint.read(newest_first(Path("run"))[0])
    del checkpoint.header.settings["read"], checkpoint.header.settings["topology"]["match_names"]
    checkpoint.write(Path("run"))
    assert resume("steps=4") == 2
    assert "topology.match_names = false" in capsys.readouterr().err
    assert resume("steps=4", in_turn) == 0
    assert sim.main(["unchanged/scenario.toml", *sets("steps=4"), "--resume", "--device=cpu"]) == 0
    np.testing.assert_equal(
        *([summary_of(run)[key] for key in ("model_sha256", "time_s")] for run in ("run", "unchanged"))
    )
