"""The methods in examples/, written as a user would: against matrix forms, and against published figures."""

import ast

import numpy as np
import pytest
import torch

import gossiplab
from algorithms.tasks import DifferentiableTask, Gradient
from runners import check
from runners.common.user_code import load_reference
from runners.contract.checks import Contract
from runners.scenario.files import BUNDLED
from runners.training.launch import RunRequest
from tests.algorithms.harness import train
from tests.support import ROOT, simulation

EXAMPLES = {
    name: f"{ROOT}/examples/{file}.py:{name}"
    for file, name in [("overlap_sgp", "OverlapSgp"), ("relaysum", "RelaySum"), ("scaffold", "Scaffold")]
}
NODES, FEATURES, STEPS, LR = 4, 10, 15, 0.2


def trained(name, *overrides, steps=STEPS):
    settings = f"algorithm.name={EXAMPLES[name]}", f"topology.nodes={NODES}", f"steps={steps}", *overrides
    experiment, states = train("least_squares", "data.heterogeneity=1.0", "data.condition=2", *settings)
    tasks = [experiment.task.share(rank) for rank in range(NODES)]

    def gradients(x):
        return np.stack([task.gradient(torch.tensor(x[task.rank]), (), 0, task.rows).value for task in tasks])

    return experiment, states, gradients


def test_overlap_sgp_equals_its_matrix_form():
    experiment, states, gradients = trained("OverlapSgp", "topology.kind=star")
    edges = experiment.mixing.matrix(0).toarray() != 0
    shares = edges / edges.sum(0)
    kept = np.diag(np.diag(shares))
    u, w, late_u, late_w = np.zeros((NODES, FEATURES)), np.ones((NODES, 1)), 0, 0
    for _ in range(STEPS):
        u, w = u + late_u, w + late_w
        u, w, late_u, late_w = kept @ u, kept @ w, (shares - kept) @ u, (shares - kept) @ w
        u = u - LR * gradients(u / w)
    np.testing.assert_allclose(torch.stack([state.x for state in states]), u / w, rtol=0, atol=1e-12)


def test_relaysum_averages_each_model_as_late_as_it_is_far():
    _, states, gradients = trained("RelaySum", "topology.kind=path")
    x, sent = np.zeros((NODES, FEATURES)), [np.zeros((NODES, FEATURES))] * NODES
    for _ in range(STEPS):
        sent.append(x - LR * gradients(x))
        x = np.array([np.mean([sent[-max(abs(i - j), 1)][j] for j in range(NODES)], 0) for i in range(NODES)])
    np.testing.assert_allclose(torch.stack([state.x for state in states]), x, rtol=0, atol=1e-12)


def test_scaffold_equals_its_matrix_form_and_reaches_the_optimum():
    experiment, states, gradients = trained("Scaffold", steps=400)
    z, c, own = np.zeros(FEATURES), np.zeros(FEATURES), np.zeros((NODES, FEATURES))
    for round in range(3):
        clients, y = np.random.default_rng([0, round]).permutation(NODES)[:2], np.tile(z, (NODES, 1))
        for _ in range(5):
            y = y - LR * (gradients(y) - own + c)
        new = own - c + (z - y) / (5 * LR)
        z, c = z + (y - z)[clients].mean(0), c + (new - own)[clients].sum(0) / NODES
        own[clients] = new[clients]
    np.testing.assert_allclose(trained("Scaffold")[1][0].z, z, rtol=0, atol=1e-12)
    np.testing.assert_allclose(states[0].z, experiment.task.optimum, atol=1e-6)


def quadratics(heterogeneity, seed, nodes=32):
    """Each node's A and b, and the optimum, as for Figure 7 of RelaySum's paper."""
    stream = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(stream.standard_normal((nodes, FEATURES, FEATURES)))
    a = left * np.linspace(0.5, 1, FEATURES) @ right
    optimum, pulls = stream.standard_normal(FEATURES), stream.standard_normal((nodes, FEATURES))
    optimum, pulls = optimum / np.linalg.norm(optimum), pulls - pulls.mean(0)
    pulls *= np.sqrt(heterogeneity / (pulls**2).sum(1).mean())
    return a, a @ optimum + np.linalg.solve(a.transpose(0, 2, 1), pulls[..., None])[..., 0], optimum


class Quadratic(DifferentiableTask):
    rows = FEATURES

    def __init__(self, a, b):
        self.curvature, self.pull = torch.tensor(a.T @ a), torch.tensor(a.T @ b)

    def initial_model(self):
        return torch.zeros(FEATURES, dtype=torch.float64), ()

    def gradient(self, x, buffers, t, rows):
        """Without the factor 2, as in the authors' program."""
        return Gradient(self.curvature @ x - self.pull, (), rows)

    def flops(self, rows):
        return 0


def relaysum_steps(heterogeneity, lr, seed, most=64):
    """Until the mean model on a chain of 32 is within 1e-6 of the least loss."""
    (a, b, optimum), method = quadratics(heterogeneity, seed), load_reference(EXAMPLES["RelaySum"])(lr=lr)

    async def program(comm):
        states = [method.init(task := Quadratic(a[comm.rank], b[comm.rank]))]
        for t in range(most):
            states.append(await method.step(comm, task, states[-1], t))
        return [state.x.numpy() for state in states]

    offsets = np.mean(list(simulation("path", len(a)).run(program).values()), 0) - optimum
    return np.flatnonzero(np.square(a @ offsets.T).sum(1).mean(0) < 1e-6)[0]


@pytest.mark.parametrize(("heterogeneity", "rate", "published"), [(0, 0.869, 51), (0.1, 0.869, 51), (10, 0.898, 54)])
def test_relaysum_meets_its_published_step_counts(heterogeneity, rate, published):
    """The authors' tuner halves a rate before it prints it. The count varies by a tenth from problem to problem."""
    assert relaysum_steps(heterogeneity, 2 * rate, seed=0) == pytest.approx(published, rel=0.1)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_keeps_the_contract_on_public_names_alone(name, tmp_path):
    tree = ast.parse((ROOT / EXAMPLES[name].rpartition(":")[0]).read_text())
    ours = [
        node for node in ast.walk(tree) if getattr(node, "module", "") not in ("", "dataclasses", "pydantic", "torch")
    ]
    assert {node.module for node in ours} == {"gossiplab"}
    assert {each.name for node in ours for each in node.names} <= set(gossiplab.__all__)
    overrides = [*check.SMALL_RUN, "task=least-squares", f"algorithm.name={EXAMPLES[name]}"]
    checks = Contract(RunRequest(BUNDLED / "default.toml", overrides), tmp_path).checks()
    for claim in "leaves old states unchanged", "leaves no stray messages", "resumes exactly":
        assert checks[claim]() is None
