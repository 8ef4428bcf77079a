"""Makes the stored samples of this release's format version: python -m tests.formats.make_samples

A sample that exists is never touched, since it stands for the files that users hold. Each has an expected.json with
what this release made of it. Figures and logs, which nothing reads, are left out. The profile in far-links is one
that benchmarks/prediction_far.py measured, which needs root, so it has no recipe here.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from algorithms.registry import ALGORITHMS
from runners import predict, sim, sweep
from runners.checkpoints.files import newest_first
from runners.checkpoints.resuming import Saver
from runners.storage.records import FORMAT_VERSION
from runners.storage.results import RunFolder, read_weights
from tests.support import mpirun, sets, summary_of

SAMPLES = Path(__file__).with_name("samples")
HARDWARE = [
    'network={fabric="switch", latency="3 ms", uplink="1 Mbit/s", latency_spread=0.5}',
    'compute={speed="1 MFLOP/s", spread=0.5}',
]
GRADIENTS = "default", "gradient_norm=true", "algorithm.batch_size=6", "algorithm.lr_drops=[3]"
SHORT = "topology.kind=path", "topology.nodes=3", "steps=8", "eval_every=4", *HARDWARE
BY_TASK = {
    "vector": ("consensus", *SHORT, "algorithm.size=4"),
    "binary": (*GRADIENTS, *SHORT, "data={path='../../rows.libsvm'}", "model={name='linear'}"),
    "multilabel": ("ppdsparse_k4", *HARDWARE, "topology.nodes=2", "data={path='../../labels.txt'}"),
}
# So that the checkpoint of step 4 lies within a round, and one holds an all-reduce that is under way.
OPTIONS = dict.fromkeys(["diloco", "noloco", "fedavg"], ("algorithm.period=3",))
OPTIONS["sleec"] = "algorithm.clusters=2", "algorithm.learners=1", "algorithm.cut=0"
OPTIONS["pd-sparse"] = ("algorithm.epochs=2",)
OPTIONS["streaming-diloco"] = "algorithm.period=3", "algorithm.delay=2", "algorithm.fragments=3"
OPTIONS |= dict.fromkeys(["fastxml", "pfastrexml"], ("algorithm.trees=4", "algorithm.c=10"))
SWEEP = """steps = 6
eval_every = 2
[topology]
nodes = 4
[algorithm]
name = "consensus"
size = 4
[target]
metric = "consensus_distance"
value = 0.1
[sweep]
"network.latency" = ["1 ms", "20 ms"]
"""
TUNED = """steps = 8
eval_every = 2
references = ["alone", "pooled"]
[topology]
nodes = 3
[data]
path = "../../rows.libsvm"
validation = 0.3
[model]
name = "linear"
[algorithm]
name = "dsgd"
batch_size = 4
[stop]
bytes = "400 B"
[sweep]
"topology.kind" = ["path"]
[tune]
metric = "val_auroc"
"algorithm.lr" = [0.001, 1.0]
"""
OWN_TASK = """import torch

import gossiplab


class Line(gossiplab.TorchTask):
    slope: float = 2.0

    def build_model(self):
        model = torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(model.weight)
        torch.nn.init.zeros_(model.bias)
        return model

    def train_set(self):
        x = torch.linspace(-1, 1, 30)[:, None]
        return x, self.slope * x + 1

    def test_set(self):
        return self.train_set()

    def loss(self, model, batch):
        return torch.nn.functional.mse_loss(model(batch[0]), batch[1])
