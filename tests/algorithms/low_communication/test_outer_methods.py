"""The methods with an outer step, against their rules written for all nodes at once in NumPy."""

import numpy as np
import pytest
import torch

from algorithms.low_communication.fedavg import draw_clients
from algorithms.low_communication.noloco import draw_partners
from runners import sim
from tests.algorithms.harness import train
from tests.support import sets, summary_of

LR, BETA, MU, PERIOD, STEPS, FEATURES = 0.3, 0.6, 0.8, 6, 26, 7


def trained(name, nodes, *overrides):
    """The nodes' x and z, and a function that gives each node's gradient at its row of x."""
    options = f"lr={LR}, outer_lr={BETA}, outer_momentum={MU}, period={PERIOD}, batch_size=5, lr_drops=[]"
    experiment, states = train(
        "least_squares",
        f"steps={STEPS}",
        f"topology.nodes={nodes}",
        f"data={{heterogeneity=1, rows_per_node=20, features={FEATURES}, condition=2}}",
        f'algorithm={{name="{name}", {options}}}',
        *(f"algorithm.{override}" for override in overrides),
    )
    tasks = [experiment.task.share(rank) for rank in range(nodes)]

    def gradients(x, t):
        return np.stack([task.gradient(torch.tensor(x[task.rank]), (), t, 5).value for task in tasks])

    return np.stack([state.x for state in states]), np.stack([state.z for state in states]), gradients


def assert_same(found, expected):
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=0, atol=1e-12)


def test_diloco_equals_torchs_adamw_inside_and_nesterov_outside():
    found_x, found_z, gradients = trained("diloco", 3, "optimizer=adam", "weight_decay=0.1")
    x, z = torch.zeros(3, FEATURES, dtype=torch.float64), torch.zeros(FEATURES, dtype=torch.float64)
    inner, outer = torch.optim.AdamW([x], LR, weight_decay=0.1), torch.optim.SGD([z], BETA, MU, nesterov=True)
    for t in range(STEPS):
        x.grad = torch.from_numpy(gradients(x.numpy(), t))
        inner.step()
        if (t + 1) % PERIOD == 0:
            z.grad = (z - x).mean(0)
            outer.step()
            x[:] = z
    assert_same(found_x, x.numpy())
    assert_same(found_z, z.numpy())


