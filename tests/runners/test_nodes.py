"""Each node's own model and costs, and the warning for an average that was never paid for."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

import gossiplab
from runners import sim
from runners.common.metrics import Metric, Metrics
from runners.plotting.style import shortened
from tests.support import sets, summary_of

SILOS = {"north": 60, "east": 90, "=west": 120}
CONVEX = "least_squares", "algorithm.name=local-sgd", "topology.nodes=4", "steps=8", "eval_every=2", "data.features=3"
TIMES = ["computing_s", "sending_s", "waiting_s"]


def table(seed):
    stream = np.random.default_rng(seed)
    rows = pd.DataFrame(stream.normal(size=(sum(SILOS.values()), 2)), columns=["a", "b"])
    return rows.assign(site=np.repeat([*SILOS], [*SILOS.values()]), y=(rows.a + stream.normal(size=len(rows)) > 1) * 1)


@pytest.fixture
def silos(tmp_path):
    table(0).to_csv(tmp_path / "train.csv", index=False)
    table(1).to_csv(tmp_path / "test.csv", index=False)
    data = f"data={{path='{tmp_path}/train.csv', test_path='{tmp_path}/test.csv', silo='site'}}"
    (tmp_path / "graph.csv").write_text("source,target\nnorth,east\neast,=west\n")
    graph = f"topology={{kind='file', path='{tmp_path}/graph.csv'}}"
    return "default", data, graph, "model={hidden=[4], batch_norm=true}", "steps=6", "eval_every=3"


def nodes_of(folder):
    return pd.read_csv(folder / "nodes.csv")


@pytest.mark.draws
def test_a_site_takes_away_the_model_that_was_scored_on_its_own_test_rows(silos, simulate, tmp_path):
    run = simulate(*silos, "evaluate_nodes=true")
    nodes, summary = nodes_of(run), summary_of(run)
    assert nodes[["rank", "name", "rows"]].values.tolist() == [[0, "north", 60], [1, "east", 90], [2, "'=west", 120]]
    assert (nodes.bytes_sent / summary["bytes_sent"]).tolist() == [0.25, 0.5, 0.25]
    assert nodes[TIMES].sum(axis=1).tolist() == pytest.approx([summary["time_s"]] * 3)
    assert (run / "nodes.png").exists()
    shutil.move(run / "nodes", tmp_path / "away")
    shutil.rmtree(run)
    own = [gossiplab.Run(tmp_path / "away" / str(rank)) for rank in range(3)]
    tests = [table(1).query("site == @name") for name in SILOS]
    found = [average_precision_score(rows.y, node.predict(rows).score) for node, rows in zip(own, tests, strict=True)]
    assert nodes.test_ap.tolist() == pytest.approx(found)
    assert summary["metrics"]["mean_node_test_ap"] == pytest.approx(np.mean(found))
    assert summary["metrics"]["worst_node_test_ap"] == pytest.approx(min(found))
    assert len({node.summary["model_sha256"] for node in own}) == 3


def test_it_changes_no_other_number_and_survives_resuming_stacking_and_overwriting(silos, simulate):
    plain, whole = simulate(*silos), simulate(*silos, "evaluate_nodes=true")
    assert summary_of(plain)["metrics"].items() <= summary_of(whole)["metrics"].items()
    models = [gossiplab.Run(whole / f"nodes/{rank}").weights for rank in range(3)]
    for name, mean in gossiplab.Run(plain).weights.items():
        np.testing.assert_allclose(np.mean([model[name] for model in models], axis=0), mean, atol=1e-6)

    settings = *silos, "evaluate_nodes=true", "algorithm={name='dsgd', lr_drops=[]}"
    whole, stacked = simulate(*settings), simulate(*settings, "batch_nodes=true")
    pd.testing.assert_frame_equal(nodes_of(stacked), nodes_of(whole), rtol=1e-4)
    extended = simulate(*settings, "steps=3")
    assert sim.main([str(extended / "scenario.toml"), "--resume", *sets("steps=6")]) == 0
    for name in "metrics.csv", "nodes.csv", "nodes/2/model.safetensors":
        assert (extended / name).read_bytes() == (whole / name).read_bytes()

    again = ["default", *sets(*silos[1:]), "--overwrite", "--out", str(whole)]
    assert sim.main([*again, *sets(f"model.start_from={whole}/nodes/1")]) == 2
    assert sim.main([*again, *sets(f"model.start_from={extended}/nodes/1")]) == 0
    assert not list(whole.glob("nodes*"))


def test_a_sweep_aims_at_the_worst_node_and_times_each_node_anew(simulate, tmp_path, without_workers):
    over, target = {"network.latency": ["1 ms", "50 ms"]}, {"metric": "worst_node_suboptimality", "value": 1e9}
    settings = {"algorithm": "dsgd", "topology": {"nodes": 4}, "steps": 8, "eval_every": 2, "data": {"features": 3}}
    points = gossiplab.sweep(
        "least_squares", over=over, target=target, evaluate_nodes=True, out=tmp_path / "sweep", jobs=1, **settings
    )
    assert points.reached_target.all()
    assert (points.worst_node_suboptimality > points.mean_node_suboptimality).all()
    assert (points.mean_node_suboptimality > points.suboptimality).all()  # Jensen's inequality
    replayed = gossiplab.Run(points.folder[points.replayed_from.notna()].item())
    in_full = simulate(replayed.path / "scenario.toml")
    assert (replayed.path / "nodes.csv").read_text() == (in_full / "nodes.csv").read_text()
    linked, trained = (gossiplab.Run(each / "nodes/1") for each in (replayed.path, in_full))
    np.testing.assert_equal(linked.weights, trained.weights)
    for key in "node", "metrics", "time_s", "model_sha256":
        assert linked.summary[key] == trained.summary[key]


def test_with_a_dataset_for_each_node_each_is_scored_on_its_own(tmp_path):
    def sets_of(count):
        return [torch.utils.data.TensorDataset(torch.ones(count, 1), torch.full((count, 1), y)) for y in (1.0, 5.0)]

    def loss(model, batch):
        return (model(batch[0]) - batch[1]).square().mean()

    data, method = {"path": sets_of(8), "test_path": sets_of(3)}, {"name": "fedavg", "period": 2, "lr": 0.1}
    settings = {"topology": {"nodes": 2}, "steps": 4, "evaluate_nodes": True, "out": tmp_path / "run"}
    run = gossiplab.run(model=torch.nn.Linear(1, 1), data=data, loss=loss, algorithm=method, **settings)
    outputs = [sum(map(np.sum, gossiplab.Run(run.path / f"nodes/{rank}").weights.values())) for rank in range(2)]
    losses = (np.array(outputs) - [1, 5]) ** 2
    assert nodes_of(run.path).test_loss.tolist() == pytest.approx(losses, rel=1e-5)
    assert run.summary["metrics"]["worst_node_test_loss"] == pytest.approx(max(losses), rel=1e-5)


def test_long_names_stay_apart_in_a_figure():
    names = [shortened(f"University Hospital of the City of {city}") for city in ("Hamburg", "Hanover")]
    assert names == [f"University Hos\N{HORIZONTAL ELLIPSIS}ty of {city}" for city in ("Hamburg", "Hanover")]


def test_an_undefined_score_is_left_out_but_one_that_has_blown_up_is_not():
    over_nodes = Metrics(ap=Metric("AP", "max")).over_nodes
    assert over_nodes([{"ap": 0.25}, {"ap": None}, {"ap": 0.75}]) == {"mean_node_ap": 0.5, "worst_node_ap": 0.25}
    assert over_nodes([{"ap": 0.25}, {"ap": np.nan}]) == {"mean_node_ap": None, "worst_node_ap": None}


@pytest.mark.parametrize(
    ("settings", "unpaid", "warning"),
    [
        (["algorithm.period=9"], True, "nothing was sent, as algorithm.period (9) is longer than the run (8 steps)"),
        (
            ["algorithm.name=dsgd", "topology={kind='file', path='pairs.csv', allow_disconnected=true}"],
            True,
            "fall into 2 groups",
        ),
        (["algorithm.name=dsgd", "faults.nodes_down=[{node=1}]"], True, "fall into 2 groups"),
        (["algorithm.period=5"], False, "in the last 2 of 8 steps"),
        (["algorithm={name='diloco', period=9}"], False, "no node has learnt from another"),
        (["algorithm.period=4"], False, ""),
        (["algorithm={name='fedavg', period=8, participation=0.5}"], False, ""),
        (["topology.nodes=1"], False, ""),
    ],
)
def test_a_run_says_when_its_average_was_not_paid_for(settings, unpaid, warning, simulate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.csv").write_text("a,b\nc,d\n")
    summary = summary_of(simulate(*CONVEX, *settings))
    assert (summary["unpaid"], [warning in each for each in summary["warnings"]]) == (unpaid, [True] * bool(warning))


def test_the_nodes_files_replace_none_of_the_users_and_are_replaced_by_no_prediction(tmp_path):
    settings = {"steps": 1, "topology": {"nodes": 2}, "model": "linear", "evaluate_nodes": True, "out": tmp_path / "r"}
    (tmp_path / "r").mkdir()
    (mine := tmp_path / "r/nodes.csv").write_text("mine")
    with pytest.raises(gossiplab.InputError, match=r"already holds nodes\.csv"):
        gossiplab.run(**settings)
    gossiplab.run(**settings | {"evaluate_nodes": False})
    with pytest.raises(gossiplab.InputError, match=r"already holds nodes\.csv"):
        gossiplab.run(**settings, overwrite=True)
    assert mine.rename(tmp_path / "moved").read_text() == "mine"
    for _ in range(2):
        run = gossiplab.run(**settings, overwrite=True)
    with pytest.raises(gossiplab.InputError, match=r"metrics\.csv"):
        gossiplab.Run(run.path / "nodes/1").export(run.path / "metrics.csv")
