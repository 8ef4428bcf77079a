"""Multiclass tasks through the commands, against scikit-learn and autograd."""

import csv

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import accuracy_score, log_loss
from torch.nn import functional

from runners import predict
from runners.scenario.loading import load_scenario
from runners.storage.results import RunFolder
from runners.tasks.classification.dataset import load_dataset
from runners.tasks.classification.flat_model import FlatModel
from runners.tasks.classification.inputs import Inputs
from runners.tasks.classification.options import LabelledData
from runners.tasks.classification.preprocessing import Preprocessing
from runners.tasks.classification.shards import MulticlassShard
from runners.tasks.models import Mlp
from tests.support import summary_of

SHORT = "multiclass", "steps=2", "topology.nodes=2", "compute.step_time=1 ms"
FRUITS = ["apple", "pear", "plum"]


@pytest.fixture
def table(tmp_path):
    """Writes rows whose weight tells much of their label."""

    def write(labels, name="fruit.csv"):
        weights = np.unique(labels, return_inverse=True)[1] + np.random.default_rng(0).normal(0, 0.4, len(labels))
        (tmp_path / name).write_text("weight,fruit\n" + "".join(map("{:.3f},{}\n".format, weights, labels)))
        return tmp_path / name

    return write


def test_metrics_and_predictions_are_scikit_learns(simulate, table, tmp_path, capsys):
    path = table(FRUITS * 50)
    folder = simulate(*SHORT, "steps=30", f"data={{path='{path}', test_path='{path}'}}")
    assert predict.main([str(folder), str(path), "--top", "9", "-o", str(tmp_path / "out.csv")]) == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[:3] + header[-1:] == ["row", "label_1", "probability_1", "probability_3"]
    chances = [[np.float32(row[row.index(fruit) + 1]) for fruit in FRUITS] for row in rows]
    metrics = summary_of(folder)["metrics"]
    assert 0.8 < metrics["test_accuracy"] == accuracy_score(FRUITS * 50, [row[1] for row in rows]) < 1
    assert metrics["test_loss"] == pytest.approx(log_loss(FRUITS * 50, np.array(chances)), rel=1e-5)
    capsys.readouterr()
    assert predict.main([str(folder), str(path)]) == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1:] == [",".join(row[:3]) for row in rows]
    assert f"accuracy  {metrics['test_accuracy']:.4f}" in printed.err


def test_an_exact_step_and_the_gradient_norm_are_autograds(simulate):
    common = *SHORT, "steps=1", "model.name=linear", "algorithm.batch_size=all", "data.validation=0.2"
    first = simulate(*common, "gradient_norm=true")
    second = simulate(*common, f"model.start_from={first}")
    data = load_dataset(load_scenario(first / "scenario.toml").data, seed=0, nodes=2)
    weights = {name: tensor.requires_grad_() for name, tensor in load_file(first / "model.safetensors").items()}
    scores = functional.linear(torch.tensor(data.train.features), weights["1.weight"], weights["1.bias"])
    losses = functional.cross_entropy(scores, torch.tensor(data.train.labels), reduction="none")
    sum(losses[shard].mean() / 2 for shard in data.shards).backward()
    expected = {name: tensor - 0.5 * tensor.grad for name, tensor in weights.items()}
    torch.testing.assert_close(load_file(second / "model.safetensors"), expected)
    norm = float(torch.cat([tensor.grad.flatten() for tensor in weights.values()]).norm())
    assert summary_of(first)["metrics"]["gradient_norm"] == pytest.approx(norm, rel=1e-5)
    assert RunFolder(second).read_table("metrics.csv")["val_loss"][0] == summary_of(first)["metrics"]["val_loss"]


def test_a_gradient_stays_on_its_device_and_never_reads_a_value():
    scorer = FlatModel(Mlp(batch_norm=True), (5,), 0, "meta", outputs=3)
    inputs = Inputs(np.ones((9, 5), np.float32), Preprocessing.model_construct(input_shape=(5,)), scorer.device)
    shard = MulticlassShard(0, 0, inputs, np.arange(9) % 3, scorer, augment=False)
    assert shard.gradient(*shard.initial_model(), t=0, rows=4).value.is_meta


def test_each_class_is_split_in_proportion_and_a_lone_row_trains(table):
    path = table(["apple"] * 80 + ["fig"] + ["pear"] * 2 + ["plum"] * 16)
    data = load_dataset(LabelledData(path=path, partition="label"), seed=0, nodes=2)
    assert np.bincount(data.test.labels).tolist() == [20, 0, 1, 4]
    assert [set(data.train.labels[shard]) for shard in data.shards] == [{0, 2}, {1, 3}]
    assert data.warnings == ["the test set has no row of 'fig', so its metrics leave out 1 of the 4 classes"]


def test_a_class_that_training_never_saw_counts_as_an_error(simulate, table, capsys):
    train, more = table(FRUITS * 20), table(FRUITS * 20 + ["quince"] * 20, "more.csv")
    usual, other = (
        summary_of(simulate(*SHORT, f"data={{path='{train}', test_path='{test}'}}"))["metrics"]
        for test in (train, more)
    )
    assert other["test_accuracy"] == pytest.approx(0.75 * usual["test_accuracy"])
    assert other["test_loss"] == pytest.approx(usual["test_loss"])
    assert "count as errors, and are left out of the loss: 'quince' (20 rows)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "override", "message"),
    [
        (["apple"] * 9, "seed=0", "has one label only, 'apple' (9 rows); classification needs two"),
        ([*range(3000)] * 3, "seed=0", "has 3,000 different labels"),
        (FRUITS * 9, "task=binary", 'task = "multiclass" to tell all apart'),
        (FRUITS * 9, "model={name='mine.py:one'}", "must give 3 scores a row, one a class, but gave (3, 1)"),
        (FRUITS * 9, "model.batch_norm=true", "algorithm.batch_size: mlp has BatchNorm"),
    ],
    ids=["one class", "thousands", "binary", "one output", "one row"],
)
def test_what_does_not_fit_is_named(simulate, table, tmp_path, monkeypatch, capsys, labels, override, message):
    (tmp_path / "mine.py").write_text("from torch import nn\ndef one(): return nn.LazyLinear(1)")
    monkeypatch.chdir(tmp_path)
    simulate(*SHORT, f"data={{path='{table(labels)}'}}", "algorithm.batch_size=1", override, status=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["outputs", "num_classes"])
def test_a_users_factory_learns_the_number_of_classes(simulate, tmp_path, name):
    factory = f"from torch import nn\ndef make({name}, shape): return nn.Linear(shape[0], {name})"
    (tmp_path / "mine.py").write_text(factory)
    folder = simulate(*SHORT, f"model={{name='{tmp_path}/mine.py:make'}}")
    assert load_file(folder / "model.safetensors")["weight"].shape == (10, 64)
