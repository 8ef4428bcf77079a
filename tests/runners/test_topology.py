import itertools
import math
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from runners import topology
from runners.forecasting.forecast import diameter, follow_decay, forecast
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from runners.storage.results import METRICS, RunFolder
from tests.support import mixing_of

UNEVEN = ["network.preset=home", "network.uplink_spread=0.5", "compute.step_time=20 ms", "compute.spread=0.5"]


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert topology.main(line.split()) == status
        return capsys.readouterr()

    return run


def rows(output):
    return dict(re.split(r"\s{2,}", line, maxsplit=1) for line in output.out.splitlines() if line)


def test_a_graph_is_described_and_drawn(command, tmp_path):
    shown = rows(command("--kind ring --nodes 8 --message-size 1MB --set network.bandwidth=8Mbit/s"))
    assert (shown["degree"], shown["diameter"], shown["spectral gap"]) == ("2", "4", "0.19526")
    assert (shown["bytes a round"], shown["seconds a round"]) == ("16.00 MB", "1.005 s")
    assert (tmp_path / shown["figure"]).read_bytes().startswith(b"\x89PNG")


def test_a_time_varying_graph_is_described_by_its_period(command, tmp_path):
    shown = rows(command("--kind one-peer-exponential --nodes 4 -o graph.svg"))
    assert (shown["degree"], shown["spectral gap"]) == ("1 in a round", "1 over 2 rounds")
    assert shown["rounds to consensus"] == "2"
    assert (tmp_path / "graph.svg").exists()


def test_a_disconnected_file_never_reaches_consensus(command, tmp_path):
    (tmp_path / "two.txt").write_text("a b\nb c\nd e\n")
    assert "2 components" in command("--graph two.txt", status=2).err
    shown = rows(command("--graph two.txt --set topology.allow_disconnected=true"))
    assert (shown["diameter"], shown["time to consensus"]) == ("infinite", "never")


def test_the_best_topology_depends_on_the_message(command):
    def ranking(message):
        output = command(f"--ranking --nodes 12 --network home --message-size {message}")
        assert "hypercube is left out" in output.err
        assert "overridden" not in output.err
        return [line.split()[0] for line in output.out.split("\n\n")[1].splitlines()[1:]]

    assert ranking("100B")[0] == "complete"
    assert ranking("45MB")[0] == "base"


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ring", []),
        ("star", ["network.fabric=switch"]),
        ("tree", UNEVEN),
        ("exponential", ["network.fabric=racks", "network.rack_size=4"]),
        ("base", UNEVEN),
        ("random-matching", UNEVEN),
    ],
)
def test_the_forecast_matches_a_consensus_run(simulate, kind, settings):
    overrides = [f"topology.kind={kind}", "topology.nodes=12", "algorithm.size=5000", *settings]
    scenario = load_scenario(BUNDLED / "consensus.toml", overrides)
    mixing = scenario.topology.mixing(0)
    predicted = forecast(
        kind, mixing, scenario.network.graph(mixing, 0), scenario.compute.processors(12, 0), 20_000, 1e-3
    )
    folder = simulate("consensus", *overrides, f"steps={predicted.decay.rounds + 5}")
    run = RunFolder(folder).read_table(METRICS)
    reached = np.flatnonzero(run["consensus_distance"] <= 1e-3 * run["consensus_distance"][0])[0]
    assert predicted.decay.rounds == pytest.approx(reached, rel=0.02)
    assert predicted.seconds == pytest.approx(run["time_s"][reached], rel=0.03)
    assert predicted.bytes == pytest.approx(run["bytes_sent"][reached], rel=0.02)


def test_a_forecast_that_is_cut_short_is_an_upper_bound(monkeypatch):
    whole = follow_decay(mixing_of("ring", 40), 1e-3)
    monkeypatch.setattr("runners.forecasting.forecast.MOST_MULTIPLICATIONS", 10**6)
    short = follow_decay(mixing_of("ring", 40), 1e-3)
    assert (whole.is_upper_bound, short.is_upper_bound) == (False, True)
    assert whole.rounds <= short.rounds <= math.log(1e-3, mixing_of("ring", 40).contraction)


def test_the_diameter_follows_directions_and_is_a_bound_on_large_graphs():
    assert diameter(mixing_of("exponential", 16)) == (4, False)
    assert diameter(mixing_of("path", 3000)) == (2999, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--kind hypercube --nodes 12", "set nodes to 8 or 16"),
        ("--kind rign", "did you mean 'ring'"),
        ("--message-size 45", "--message-size: '45' has no unit"),
        ("--network moon", "'moon' is unknown"),
        ("--graph none.gml", "does not exist"),
        ("--tolerance 0", "--tolerance"),
        ("--search --nodes 65", "2 to 64 nodes"),
        ("--search --degree 1", "allow 2 or more"),
        ("--search --set network.latency_spread=0.5", "the links would change with the graph"),
        ("--place --kind random-matching", "all nodes alike"),
        ("--place --kind base --network lan", "needs a network with sites"),
        ("--degree 3", "the budget of --search"),
        ("-o graph.doc", ".png, .pdf, .svg"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    assert message in command(line, status=2).err


def test_a_graph_file_set_over_a_scenario_decides_its_nodes_and_links(command, tmp_path):
    (tmp_path / "g.csv").write_text("source,target,latency,bandwidth\na,b,10 ms,8 Mbit/s\nb,c,30 ms,2 Mbit/s\n")
    shown = rows(command("consensus --set topology.kind=file --set topology.path=g.csv --message-size 1MB"))
    assert (shown["nodes"], shown["seconds a round"]) == ("3", "4.03 s")
    assert shown["network"].endswith("100 Mbit/s unless the file says otherwise")


@pytest.fixture
def drawn(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch()))
    return figures


def test_a_files_names_are_drawn(command, drawn, tmp_path):
    (tmp_path / "g.csv").write_text("Paris,Lyon\nParis,$x$\n")
    command("--graph g.csv")
    assert [text.get_text() for text in drawn[0].axes[0].texts] == ["Paris", "Lyon", "$x$"]


@pytest.mark.parametrize("nodes", [3, 6])
def test_the_labels_of_a_ranking_stay_apart(command, drawn, nodes):
    command(f"--ranking --nodes {nodes} --network world --message-size 30kB")
    drawn[0].draw_without_rendering()
    for panel in drawn[0].axes:
        low, high = panel.get_xlim()
        labels = [each for each in panel.get_xticklabels(which="both") if low <= each.get_position()[0] <= high]
        boxes = [label.get_window_extent() for label in labels if label.get_text()]
        assert len(boxes) > 1
        assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_a_misspelt_preset_is_named(command):
    assert "did you mean 'home'" in command("--network hom", status=2).err


def test_a_message_has_the_size_that_a_run_is_charged_for(command):
    assert rows(command("--set full_size.parameters=1000000 --set full_size.bits=16"))["message"] == "2.00 MB"


def test_the_forecast_of_a_dense_graph_with_losses_matches_a_run(simulate):
    overrides = ["topology.kind=hypercube", "topology.nodes=128", "network.loss=0.001", "algorithm.size=10"]
    scenario = load_scenario(BUNDLED / "consensus.toml", overrides)
    mixing = scenario.topology.mixing(0)
    predicted = forecast("", mixing, scenario.network.graph(mixing, 0), scenario.compute.processors(128, 0), 40, 1e-3)
    folder = simulate("consensus", *overrides, f"steps={predicted.decay.rounds}", "batch_nodes=true")
    assert predicted.seconds == pytest.approx(RunFolder(folder).read_table(METRICS)["time_s"][-1], rel=0.03)
