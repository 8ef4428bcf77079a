"""A task is one class and one registry line, and a multilabel method brings its own type of model."""

import csv
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
import torch
from scipy import sparse

import gossiplab
from algorithms.multilabel.base import LabelModel, LabelTraining, MultilabelMethod, Trained
from algorithms.registry import ALGORITHMS
from algorithms.tasks import DifferentiableTask, Gradient, Task
from netsim.options import Options
from runners.common.metrics import Metric, Metrics
from runners.storage.results import RunFolder
from runners.studies.outcomes import Target, outcome_of
from runners.tasks.base import Evaluation, TaskDefinition, TaskFigure, average
from runners.tasks.registry import TASKS
from tests.support import summary_of


class Spot(Options):
    spacing: float = 1.0


class Pull(DifferentiableTask):
    rows = 2

    def initial_model(self):
        return torch.zeros(1), ()

    def gradient(self, x, buffers, t, rows):
        return Gradient(x - self.spot, buffers, rows)

    def flops(self, rows):
        return 1.0


class Meeting(TaskDefinition):
    """Node i pulls towards i times the spacing."""

    name = "meeting"
    data_options = Spot
    metrics = Metrics(miss=Metric("miss", "min", vanishes=True))
    model_bytes = 4
    goals: ClassVar = ["miss"]

    def share(self, rank):
        share = Pull(self.settings.seed, rank)
        share.spot = rank * self.options.spacing
        return share

    def evaluate(self, snapshots):
        x, centre = average([x.numpy() for (x,) in snapshots]), self.options.spacing * (self.settings.nodes - 1) / 2
        return Evaluation({"miss": abs(float(x[0]) - centre)}, {"x": x}, lambda: {"spot.txt": f"{x[0]:.2f}"})

    @classmethod
    def figures(cls, run, summary):
        return [TaskFigure("spot.png", lambda axes: axes[0].bar(0, summary["metrics"]["miss"]))]


@pytest.mark.draws
def test_a_registered_task_runs_resumes_draws_and_is_cleared_away(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, Meeting.name, Meeting)
    settings = {"task": "meeting", "data": {"spacing": 2.0}, "algorithm": {"lr": 0.5, "lr_drops": []}, "out": tmp_path}
    gossiplab.run(steps=2, **settings)
    run = gossiplab.run(steps=10, resume=True, **settings)
    # Gossip keeps the mean, which halves its distance from 7 in each step.
    assert run.metrics["miss"].tolist() == pytest.approx(7 * 0.5 ** np.arange(11), abs=1e-5)
    assert (run.summary["algorithm"], (tmp_path / "spot.txt").read_text()) == ("dsgd", "6.99")
    assert outcome_of(RunFolder(tmp_path), None, Target(metric="miss", value=1.0)).numbers["steps_to_target"] == 3
    assert (tmp_path / "spot.png").exists()
    gossiplab.run("consensus", steps=1, out=tmp_path, overwrite=True)
    assert not list(tmp_path.glob("spot.*"))


class Popularity(LabelModel):
    def __init__(self, counts, features):
        self.counts, self.features = counts, features

    @property
    def shape(self):
        return int(self.features), len(self.counts)

    @property
    def nonzeros(self):
        return len(self.counts)

    def top_k(self, features, k):
        best = np.tile(np.argsort(-self.counts)[:k], (features.shape[0], 1))
        return best, self.counts[best]

    def reads_feature(self, feature):
        return False

    def to_arrays(self):
        return {"counts": self.counts, "features": np.array(self.features)}

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays["counts"], arrays["features"])


class Counting(LabelTraining):
    def __init__(self, model):
        self.model, self.notes, self.rows = model, [], {}

    def task(self, rank):
        return Task(0, rank)

    def progress(self, state):
        return 1, 1

    def snapshot(self, state):
        return ()

    def assemble(self, snapshots):
        return Trained(self.model, {}, {}, [])


class Done(NamedTuple):
    done: bool = True


class MostPopular(MultilabelMethod):
    name = "most-popular"

    @classmethod
    def model_type(cls):
        return Popularity

    def prepare(self, features, labels, seed, nodes):
        return Counting(Popularity(np.bincount(labels.indices), features.shape[1]))

    def init(self, task):
        return Done()

    async def step(self, comm, task, state, t):
        return state

    def is_done(self, state):
        return state.done


@pytest.mark.draws
def test_a_multilabel_method_saves_and_predicts_with_its_own_model(monkeypatch, tmp_path):
    monkeypatch.setitem(ALGORITHMS, MostPopular.name, MostPopular)
    rows = sparse.csr_matrix(np.eye(4)), sparse.csr_matrix([[0, 1, 0], [0, 1, 1], [1, 1, 0], [0, 0, 1]])
    run = gossiplab.run(algorithm="most-popular", data={"path": rows, "test_path": rows}, out=tmp_path)
    assert (run.summary["metrics"]["p_at_1"], run.weights["counts"].tolist()) == (0.75, [1, 3, 2])
    assert run.predict(rows[0], top=2).iloc[0].tolist() == [1, "1", 3, "2", 2]


REPORTING = """
from algorithms.consensus import Consensus

class Mine(Consensus):
    metric_directions = {"spread": "min", "loss_of_doubt": "max"}

    def report(self, state):
        return dict.fromkeys(["spread", "loss_of_doubt", "train_loss", "hits"], float(abs(state.x).mean()))
"""


def test_a_reported_metric_is_ranked_and_aimed_at_in_its_direction(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(REPORTING)
    settings = {"algorithm": {"name": f"{tmp_path}/mine.py:Mine"}, "target": {"metric": "spread", "value": 0.4}}
    over = {"topology.kind": ["ring", "complete"]}
    table = gossiplab.sweep("consensus", over=over, steps=2, eval_every=1, jobs=1, out=tmp_path / "s", **settings)
    with (tmp_path / "s/sweep.csv").open() as file:
        assert [row["steps_to_target"] for row in csv.DictReader(file)][1] == "1"
    assert table["spread"][1] < 0.4 < summary_of(table["folder"][0])["metrics"]["spread"] + 0.1

    orders = []
    monkeypatch.setattr("matplotlib.axes.Axes.set_yticks", lambda _, places, names: orders.append(names[0]))
    for metric in "spread", "loss_of_doubt", "train_loss", "hits":
        gossiplab.plot(tmp_path / "s", x="kind", y=metric, output=tmp_path / "ranking.svg")
    assert orders == ["complete", "ring", "complete", "ring"]
