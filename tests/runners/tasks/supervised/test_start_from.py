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
