"""A run that starts from another run's folder gives the weights their inputs as they had them."""

import numpy as np
import pandas as pd
import pytest

import gossiplab

SMALL = {"topology": {"nodes": 2}, "steps": 10, "eval_every": 10, "device": "cpu"}


def table(path, shares, shift=0):
    random = np.random.default_rng(0)
    drug, age = random.choice(list("xyz"), 200, p=shares), random.normal(50 + shift, 9, 200)
    frame = pd.DataFrame({"age": age, "drug": drug, "y": ((drug == "z") ^ (age > 60)).astype(int)})
    frame[["drug", "age", "y"] if shift else list(frame)].to_csv(path, index=False)
    return path


@pytest.mark.parametrize(("task", "metric"), [("binary", "ap"), ("regression", "rmse")])
@pytest.mark.parametrize("sites", [1, 2])
def test_the_first_scores_are_those_of_the_earlier_model(task, metric, sites, tmp_path):
    old, new = table(tmp_path / "old.csv", [0.5, 0.3, 0.2]), table(tmp_path / "new.csv", [0.6, 0.1, 0.3], shift=4)
    (other := tmp_path / "other.csv").write_text(new.read_text())
    settings, positive = SMALL | {"task": task}, {"positive": 1} if task == "binary" else {}
    first = gossiplab.run(data={"path": old, "test_path": new, **positive}, out=tmp_path / "first", **settings)
    data = {"path": new if sites == 1 else [new, other], "test_path": new, **positive}
    second = gossiplab.run(data=data, model={"start_from": first.path}, out=tmp_path / "second", **settings)
    assert second.metrics[f"test_{metric}"][0] == pytest.approx(first.summary["metrics"][f"test_{metric}"])
    assert not [each for each in second.summary["warnings"] if "start_from" in each]


def test_other_columns_and_classes_of_the_same_number_are_warned_of(tmp_path):
    old = table(tmp_path / "old.csv", [0.5, 0.3, 0.2])
    first = gossiplab.run(data={"path": old, "positive": 1}, out=tmp_path / "first", **SMALL)
    (new := tmp_path / "new.csv").write_text(old.read_text().replace("age", "weight"))
    second = gossiplab.run(
        data={"path": new, "positive": 0}, model={"start_from": first.path}, out=tmp_path / "2", **SMALL
    )
    assert [each.split(",")[0].split()[-1] for each in second.summary["warnings"]] == ["columns", "classes"]


def fine_tune(old, new, folder, **settings):
    """Two runs on two tables, of which the second starts from the first."""
    settings |= SMALL | {"steps": 60, "eval_every": 60, "algorithm": {"name": "dsgd", "lr": 0.1}}
    for name, columns in ("old", old), ("new", new):
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    first = gossiplab.run(data={"path": folder / "old.csv"}, out=folder / "1", **settings)
    return gossiplab.run(
        data={"path": folder / "new.csv"}, model={"start_from": first.path}, out=folder / "2", **settings
    )


NOISE, SIGNAL = np.random.default_rng(1).normal(size=(2, 300))
HIGH = SIGNAL > 0.5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (0.0, SIGNAL),
        (1e6 * SIGNAL, SIGNAL),
        (SIGNAL, SIGNAL + 1e6),
        (np.where(HIGH, "a", "b"), np.where(HIGH, "c", "d")),
    ],
    ids=["constant", "unit", "offset", "levels"],
)
def test_a_column_that_the_earlier_encoding_would_flatten_is_fitted_anew(old, new, tmp_path):
    run = fine_tune(*({"noise": NOISE, "x": x, "y": HIGH.astype(int)} for x in (old, new)), tmp_path)
    assert run.summary["metrics"]["test_auroc"] > 0.95
    assert "other values in column 'x'" in run.summary["warnings"][0]


@pytest.mark.parametrize(("before", "after"), [(1, 1e5), (1e5, 1)])
def test_a_label_of_another_scale_is_fitted_anew(before, after, tmp_path):
    run = fine_tune(*({"x": SIGNAL, "y": unit * (SIGNAL + 3)} for unit in (before, after)), tmp_path, task="regression")
    assert run.summary["metrics"]["test_rmse"] < 0.3 * after
    assert "other ranges of the label" in run.summary["warnings"][0]


def test_images_keep_the_earlier_standardisation(tmp_path):
    images = np.random.default_rng(0).integers(0, 100, (300, 4, 4), np.uint8) + 100 * HIGH[:, None, None].astype("u1")
    for name, rows in ("old", slice(None)), ("new", HIGH | (NOISE > 1)):
        np.savez(tmp_path / f"{name}.npz", X=images[rows], y=HIGH[rows].astype(int))
    first = gossiplab.run(data={"path": tmp_path / "old.npz", "positive": 1}, out=tmp_path / "1", **SMALL)
    still = SMALL | {"algorithm": {"name": "dsgd", "lr": 1e-12}, "model": {"start_from": first.path}}
    second = gossiplab.run(data={"path": tmp_path / "new.npz", "positive": 1}, out=tmp_path / "2", **still)
    pd.testing.assert_frame_equal(second.predict(images[:5]), first.predict(images[:5]), atol=1e-5)


def test_the_folder_of_another_task_is_not_called_damaged(tmp_path):
    first = gossiplab.run(data={"path": table(tmp_path / "t.csv", [0.5, 0.3, 0.2])}, out=tmp_path / "1", **SMALL)
    with pytest.raises(gossiplab.InputError, match="does not fit the model"):
        gossiplab.run(task="language", model={"start_from": first.path}, out=tmp_path / "2", **SMALL)