"""


class Killed(BaseException):
    pass


def simulate(folder, scenario, *overrides, flags=()):
    assert sim.main([str(scenario), *sets(*overrides), "--device", "cpu", "--out", str(folder), *flags]) == 0
    return Path(folder)


def outcome(folder):
    weights = {name: array.tolist() for name, array in read_weights(folder).items()}
    return {"metrics": RunFolder(folder).read_cells("metrics.csv"), "weights": weights}


def extended(folder, *overrides):
    return simulate(folder, folder / "scenario.toml", *overrides, flags=["--resume"])


def resume_sweep(folder, *overrides):
    return sweep.main([str(folder / "sweep.toml"), *sets(*overrides), "--out", str(folder), "--jobs", "1", "--resume"])


def write_table(path, stream, scale=1):
    colours = ["red", "grün", "blue"]
    rows = [
        f"{scale * stream.normal(row % 3 == 0):.3f},{row if row % 5 else ''},{stream.choice(colours)},{row % 3 == 0}"
        for row in range(40 // scale)
    ]
    path.write_text("\n".join(["size,age,colour,sold", *rows, "1e9,,pink,False", ""]), encoding="utf-8")


def write_images(path, stream, scale=1):
    classes = np.arange(24 // scale) % 3
    pixels = stream.integers(0, 100 * scale, (len(classes), 6, 6)) + 20 * classes[:, None, None]
    np.savez(path, x=pixels.astype(np.uint8), y=classes)


def write_sparse(path, stream, scale=1, labels=2):
    lines = []
    for row in range(max(40, 2 * labels) // scale):
        label = row % labels if labels > 2 else int(row % 3 == 0)
        features = sorted({label % 4 + 1, int(stream.integers(1, 5))})
        lines.append(" ".join([str(label), *(f"{j}:{stream.integers(1, 9)}" for j in features)]))
    path.write_text("\n".join([*lines, ""]))


def write_text(path, stream, scale=1):
    path.write_text(
        "".join(stream.choice([*"ab \N{LATIN SMALL LETTER E WITH ACUTE}"], 240 // scale**4)), encoding="utf-8"
    )


def write_prices(path, stream, scale=1):
    rows = (f"{size:.3f},{100 + 9 * size:.2f}" for size in stream.normal(size=24 // scale))
    path.write_text("\n".join(["size,price", *rows, ""]))


def finished_run(write, suffix, *settings, flags=()):
    """A whole folder that holds its own data, with the scores of new rows and the outcome of twice the steps."""
    stream = np.random.default_rng(0)
    write(Path(f"train{suffix}"), stream)
    write(Path(f"new{suffix}"), stream, scale=2)
    settings = *settings, f"data.path=train{suffix}"
    here = simulate(".", *settings, "steps=4", flags=flags)
    assert predict.main([".", f"new{suffix}", "-o", "scores.csv", "--device", "cpu"]) == 0
    return outcome(simulate("../scratch", *settings)) if newest_first(here) else {}


def run_of_sites(*settings):
    """As `finished_run`, with a file for each site, and the scores of one site's own model."""
    stream = np.random.default_rng(0)
    for name in "train0", "train1", "train2", "new":
        write_table(Path(f"{name}.csv"), stream, scale=2)
    settings = *settings, "data.path=train{rank}.csv", "evaluate_nodes=true"
    simulate(".", *settings, "steps=4")
    assert predict.main(["nodes/1", "new.csv", "-o", "scores.csv", "--device", "cpu"]) == 0
    return outcome(simulate("../scratch", *settings))


def run_of_an_own_task():
    Path("line.py").write_text(OWN_TASK)
    np.save("new.npy", np.float32([[-2], [0.5]]))
    settings = "default", *SHORT, "task=./line.py:Line", "algorithm={name='dsgd', batch_size=4, lr_drops=[3]}"
    simulate(".", *settings, "steps=4")
    assert predict.main([".", "new.npy", "-o", "scores.csv", "--device", "cpu"]) == 0
    return outcome(simulate("../scratch", *settings))


def run_on_a_budget():
    """Ended by [stop] at step 4, with the outcome of a run without one."""
    assert summary_of(simulate(".", *BY_TASK["binary"], "stop.bytes='1 B'"))["steps"] == 4
    return outcome(simulate("../scratch", *BY_TASK["binary"]))


def stopped_run(*settings, step=4):
    """Only the scenario and one checkpoint."""
    save = Saver.save

    def save_and_die(self, *arguments):
        save(self, *arguments)
        raise Killed

    settings = *settings, f"checkpoint_every={step}"
    with mock.patch.object(Saver, "save", save_and_die), contextlib.suppress(Killed):
        simulate(".", *settings)
    resumed = extended(shutil.copytree(Path(), Path("../scratch")))
    warm = summary_of(resumed)["resumed"][0]["warm"]
    return keep_the_checkpoint(outcome(resumed if warm else simulate(resumed, *settings, flags=["--overwrite"])))


def real_run(then_simulated):
    """A checkpoint without tapes; or a later one, whose tapes skip the part that ran under MPI."""
    scenario, *overrides = *BY_TASK["vector"], "steps=2", "eval_every=2"
    job = mpirun(3, "-m", "runners.real", scenario, *sets(*overrides), "--out", ".", cwd=Path.cwd())
    assert job.returncode == 0, job.stderr
    if then_simulated:
        extended(Path(), "steps=4")
    return keep_the_checkpoint(outcome(extended(shutil.copytree(Path(), Path("../scratch")), "steps=8")))


def keep_the_checkpoint(expected):
    for path in {*Path().glob("*.*"), *newest_first(Path())[1:]} - {Path("scenario.toml")}:
        path.unlink()
    return expected


def swept():
    """With the time of a further point, from a run in full."""
    Path("sweep.toml").write_text(SWEEP)
    assert resume_sweep(Path()) == 0
    return outcome(simulate("../scratch", "sweep.toml", "sweep=", "network.latency=70 ms"))


