"""A user's own model, Dataset and loss, from Python and from the commands."""

import csv
import json
import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

import gossiplab
from algorithms.registry import ALGORITHMS
from gossiplab._references import name_object
from runners import predict, sim
from runners.contract.checks import Contract
from runners.scenario.files import BUNDLED
from runners.tasks.datasets.definition import DatasetTask
from runners.training.launch import RunRequest
from tests.support import mpirun, sets, summary_of

X = torch.randn(48, 3, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([[1.0], [-2.0], [0.5]])


def loss(model, batch):
    return mse_loss(model(batch[0]), batch[1])


def linear():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def train(out, data=(X, Y), **settings):
    defaults = {"model": linear, "loss": loss, "steps": 4, "eval_every": 2, "topology": {"nodes": 4}}
    return gossiplab.run(out=out, data=data, device="cpu", overwrite="resume" not in settings, **defaults | settings)


def assert_has_weights(run, module):
    torch.testing.assert_close(
        {name: torch.from_numpy(each) for name, each in run.weights.items()}, module.state_dict()
    )


@pytest.mark.parametrize("clip_norm", [0.3, 100.0])
def test_allreduce_sgd_is_torchs_adamw_with_its_warm_up_schedule_and_clipping(clip_norm, tmp_path):
    module, rates = linear(), {"lr": 0.02, "weight_decay": 0.1}
    options = {"lr_warmup": 4, "clip_norm": clip_norm, "adam_beta2": 0.9, "adam_epsilon": 1e-3, "lr_schedule": "cosine"}
    algorithm = {"name": "allreduce-sgd", "batch_size": "all", "optimizer": "adam", **rates, **options}
    data = {"path": (X, Y), "test_path": (X[:7], Y[:7])}
    run = train(tmp_path, data, model=module, algorithm=algorithm, steps=10, gradient_norm=True)

    optimizer = torch.optim.AdamW(module.parameters(), betas=(0.9, 0.9), eps=1e-3, **rates)
    schedules = torch.optim.lr_scheduler
    ramp, cosine = schedules.LinearLR(optimizer, 1 / 4, total_iters=3), schedules.CosineAnnealingLR(optimizer, 10)
    for _ in range(10):
        optimizer.zero_grad()
        loss(module, (X, Y)).backward()
        nn.utils.clip_grad_norm_(module.parameters(), clip_norm)
        for each in optimizer, ramp, cosine:
            each.step()
    assert_has_weights(run, module)
    norm = nn.utils.parameters_to_vector(torch.autograd.grad(loss(module, (X, Y)), module.parameters())).norm()
    expected = {"test_loss": loss(module, (X[:7], Y[:7])), "train_loss": loss(module, (X, Y)), "gradient_norm": norm}
    assert {name: run.summary["metrics"][name] for name in expected} == pytest.approx(
        {name: value.item() for name, value in expected.items()}, rel=1e-4
    )


def test_a_gossiping_node_clips_its_own_gradient(tmp_path):
    module, halves = nn.Linear(3, 1, bias=False), [(X[:24], 9 * Y[:24]), (X[24:], -Y[24:])]
    algorithm = {"name": "dsgd", "batch_size": "all", "lr": 1.0, "lr_drops": [], "clip_norm": 0.5}
    data = [TensorDataset(*half) for half in halves]
    run = train(tmp_path, data, model=module, algorithm=algorithm, steps=1, topology={"nodes": 2})
    gradients = [torch.autograd.grad(loss(module, half), module.weight)[0] for half in halves]
    expected = module.weight - sum(0.5 * each / each.norm() for each in gradients) / 2
    np.testing.assert_allclose(run.weights["weight"], expected.detach(), atol=1e-6)


def test_a_method_that_had_its_own_clip_norm_keeps_it_to_itself(tmp_path):
    class Mine(ALGORITHMS["dsgd"]):
        clip_norm: float = 1e-9

        def report(self, state):
            return {"limit": self.clip_norm}

    mine, plain = (train(tmp_path / str(at), algorithm=each) for at, each in enumerate([Mine, "dsgd"]))
    assert mine.summary["model_sha256"] == plain.summary["model_sha256"]


@pytest.mark.parametrize("name", [name for name, method in ALGORITHMS.items() if DatasetTask.suits(method)])
def test_every_general_method_learns(name, tmp_path):
    extra = {"faults": {"link_failure": 0.2}, "compression": "half"} if name == "dsgd" else {}
    settings = {"algorithm": {"name": name, "batch_size": 6}, "compute": {"step_time": "20 ms"}, **extra}
    losses = train(tmp_path, steps=30, eval_every=30, **settings).metrics["train_loss"]
    assert losses.iloc[-1] < 0.2 * losses[0]


class Logged(Dataset):
    """Items are dicts, of sequences whose lengths differ."""

    def __init__(self, count):
        self.count, self.targets, self.loaded = count, np.arange(min(count, 100)) % 4, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int
        self.loaded.append(index)
        return {"id": index, "tokens": [1] * (1 + index % 3)}


def padded(items):
    rows = nn.utils.rnn.pad_sequence([torch.tensor(item["tokens"]) for item in items], batch_first=True)
    return rows, [item["id"] for item in items]


def batches_of(tmp_path, data, **settings):
    """The ids of each training batch."""
    seen = []

    def noting(model, batch):
        seen.extend([batch[1]] * model.training)
        return model(batch[0]).square().mean()

    settings = {"model": nn.Embedding(2, 2), "compute": {"step_time": "1 ms"}, "steps": 1} | settings
    return train(tmp_path, data, loss=noting, collate_fn=padded, **settings), seen[2:]


@pytest.mark.parametrize("partition", ["iid", "contiguous", "label", "dirichlet"])
def test_each_item_has_one_owner_or_is_held_out(partition, tmp_path):
    dataset = Logged(100)
    data = {"path": dataset, "partition": partition, "validation": 0.25, "test_share": 0.2}
    run, shards = batches_of(tmp_path, data, algorithm={"batch_size": "all"})
    trained = [index for shard in shards for index in shard]
    assert (len(shards), len(trained), len(set(trained)), len(set(dataset.loaded))) == (4, 60, 60, 100)
    assert list(run.summary["metrics"]) == ["test_loss", "val_loss", "train_loss", "consensus_distance"]
    assert partition != "label" or all(len({index % 4 for index in shard}) == 1 for shard in shards)
    assert partition != "contiguous" or trained == sorted(trained)


def test_items_are_loaded_only_as_they_are_needed(tmp_path):
    dataset = Logged(10**12)
    _, batches = batches_of(tmp_path, {"path": dataset, "partition": "contiguous"}, algorithm={"batch_size": 2})
    assert [{index * 4 // 10**12 for index in batch} for batch in batches] == [{0}, {1}, {2}, {3}]
    assert len(dataset.loaded) < 100


def test_a_node_with_one_item_trains_on_it(tmp_path):
    _, batches = batches_of(tmp_path, lambda rank, nodes: Subset(Logged(9), [nodes + rank]))
    assert batches == [[4], [5], [6], [7]]


def test_items_may_be_plain_ids_and_the_loss_may_differentiate_the_model(tmp_path):
    def slope_error(model, ids):
        points = (ids[:, None] / 10).requires_grad_()
        return (torch.autograd.grad(model(points).sum(), points, create_graph=True)[0] - 3).square().mean()

    run = train(tmp_path, list(range(8)), model=nn.Linear(1, 1), loss=slope_error, steps=40, eval_every=40)
    assert run.weights["weight"].item() == pytest.approx(3, abs=0.01)


TASK = """
import os
import random

import numpy as np
import torch
from torch import nn

import gossiplab


class Noisy(torch.utils.data.Dataset):
    def __init__(self, points, name):
        self.points, self.name = points, name

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        if log := os.environ.get("ITEM_LOG"):
            with open(f"{log}{os.environ['PMI_RANK']}", "a") as file:
                file.write(f"{self.name}{index} ")
        noise = random.random() + np.random.rand() + torch.rand(()).item()
        return {"x": self.points[index] + noise / 100, "y": int(self.points[index].sum() > 0)}


class Signs(gossiplab.TorchTask):
    metric_directions = {"misses": "min"}

    path: gossiplab.ExistingPath
    width: int = 4

    def build_model(self):
        width = self.width
        return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 2))

    def train_set(self):
        return Noisy(torch.from_numpy(np.load(self.path)), "train")

    def test_set(self):
        return Noisy(torch.randn(20, 3), "test")

    def loss(self, model, batch):
        return nn.functional.cross_entropy(model(batch["x"]), batch["y"])

    def metrics(self, model, batches):
        return {"misses": sum((model(batch["x"]).argmax(1) != batch["y"]).sum() for batch in batches)}

    def predict(self, model, batch):
        return {"sign": ["=+"[best] for best in model(batch).argmax(1)], "score": model(batch)}
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "signs.py").write_text(TASK)
    np.save(tmp_path / "points.npy", X.numpy())
    text = 'task = "./signs.py:Signs"\nsteps = 20\ndata = {path = "points.npy", width = 5}\ntopology.nodes = 2\n'
    (tmp_path / "s.toml").write_text(text + "algorithm = {batch_size = 8, lr = 0.5}\neval_every = 10")
    return tmp_path / "s.toml"


def test_a_task_of_ones_own_has_the_same_bits_under_mpi_where_a_rank_loads_only_its_own(scenario, simulate, tmp_path):
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
    run = simulate(scenario)
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: NPY002
    job = mpirun(
        2, "-m", "runners.real", scenario, "--device=cpu", "--out", tmp_path / "real", ITEM_LOG=str(tmp_path / "log")
    )
    assert job.returncode == 0, job.stderr
    simulated, real = summary_of(run), summary_of(tmp_path / "real")
    assert [real[key] for key in ("model_sha256", "metrics")] == [simulated[key] for key in ("model_sha256", "metrics")]
    assert (simulated["warnings"], simulated["definitions"]["test_misses"]["direction"]) == ([], "min")
    assert simulated["metrics"]["test_misses"] <= 4
    first, second = (set((tmp_path / f"log{rank}").read_text().split()) for rank in range(2))
    assert (len(first), len(second), first & second) == (24 + 20, 24, set())


def test_it_predicts_without_its_training_data_and_does_not_resume_once_edited(scenario, simulate, tmp_path, capsys):
    run = simulate(scenario)
    (tmp_path / "signs.py").write_text(TASK + "# edited")
    assert sim.main([str(scenario), *sets("steps=30"), "--out", str(run), "--resume"]) == 2
    assert "another task" in capsys.readouterr().err
    (tmp_path / "points.npy").unlink()
    np.save(tmp_path / "new.npy", np.array([[2.0, 2, 2], [-2, -2, -2]]))
    assert predict.main([str(run), str(tmp_path / "new.npy"), "-o", str(tmp_path / "p.csv")]) == 0
    assert "signs.py changed after the run" in capsys.readouterr().err
    with (tmp_path / "p.csv").open() as file:
        assert [row[:2] for row in csv.reader(file)] == [["row", "sign"], ["1", "'+"], ["2", "'="]]


def test_it_keeps_the_contract(scenario, tmp_path):
    task = [f"task={tmp_path}/signs.py:Signs", f"data.path={tmp_path}/points.npy", "algorithm.batch_size=4"]
    checks = Contract(RunRequest(BUNDLED / "default.toml", [*task, "steps=4", "topology.nodes=3"]), tmp_path).checks()
    del checks["is the same under MPI"]
    assert {claim: check() for claim, check in checks.items()} == dict.fromkeys(checks)


def test_a_sweep_takes_the_objects_along_and_replays(tmp_path):
    over, target = {"network.latency": ["1 ms", "9 ms"]}, {"metric": "test_loss", "value": 1.0}
    data = {"path": lambda rank, nodes: TensorDataset(X[rank::nodes], Y[rank::nodes]), "test_path": (X, Y)}
    table = gossiplab.sweep(
        over=over, model=linear(), data=data, loss=loss, steps=20, target=target, jobs=1, out=tmp_path
    )
    assert table["replayed_from"].notna().tolist() == [False, True]
    assert table["time_s_to_target"][0] < table["time_s_to_target"][1]
    assert "test loss" in gossiplab.plot(tmp_path, output=tmp_path / "t.md")[0].read_text()


def test_a_tasks_class_or_instance_may_be_given_from_python(tmp_path):
    class Line(gossiplab.TorchTask):
        slope: float = 1.0

        def train_set(self):
            return X[:, :1], self.slope * X[:, :1]

        def loss(self, model, batch):
            return loss(model, batch)

    run = gossiplab.run(task=Line(slope=2.0), model=nn.Linear(1, 1), steps=60, eval_every=60, out=tmp_path)
    assert run.weights["weight"].item() == pytest.approx(2, abs=0.01)


def test_a_data_set_is_known_by_what_it_holds_without_being_loaded(tmp_path):
    def holding(thing):
        dataset = Logged(3)
        dataset.lock, dataset.thing, dataset.itself = threading.Lock(), thing, dataset
        return dataset

    np.save(tmp_path / "a.npy", np.arange(4))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    makers = [
        X.clone,
        Y.clone,
        lambda: {"b", "a"},
        lambda: mapped[:2],
        lambda: mapped[2:],
        lambda: lambda: X,
        lambda: lambda: Y,
    ]
    first, second = ([name_object(holding(make())) for make in makers] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(makers)


class Stream(IterableDataset):
    def __iter__(self):
        yield X[0], Y[0]


class Broken(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index) if index != 41 else json.loads("not json")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda model, batch: model(batch[0]) - batch[1]}, r"one real number .* shape \(12, 1\)"),
        ({"loss": lambda model, batch: loss(model, batch).item()}, "without .item"),
        ({"loss": lambda model, batch: loss(model, batch).detach()}, "does not depend on the model's parameters"),
        ({"loss": lambda model, batch: model(batch[1])}, r"(?s)the loss failed:\nTraceback.*\n  File .*test_datasets"),
        ({"data": Broken(X, Y)}, r"(?s)loading item 41 of the training set failed.*json.loads.*JSONDecodeError"),
        ({"data": Stream()}, "is an IterableDataset"),
        ({"data": DataLoader(TensorDataset(X, Y))}, "give its .dataset"),
        ({"data": [TensorDataset(X[:count], Y[:count]) for count in (2, 2, 0, 2)]}, "node 2 has no items"),
        ({"data": (X[:3], Y[:3])}, "node 3 has no items"),
        ({"data": [TensorDataset(X, Y)] * 3}, "list of 3 sets, for 4 nodes"),
        ({"data": [(X, Y)] * 5}, "list of 5 sets, for 4 nodes"),
        ({"data": (X, Y[:5])}, "have 5 and 48 rows"),
        ({"data": Logged(48)}, "collating items of the training set"),
        ({"data": {"path": (X, Y), "partition": "label"}}, "attribute `targets`"),
        ({"data": TensorDataset(X, Y), "loss": None}, "a Dataset needs a loss"),
        ({"model": None}, "there is no model"),
        ({"model": "mlp"}, "mlp needs shapes"),
        ({"algorithm": "se-dscgdm"}, "se-dscgdm does not work with dataset"),
        ({"algorithm": {"adam_beta2": 0.9}}, 'no effect without optimizer = "adam"'),
    ],
)
def test_a_mistake_gets_one_clear_message(settings, message, tmp_path):
    with pytest.raises(gossiplab.InputError, match=message):
        train(tmp_path, **settings)


def test_items_that_cannot_be_stacked_are_predicted_one_by_one_as_they_were_trained(tmp_path):
    class Mean(nn.Linear):
        def forward(self, rows):
            return super().forward(rows).mean(1)

    items, module = [(X[: 1 + place % 3], Y[place]) for place in range(8)], Mean(3, 1)
    run = train(tmp_path, items, model=module, algorithm={"batch_size": 1})
    module.load_state_dict({name: torch.from_numpy(each) for name, each in run.weights.items()})
    assert run.predict(items)["output"].tolist() == pytest.approx([module(x[None]).item() for x, _ in items])
    with pytest.raises(gossiplab.InputError, match="device: 'gpu' is unknown"):
        run.predict(items, device="gpu")


def test_a_list_of_arrays_for_each_node_is_a_list_of_sets_and_a_pair_of_sets_is_not(tmp_path):
    pairs, two = [(X[:8], Y[:8]), (X[8:], Y[8:])], {"topology": {"nodes": 2}}
    own_sets = [TensorDataset(*pair) for pair in pairs]
    with torch.no_grad():
        given = train(tmp_path, pairs, **two)
    assert given.summary["model_sha256"] == train(tmp_path, own_sets, **two).summary["model_sha256"]
    with pytest.raises(gossiplab.InputError, match="If the second is for testing"):
        train(tmp_path, tuple(own_sets), **two)


def test_a_loss_that_passes_the_given_model_by_is_refused(tmp_path):
    original = linear()
    with pytest.raises(gossiplab.InputError, match="does not depend on the model's parameters"):
        train(tmp_path, model=original, loss=lambda _, batch: loss(original, batch))
    with pytest.raises(gossiplab.InputError, match="MSELoss takes outputs and targets"):
        train(tmp_path, loss=nn.MSELoss())