@pytest.mark.parametrize(("fragments", "delay", "alpha"), [(1, 0, 0.0), (2, 1, 0.3), (3, 5, 0.3), (4, 2, 1.0)])
def test_streaming_diloco_equals_its_matrix_form(fragments, delay, alpha):
    options = f"fragments={fragments}", f"delay={delay}", f"alpha={alpha}"
    found_x, found_z, gradients = trained("streaming-diloco", 3, *options)
    x, z, v, sent = np.zeros((3, FEATURES)), np.zeros(FEATURES), np.zeros(FEATURES), {}
    for step in range(1, STEPS + 1):
        x = x - LR * gradients(x, step - 1)
        sent[step] = (z - x).mean(0)
        for p in range(fragments):
            at = slice(FEATURES * p // fragments, FEATURES * (p + 1) // fragments)
            if (step - (p + 1) * PERIOD // fragments) % PERIOD == 0 and step > delay:
                d = sent[step - delay][at]
                v[at] = MU * v[at] + d
                z[at] -= BETA * (d + MU * v[at])
                x[:, at] = alpha * x[:, at] + (1 - alpha) * z[at]
    assert_same(found_x, x)
    assert_same(found_z, z)


@pytest.mark.parametrize("nodes", [4, 5])
def test_noloco_equals_its_matrix_form(nodes):
    found_x, found_z, gradients = trained("noloco", nodes)
    x = z = v = np.zeros((nodes, FEATURES))
    matchings = set()
    for t in range(STEPS):
        x = x - LR * gradients(x, t)
        if (t + 1) % PERIOD == 0:
            swap = np.eye(nodes)[list(draw_partners(nodes, 0, t))]
            assert (swap == swap.T).all()
            assert np.trace(swap) == nodes % 2
            matchings.add(swap.tobytes())
            mean = (np.eye(nodes) + swap) / 2
            v = MU * v + BETA * mean @ (x - z) + BETA * (mean @ z - z)
            x = z = z + v
    assert len(matchings) > 1
    assert_same(found_x, x)
    assert_same(found_z, z)


@pytest.mark.parametrize("server", ["sgd", "adam"])
def test_fedavg_equals_its_matrix_form(server):
    _, found_z, gradients = trained("fedavg", 5, "participation=0.4", f"outer_optimizer={server}", "gamma=0.5")
    z = v = squares = np.zeros(FEATURES)
    for round in range(STEPS // PERIOD):
        x, m = np.tile(z, (5, 1)), 0
        for t in range(round * PERIOD, (round + 1) * PERIOD):
            m = 0.5 * m + 0.5 * gradients(x, t)
            x = x - LR * m
        d = (x - z)[list(draw_clients(5, 2, 0, round))].mean(0)
        if server == "adam":
            v, squares = MU * v + (1 - MU) * d, 0.99 * squares + 0.01 * d**2
            z = z + BETA * v / (np.sqrt(squares) + 1e-3)
        else:
            v = MU * v + d
            z = z + BETA * v
    assert_same(found_z[0], z)


def test_fedavg_weights_its_clients_by_their_rows_and_evaluates_the_server():
    """One step of exact gradients a round is then gradient descent on the pooled rows."""
    settings = "steps=1", "topology.nodes=4", "data.partition=dirichlet", "model={name='linear'}"
    experiment, states = train("multiclass", *settings, "algorithm={name='fedavg', period=1, batch_size='all'}")
    tasks = [experiment.task.share(rank) for rank in range(4)]
    start, rows = tasks[0].initial_model()[0], [task.rows for task in tasks]
    assert max(rows) > 1.2 * min(rows)
    pooled = sum(task.rows * task.gradient(start, (), 0, task.rows).value for task in tasks) / sum(rows)
    method = experiment.scenario.algorithm
    server, *clients = (method.evaluated_state(task, state) for task, state in zip(tasks, states, strict=True))
    torch.testing.assert_close(server.x, start - 0.1 * pooled)
    assert clients == [None] * 3


def test_fragments_are_strided_layers():
    options = "algorithm={name='streaming-diloco', period=4, fragments=2, delay=0}"
    experiment, states = train("language", "steps=2", "topology.nodes=2", "model={width=8, layers=3, heads=2}", options)
    task = experiment.task.share(0)
    assert list(task.layers) == ["tokens", "positions", "layers.0", "layers.1", "layers.2", "norm", "head"]
    moved = [name for name, at in task.layers.items() if not states[0].z[at].equal(task.initial_model()[0][at])]
    assert moved == ["tokens", "layers.0", "layers.2", "head"]
    named = task.unflatten(task.initial_model()[0])
    assert named["layers.1.qkv.weight"].shape == (24, 8)
    assert named["layers.1.mlp_norm.weight"].tolist() == [1] * 8


@pytest.mark.parametrize(("delay", "seconds"), [(0, 8 + 2 * 2.0), (1, 8 + 2 * 1.0), (2, 8), (3, 8)])
def test_a_delay_hides_as_many_steps_of_the_transfer(delay, seconds, simulate):
    """Two nodes, whose all-reduce of 80 bytes at 40 a second takes two steps."""
    network = "network={latency='0 ms', bandwidth='320 bit/s'}"
    options = f"algorithm={{name='streaming-diloco', period=4, fragments=1, delay={delay}}}"
    folder = simulate("least_squares", "steps=8", "topology.nodes=2", network, "compute.step_time=1 s", options)
    assert summary_of(folder)["time_s"] == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("delay=20", "delay = 20 must be below period = 20"),
        ("fragments=21", "must be at most period"),
        ("fragments=11", "the model has only 10 parameters"),
    ],
)
def test_fragments_that_cannot_take_turns_are_refused(options, message, capsys, tmp_path):
    overrides = sets("algorithm.name=streaming-diloco", f"algorithm.{options}")
    assert sim.main(["least_squares", *overrides, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
