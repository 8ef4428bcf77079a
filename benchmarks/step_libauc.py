"""A node's SE-DSCGDM step beside LibAUC's APLoss with SOAP: a 784-64-1 MLP, batch 64, one thread, in CPU seconds.

    pip install --no-deps libauc tqdm
    python benchmarks/step_libauc.py

Ours goes through the whole runner, gossip included. LibAUC sends nothing. For the target it is at its fastest: with
SGD, and taking its rows straight from a tensor. Both use its surrogate, the squared hinge.
"""

import importlib.util
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from measuring import show_ratio, skip
from stepping import check_same, median_stretch, prepare, step_through
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from runners.training.experiment import Experiment

NODES, ROWS_A_NODE, POSITIVES, BATCH = 8, 1024, 8, 64
STRETCH, ROUNDS = 40, 9
"""The node-steps between two readings of the clock, and how often the two sides take turns."""
STEPS = 5 * STRETCH


def ours(folder: Path, nodes: int, rows: int, *overrides: str) -> Experiment:
    stream, labels = np.random.default_rng(0), np.arange(rows) % (BATCH // POSITIVES) == 0
    np.savez(path := folder / f"{rows}.npz", x=stream.standard_normal((rows, 784)) + labels[:, None] / 20, y=labels)
    algorithm = f"algorithm={{surrogate='squared-hinge', positives_per_batch={POSITIVES}, lr_drops=[]}}"
    data = f"data={{path='{path}', test_path='{path}'}}"
    return prepare(data, algorithm, "model.hidden=[64]", f"topology.nodes={nodes}", *overrides)


def theirs(experiment: Experiment, steps: int, loading: bool = False, **options: Any) -> tuple[float, torch.Tensor]:
    """Trains on node 0's rows from our first weights. Returns the time of a step and the last weights."""
    from libauc.losses import APLoss
    from libauc.optimizers import SOAP
    from libauc.sampler import DualSampler

    task: Any = experiment.task.share(0)
    inputs, labels = task.sample(0, 0, task.rows)[:2]
    model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 1))
    nn.utils.vector_to_parameters(task.initial_model()[0].clone(), model.parameters())
    loss = APLoss(len(labels), gamma=0.9, margin=1.0, device="cpu")
    optimizer = SOAP(model.parameters(), weight_decay=0, device="cpu", **options)
    sampler = DualSampler(None, BATCH, labels=labels.numpy(), sampling_rate=POSITIVES / BATCH)
    # DualSampler fails where one batch is all the rows.
    orders = itertools.repeat(sampler if len(labels) > BATCH else range(BATCH))
    epochs = (torch.from_numpy(np.fromiter(order, np.int64)).split(BATCH) for order in orders)
    batches = ((inputs.index_select(0, rows), labels[rows], rows) for epoch in epochs for rows in epoch)
    if loading:
        loader = DataLoader(TensorDataset(inputs, labels, torch.arange(len(labels))), BATCH, sampler=sampler)
        batches = (batch for _ in itertools.count() for batch in loader)
    times = [time.process_time()]
    for step, (batch, truth, rows) in enumerate(itertools.islice(batches, steps), 1):
        optimizer.zero_grad()
        loss(model(batch).sigmoid(), truth, rows).backward()
        optimizer.step()
        if step % STRETCH == 0:
            times.append(time.process_time())
    return median_stretch(times) / STRETCH, nn.utils.parameters_to_vector(model.parameters()).detach()


def large_calls(experiment: Experiment) -> float:
    """What no step on the ring can do without: taking the rows, the first layer's two products, and the update."""
    tasks: list[Any] = [experiment.task.share(rank) for rank in range(NODES)]
    shards = [task.sample(0, 0, task.rows).inputs for task in tasks]
    xs, momenta = ([torch.randn(64, 784) for _ in tasks] for _ in range(2))
    sent, third, times = xs.copy(), torch.tensor(1 / 3), [time.process_time()]
    for step, rows in enumerate(torch.randint(ROWS_A_NODE, (STEPS, BATCH))):
        node = step % NODES
        inputs = shards[node].index_select(0, rows)
        momenta[node] = momenta[node].lerp(inputs.mm(xs[node].mT).mT.mm(inputs), 0.9)
        sent[node] = xs[node].add(momenta[node], alpha=-1e-5) * third
        xs[node] = (sent[node - 2] + sent[node - 1]).add_(sent[node])
        if (step + 1) % STRETCH == 0:
            times.append(time.process_time())
    return median_stretch(times) / STRETCH


def check_agreement(folder: Path) -> None:
    """On one node whose rows are one batch, SE-DSCGDM without momentum is SOAP."""
    settings = [f"algorithm.{setting}" for setting in (f"batch_size={BATCH}", "beta=0.9", "gamma=1", "lr=0.1")]
    experiment = ours(folder, 1, BATCH, f"steps={STRETCH}", *settings)
    _, expected = theirs(experiment, STRETCH, mode="sgd", lr=0.1, momentum=0, clip_value=1e9)
    start = experiment.scenario.algorithm.init(experiment.task.share(0)).x
    check_same("SE-DSCGDM and LibAUC on full batches", step_through(experiment).models[0], expected, start, 1e-3)


def compare(folder: Path) -> None:
    def on(nodes: int, *settings: str) -> Experiment:
        length = f"steps={STEPS // nodes}", f"eval_every={STRETCH // nodes}"
        return ours(folder, nodes, nodes * ROWS_A_NODE, *length, *settings)

    ring, alone = on(NODES, "algorithm.lr=0.1"), on(1, "algorithm.lr=0.1")
    with_adam = on(NODES, "algorithm.optimizer=adam")
    warming_up = on(NODES, f"algorithm.warmup_steps={STEPS}")
    # In turns, since the machine's own speed drifts.
    rounds = [
        {
            "ours on a ring": step_through(ring).seconds,
            "LibAUC": theirs(ring, STEPS, mode="sgd", lr=0.1, momentum=0.1)[0],
            "ours with cross-entropy for the ranking loss": step_through(warming_up).seconds,
            "the large calls alone": large_calls(ring),
            "ours on one node": step_through(alone).seconds,
            "LibAUC with Adam and a DataLoader": theirs(ring, STEPS, loading=True, mode="adam")[0],
            "LibAUC with Adam": theirs(ring, STEPS, mode="adam")[0],
            "ours on a ring with Adam": step_through(with_adam).seconds,
        }
        for _ in range(ROUNDS)
    ]

    def ratio(peer: str, own: str) -> tuple[str, float, str]:
        detail = " against ".join(f"{median(each[side] for each in rounds) * 1e6:.0f} us" for side in (peer, own))
        return f"A step of {peer} over {own}", median(each[peer] / each[own] for each in rounds), detail

    show_ratio(*ratio("LibAUC", "ours on a ring"), at_least=2)
    for pair in (
        ("LibAUC", "ours on one node"),
        ("LibAUC", "ours with cross-entropy for the ranking loss"),
        ("LibAUC", "the large calls alone"),
        ("LibAUC with Adam", "ours on a ring with Adam"),
        ("LibAUC with Adam and a DataLoader", "ours on a ring"),
    ):
        print("{}: {:.3g} ({})".format(*ratio(*pair)))


def main() -> None:
    if not all(map(importlib.util.find_spec, ["libauc", "tqdm"])):
        skip("LibAUC", "pip install --no-deps libauc tqdm")
        return
    with tempfile.TemporaryDirectory() as folder:
        check_agreement(Path(folder))
        compare(Path(folder))


if __name__ == "__main__":
    main()