def tuned():
    """With the rows of sweep.csv, which say what was chosen."""
    Path("sweep.toml").write_text(TUNED)
    assert resume_sweep(Path()) == 0
    return RunFolder(Path()).read_cells("sweep.csv")


def profile():
    job = mpirun(2, "-m", "runners.calibrate", "consensus", "-o", "profile.toml", cwd=Path.cwd())
    assert job.returncode == 0, job.stderr
    path = Path("profile.toml")
    path.write_text(re.sub(r"(?m)^first_host = .*", 'first_host = "example"', path.read_text()))
    return outcome(simulate("../scratch", "consensus", "steps=2", "algorithm.size=4", "profile=profile.toml"))


def recipes():
    write_labels = partial(write_sparse, labels=40)
    # Dropout's layer counts in the weights' names, but its draws differ between builds of torch.
    mlp = "model={name='mlp', hidden=[3], batch_norm=true, dropout=1e-12}"
    cnn = "model={name='cnn', channels=[2]}", "task=multiclass", "algorithm.name=dsgd"
    transformer = "model={width=4, layers=1, heads=2}", "data.context=4", "gradient_norm=false"
    binary, vector, multilabel = (BY_TASK[task] for task in ("binary", "vector", "multilabel"))
    found = {
        "runs/table": partial(finished_run, write_table, ".csv", *binary, mlp, flags=["--trace"]),
        "runs/images": partial(finished_run, write_images, ".npz", *binary, *cnn),
        "runs/libsvm": partial(finished_run, write_sparse, ".libsvm", *binary, "algorithm.optimizer=adam"),
        "runs/prices": partial(finished_run, write_prices, ".csv", *binary, "task=regression", "algorithm.name=dsgd"),
        "runs/embedding": partial(
            finished_run,
            partial(write_sparse, labels=5),
            ".txt",
            *multilabel,
            "algorithm={name='sleec', clusters=2, learners=2}",
        ),
        "runs/text": partial(finished_run, write_text, ".txt", *GRADIENTS, *SHORT, "task=language", *transformer),
        "runs/labels": partial(
            finished_run, partial(write_sparse, labels=5), ".txt", *multilabel, "data.transform=tfidf"
        ),
        "runs/forest": partial(
            finished_run, partial(write_sparse, labels=5), ".txt", *multilabel, "algorithm={name='pfastrexml', trees=3}"
        ),
        "checkpoints/refit": partial(stopped_run, *multilabel, "algorithm={name='pd-sparse', epochs=2}", step=3),
        "checkpoints/compressed": partial(stopped_run, *vector, "compression.kind=quantisation"),
        "checkpoints/faults": partial(stopped_run, *vector, "faults.nodes_down=[{node=1, at=2}]"),
        "checkpoints/convex": partial(stopped_run, "least_squares", *SHORT, "data.features=2", "data.rows_per_node=8"),
        "checkpoints/queue": partial(stopped_run, *multilabel, "algorithm.schedule=queue", step=1),
        "checkpoints/mpi": partial(real_run, then_simulated=False),
        "checkpoints/mpi-then-sim": partial(real_run, then_simulated=True),
        "sites/table": partial(run_of_sites, *binary),
        "own-tasks/line": run_of_an_own_task,
        "budgets/bytes": run_on_a_budget,
        "sweeps/latency": swept,
        "tuned/references": tuned,
        "profiles/two-ranks": profile,
    }
    for name, algorithm in ALGORITHMS.items():
        settings = *BY_TASK[algorithm.tasks[0]], f"algorithm.name={name}", *OPTIONS.get(name, ())
        found[f"checkpoints/{name}"] = partial(stopped_run, *settings, step=1 if algorithm.ends_by_itself else 4)
    return found, {"rows.libsvm": write_sparse, "labels.txt": write_labels}


def main():
    samples, (makers, data_files) = SAMPLES / str(FORMAT_VERSION), recipes()
    samples.mkdir(parents=True, exist_ok=True)
    for name, write in data_files.items():
        if not (samples / name).exists():
            write(samples / name, np.random.default_rng(1))
    for name, make in makers.items():
        if (samples / name).exists():
            continue
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary).resolve()
            (folder := root / name).mkdir(parents=True)
            for data_file in data_files:
                shutil.copy(samples / data_file, root)
            with contextlib.chdir(folder):
                Path("expected.json").write_text(json.dumps(make()) + "\n")
            for path in [*folder.rglob("scenario.toml"), *folder.rglob("summary.json")]:
                path.write_text(path.read_text().replace(str(root), os.path.relpath(root, path.parent)))
            shutil.copytree(
                folder, samples / name, ignore=shutil.ignore_patterns("*.png", "log.txt", ".lock", "__pycache__")
            )


if __name__ == "__main__":
    main()
