"""Regression on tables, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

import gossiplab

STREAM = np.random.default_rng(0)
X = STREAM.standard_normal((80, 3)).round(3)
Y = (1000 + X @ [30, -20, 10] + STREAM.standard_normal(80)).round(2)
TABLE = pd.DataFrame(X, columns=[*"abc"]).assign(price=Y)


def train(out, steps=2, **data):
    algorithm = {"name": "allreduce-sgd", "batch_size": "all", "lr": 0.3, "lr_drops": []}
    settings = {"model": "linear", "algorithm": algorithm, "topology": {"nodes": 2}, "eval_every": steps}
    return gossiplab.run(task="regression", data=data, steps=steps, out=out, overwrite=True, **settings)


def test_untouched_numbers_give_the_least_squares_weights(tmp_path):
    run = train(tmp_path, 60, path=(X[:60], Y[:60]), test_path=(X[60:], Y[60:]), standardise=False)
    best = LinearRegression().fit(X[:60], Y[:60])
    np.testing.assert_allclose(
        [*run.weights["1.weight"][0], *run.weights["1.bias"]], [*best.coef_, best.intercept_], 1e-4
    )
    errors = [judge(Y[60:], best.predict(X[60:])) for judge in (root_mean_squared_error, mean_absolute_error)]
    assert [run.summary["metrics"][name] for name in ("test_rmse", "test_mae")] == pytest.approx(errors, rel=1e-3)


def test_errors_and_predictions_are_in_the_labels_own_unit(tmp_path):
    run = train(tmp_path, 40, path=TABLE[:60], test_path=TABLE[60:], validation=0.2, partition="label")
    rmse = root_mean_squared_error(Y[60:], run.predict(TABLE[60:].drop(columns="price"))["prediction"])
    assert run.summary["metrics"]["test_rmse"] == pytest.approx(rmse)
    assert max(rmse, run.summary["metrics"]["val_rmse"]) < 0.15 * Y.std()


def test_a_table_reads_alike_however_it_is_saved(tmp_path):
    TABLE.to_csv(tmp_path / "plain.csv", index=False)
    TABLE.to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",")
    TABLE.to_csv(tmp_path / "bare.csv", index=False, header=False)
    pd.concat([TABLE, TABLE[:1].assign(price=np.nan)]).to_csv(tmp_path / "gap.csv", index=False)
    rows = (f"{y} " + " ".join(f"{at}:{value}" for at, value in enumerate(row)) for row, y in zip(X, Y, strict=True))
    (tmp_path / "rows.svm").write_text("\n".join(rows))
    names = "plain.csv", "german.csv", "bare.csv", "gap.csv", "rows.svm"
    errors = [train(tmp_path / "r", path=tmp_path / name).summary["metrics"]["test_rmse"] for name in names]
    assert errors == pytest.approx(errors[:1] * len(names), rel=1e-5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"path": TABLE.assign(price=[*Y[:-1], "dear"])}, "line 81, column 'price': 'dear' is not a number"),
        ({"path": (X, np.array(["a", "b"] * 40))}, "regression needs numbers"),
        ({"path": TABLE.assign(a=[np.nan, *X[1:, 0]]), "standardise": False}, "column 'a' has values that are missing"),
    ],
)
def test_what_is_no_number_is_refused(data, message, tmp_path):
    with pytest.raises(gossiplab.InputError, match=message):
        train(tmp_path, **data)
