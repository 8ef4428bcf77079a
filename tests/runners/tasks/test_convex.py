"""Least squares and logistic regression, against NumPy, scikit-learn, autograd and exact arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from runners import predict
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment
from tests.support import summary_of

both_tasks = pytest.mark.parametrize("task", ["least-squares", "logistic"])


def definition_of(task, nodes=4, **data):
    overrides = [f"task={task}", f"topology.nodes={nodes}", *(f"data.{key}={value}" for key, value in data.items())]
    return Experiment(load_scenario(BUNDLED / "default.toml", overrides), DeviceRequest("cpu")).task


def rows_of(objective):
    return objective.features.numpy(), objective.targets.numpy()


def test_the_optima_are_numpys_and_scikit_learns():
    squares = definition_of("least-squares", condition=1e4, l2=1e-3)
    a, y = rows_of(squares.objective)
    ridge = np.vstack([a, np.sqrt(1e-3 * len(a)) * np.eye(10)]), np.append(y, np.zeros(10))
    np.testing.assert_allclose(squares.optimum, np.linalg.lstsq(*ridge)[0], rtol=1e-11)

    logistic = definition_of("logistic", l2=1e-3)
    a, y = rows_of(logistic.objective)
    theirs = LogisticRegression(C=1e3 / len(a), fit_intercept=False, solver="newton-cholesky", tol=1e-14).fit(a, y)
    assert set(y) == {0, 1}
    np.testing.assert_allclose(logistic.optimum, theirs.coef_[0], rtol=1e-10)


@settings(max_examples=40)
@given(
    task=st.sampled_from(["least-squares", "logistic"]),
    heterogeneity=st.sampled_from([0, 0.01, 1]),
    features=st.sampled_from([1, 3, 20]),
    condition=st.sampled_from([1, 30, 1e8]),
    noise=st.sampled_from([0, 1]),
    l2=st.sampled_from([1e-8, 1]),
)
def test_the_dials_hold_and_the_optimum_is_found_at_their_extremes(task, **data):
    definition = definition_of(task, rows_per_node=25, **data)
    a, _ = rows_of(definition.objective)
    assert np.linalg.cond(a.T @ a) == pytest.approx(data["condition"] if data["features"] > 1 else 1, rel=1e-6)
    # Both losses curve most at x = 0.
    at_zero = [definition.share(rank).objective.hessian(0 * definition.optimum) for rank in range(4)]
    assert np.linalg.eigvalsh(at_zero).max() == pytest.approx(1 + data["l2"])
    assert definition.objective.gradient(definition.optimum).norm() < 1e-14


@both_tasks
def test_the_nodes_optima_are_one_at_zero_and_part_with_the_dial(task):
    def distance(heterogeneity):
        definition = definition_of(task, heterogeneity=heterogeneity)
        return max((definition.share(rank).objective.minimise() - definition.optimum).norm() for rank in range(4))

    none, *others = map(distance, [0, 0.1, 0.5, 1])
    assert none < 1e-14 < others[0] < others[1] < others[2]


@both_tasks
def test_gradients_are_autograds_and_batches_are_seeded_and_unbiased(task):
    node = definition_of(task, l2=0.3, rows_per_node=12).share(1)
    x = torch.linspace(-1, 1, 10, dtype=torch.float64, requires_grad=True)
    scores, y = node.objective.features @ x, node.objective.targets
    loss = (
        functional.binary_cross_entropy_with_logits(scores, y) if task == "logistic" else ((scores - y) ** 2).mean() / 2
    )
    (exact,) = torch.autograd.grad(loss + 0.15 * x @ x, x)
    np.testing.assert_allclose(node.gradient(x.detach(), (), 0, 12).value, exact, rtol=1e-13)
    drawn = np.array([node.gradient(x.detach(), (), t, 3).value.numpy() for t in [0, *range(1000)]])
    assert (drawn[0] == drawn[1]).all()
    assert (abs(drawn.mean(0) - exact.numpy()) < 4 * drawn.std(0) / 1000**0.5).all()


@both_tasks
@pytest.mark.parametrize("distance", [1e3, 1, 1e-3, 1e-7, 1e-14])
def test_suboptimality_keeps_its_digits_far_below_rounding(task, distance):
    definition = definition_of(task, nodes=1, rows_per_node=20, features=3, l2=0.01)
    x = definition.optimum + distance
    a, y = (np.vectorize(Decimal)(array) for array in rows_of(definition.objective))

    def f(x):
        losses = [
            (1 + s.exp()).ln() - t * s if task == "logistic" else (s - t) ** 2 / 2
            for s, t in zip(a @ x, y, strict=True)
        ]
        return sum(losses) / 20 + Decimal(0.01) * (x @ x) / 2  # noqa: RUF032

    with localcontext(prec=70):
        here, best = (np.vectorize(Decimal)(point.numpy()) for point in (x, definition.optimum))
        # What is left of the slope at a rounded optimum is not part of the metric.
        tiny = (here - best) * Decimal("1e-15")
        expected = f(here) - f(best) - (f(best + tiny) - f(best - tiny)) / Decimal("2e-15")
    assert definition.objective.suboptimality(x, definition.optimum) == pytest.approx(float(expected), rel=1e-8, abs=0)


def test_dsgd_stalls_at_the_fixed_point_of_its_matrix_form_unless_the_data_agree(simulate, capsys):
    run = "least_squares", "topology.nodes=3", "topology.kind=path", "steps=150", "algorithm.lr=1", "data.condition=2"
    folder = simulate(*run)
    definition = definition_of("least-squares", nodes=3, condition=2)
    a, y = rows_of(definition.objective)
    assert f"mu = {np.linalg.eigvalsh(a.T @ a / 300)[0]:.4g}" in capsys.readouterr().out
    # x = W (x - H x + b), with a block for each node.
    w, hessians, b = np.kron(np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3, np.eye(10)), np.zeros((30, 30)), []
    for k, (rows, targets) in enumerate(zip(np.split(a, 3), np.split(y, 3), strict=True)):
        hessians[10 * k : 10 * k + 10, 10 * k : 10 * k + 10] = rows.T @ rows / 100
        b += list(rows.T @ targets / 100)
    mean = np.linalg.solve(np.eye(30) - w + w @ hessians, w @ b).reshape(3, 10).mean(0)
    np.testing.assert_allclose(load_file(folder / "model.safetensors")["x"], mean, rtol=1e-10)
    metrics, least = summary_of(folder)["metrics"], np.linalg.lstsq(a, y)[1][0]
    assert 1e-6 < metrics["suboptimality"] == pytest.approx((((a @ mean - y) ** 2).sum() - least) / 600)
    assert metrics["gradient_norm"] == pytest.approx(np.linalg.norm(a.T @ (a @ mean - y)) / 300)
    assert summary_of(simulate(*run, "data.heterogeneity=0"))["metrics"]["suboptimality"] < 1e-28
    assert predict.main([str(folder), str(folder / "metrics.csv")]) == 2


@pytest.mark.parametrize(
    ("overrides", "status", "message"),
    [
        (["data.rows_per_node=100_000", "data.features=1000"], 2, "the limit is 20,000,000; lower data.rows_per_node"),
        (["data.rows_per_node=5", "data.heterogeneity=0"], 2, "too few different rows to determine 10 weights"),
        (["algorithm.lr=1e9", "steps=40"], 1, "diverged at step"),
    ],
)
def test_a_problem_that_cannot_be_solved_is_explained(simulate, capsys, overrides, status, message):
    simulate("least_squares", *overrides, status=status)
    assert message in capsys.readouterr().err
