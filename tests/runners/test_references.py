import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

import gossiplab
from algorithms.registry import ALGORITHMS
from runners.studies.loading import load_study
from runners.studies.tables import results_table
from runners.tasks.supervised.binary import Binary

pytestmark = pytest.mark.usefixtures("without_workers")
SETTINGS = {"steps": 4, "eval_every": 2, "topology": {"kind": "star", "nodes": 3}, "model": "linear"}


def test_references_are_the_runs_that_a_user_would_make_and_show_as_rows_and_lines(tmp_path):
    methods = [{"name": "soap", "lr": 0.5}, {"name": "ce-dscgdm", "period": 2}]
    table = gossiplab.sweep(over={"algorithm": methods}, references=["alone", "pooled"], out=tmp_path / "s", **SETTINGS)
    assert table.reference.fillna("").tolist() == ["", "", "each site alone", "all data pooled"]
    alone, pooled = (gossiplab.Run(folder).summary for folder in table.folder[2:])
    assert (alone["bytes_sent"], table.bytes_sent.count()) == (0, 2)
    assert table.test_ap[2] == alone["metrics"]["mean_node_test_ap"] != alone["metrics"]["test_ap"]
    batches = {"batch_size": 3 * 56, "positives_per_batch": 3 * 8}
    one = gossiplab.run(algorithm=methods[0] | batches, out=tmp_path / "one", **SETTINGS | {"topology": {"nodes": 1}})
    assert pooled["model_sha256"] == one.summary["model_sha256"]
    assert results_table(load_study([tmp_path / "s"])).rows[2] == [
        "-",
        "each site alone",
        f"{table.test_ap[2]:.4f}",
        "",
        "",
    ]

    figure = gossiplab.figure(tmp_path / "s", x="busiest", where={"algorithm": "ce-dscgdm"})
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["each site alone", "all data pooled"]
    curve, *levels = figure.axes[0].lines
    assert [line.get_ydata()[0] for line in levels] == pytest.approx(table.test_ap[2:].tolist())
    # The hub of a star sends half of all.
    assert curve.get_xdata()[-1] * 1e6 == pytest.approx(table.bytes_sent[1] / 2) == table.busiest_bytes[1]


def test_any_method_can_train_alone_and_then_does_as_one_that_never_sends(tmp_path):
    def run(name, **settings):
        settings |= {"steps": 4, "eval_every": 4, "topology": {"nodes": 2}, "model": "linear", "checkpoint_every": 0}
        return gossiplab.run(out=tmp_path / name, **settings).summary

    names = [name for name, method in ALGORITHMS.items() if Binary.suits(method)]
    alone = {name: run(name, algorithm=name, alone=True) for name in names}
    assert {summary["bytes_sent"] for summary in alone.values()} == {0}
    silent = run("silent", algorithm={"name": "ce-dscgdm", "period": 5})
    assert alone["se-dscgdm"]["model_sha256"] == silent["model_sha256"]
    assert alone["allreduce-sgd"]["metrics"]["consensus_distance"] > 0


@pytest.mark.parametrize("by_file", [True, False])
def test_references_have_the_sites_rows_and_are_scored_on_the_rows_of_each_metric(tmp_path, by_file):
    stream = np.random.default_rng(0)
    x, site = stream.normal(size=(2, 200)), np.arange(200) % 4
    rows = pd.DataFrame({"a": x[0], "b": x[1], "y": (x[0] + site + stream.normal(size=200) > 2) * 1})
    train, test = rows[:80], rows[80:][site[80:] < 3]
    # The fourth site's file fits the pattern, but no node takes it.
    for name, part in ("train", train), ("test", test):
        for rank in range(4):
            part[part.index % 4 == rank].to_csv(tmp_path / f"{name}{rank}.csv", index=False)
        part.assign(site=part.index % 4).query("site < 3").to_csv(tmp_path / f"{name}.csv", index=False)
    suffix, keys = ("{rank}.csv", {}) if by_file else (".csv", {"silo": "site"})
    data = {"path": f"{tmp_path}/train{suffix}", "test_path": f"{tmp_path}/test{suffix}", "label": "y", "positive": 1}
    settings = SETTINGS | {"data": data | keys, "evaluate_nodes": True, "references": ["alone", "pooled"]}
    table = gossiplab.sweep(over={"seed": [0]}, out=tmp_path / "s", **settings)
    _, alone, pooled = table.itertuples()
    assert pd.read_csv(f"{pooled.folder}/nodes.csv").rows.tolist() == [60]

    def ap(folder):
        """On each site's rows, and then on all."""
        scores = gossiplab.Run(folder).predict(test).score.to_numpy()
        parts = [*(test.index % 4 == rank for rank in range(3)), slice(None)]
        return [average_precision_score(test.y[part], scores[part]) for part in parts]

    *at_sites, on_all = ap(pooled.folder)
    found = pooled.test_ap, pooled.mean_node_test_ap, pooled.worst_node_test_ap
    assert found == pytest.approx((on_all, np.mean(at_sites), min(at_sites)))
    own = np.array([ap(f"{alone.folder}/nodes/{rank}") for rank in range(3)])
    assert (alone.test_ap, alone.mean_node_test_ap) == pytest.approx((own[:, 3].mean(), own.diagonal().mean()))
    assert "lone_test_ap" not in table


def test_a_figure_that_zooms_in_on_the_curves_keeps_the_target_in_view(tmp_path):
    settings = SETTINGS | {"steps": 6, "eval_every": 1, "target": {"metric": "test_auroc", "value": 0.01}}
    gossiplab.sweep(over={"seed": [0]}, out=tmp_path / "s", **settings)
    assert gossiplab.figure(tmp_path / "s", x="steps", y="test_auroc").axes[0].get_ylim()[0] < 0.01


def test_cases_that_change_the_data_each_get_a_reference(tmp_path):
    cases = [{"name": "many", "data.keep_positives": 1.0}, {"name": "few", "data.keep_positives": 0.2}]
    table = gossiplab.sweep(over={"case": cases}, references=["pooled"], out=tmp_path, **SETTINGS)
    pooled = table[table.reference.notna()]
    assert pooled.case.tolist() == ["many", "few"]
    *_, first, second = gossiplab.figure(tmp_path, x="keep_positives", y="test_ap").axes[0].lines
    assert [first.get_ydata()[0], second.get_ydata()[0]] == pooled.test_ap.tolist()


def one_site(rank, nodes):
    return np.full((4, 1), rank, np.float32), np.ones((4, 1), np.float32)


@pytest.mark.parametrize(
    "by_node", [one_site, [torch.utils.data.TensorDataset(torch.ones(4, 1), torch.ones(4, 1))] * 3]
)
@pytest.mark.parametrize("key", ["path", "test_path"])
def test_datasets_that_are_given_by_node_are_not_passed_off_as_pooled(key, by_node, tmp_path):
    def loss(model, batch):
        return (model(batch[0]) - batch[1]).square().mean()

    settings = SETTINGS | {"model": torch.nn.Linear(1, 1), "loss": loss, "data": {"path": one_site(0, 1), key: by_node}}
    with pytest.raises(gossiplab.InputError, match="given by node cannot be pooled"):
        gossiplab.sweep(over={"seed": [0]}, references=["pooled"], out=tmp_path / "s", **settings)
