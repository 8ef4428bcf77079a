"""An exported model gives `predict`'s numbers, without gossiplab."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import gossiplab
from runners import export
from tests.formats.make_samples import SAMPLES
from tests.manual import blocks
from tests.support import ROOT, python

RUNS = SAMPLES / "1/runs"
RANDOM = np.random.default_rng(0)
SMALL = {"steps": 2, "eval_every": 2, "topology": {"nodes": 2}, "device": "cpu", "checkpoint_every": 0}
WITHOUT_US = """
import sys
sys.modules.update(dict.fromkeys(["gossiplab", "runners", "algorithms", "netsim", "mine"]))
import torch
model, rows = torch.export.load("model.pt2").module(), torch.load("rows.pt")
torch.save([model(batch) for batch in (rows, rows[:1], rows.float().repeat(50, 1))], "scores.pt")
"""
OWN = """
import torch
class Net(torch.nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.norm, self.head = torch.nn.BatchNorm1d(input_shape[0]), torch.nn.Linear(input_shape[0], outputs)
    def forward(self, x):
        return self.head(torch.nn.functional.dropout(self.norm(x), 0.5, self.training).tanh())
class Branching(Net):
    def forward(self, x):
        return self.head(x if x.sum() > 0 else -x)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(OWN)


def test_a_table_with_gaps_and_categories_and_ones_own_module_run_without_gossiplab():
    frame = pd.DataFrame({"size": RANDOM.lognormal(0, 3, 60), "colour": ["Red", "blue", None] * 20, "one": 1.0})
    frame.loc[::7, "size"] = np.nan
    labels = RANDOM.integers(3, size=60)
    run = gossiplab.run(task="multiclass", data=(frame, labels), model="./mine.py:Net", **SMALL)
    new = pd.DataFrame({"size": [1e30, np.nan, -3, 0.5], "colour": ["red", None, "new", "blue"], "one": [1, 9, 1, 1]})
    about = run.export("model.pt2")
    levels = about["categories"]["colour"]
    codes = new["colour"].map(lambda name: levels.index(name) if name in levels else -1, na_action="ignore")
    torch.save(torch.tensor(new.assign(colour=codes)[about["columns"]].to_numpy(float)), "rows.pt")
    job = python("-c", WITHOUT_US, cwd=Path.cwd())
    assert job.returncode == 0, job.stderr
    table, expected = run.predict(new, top=3), np.zeros((4, 3), np.float32)
    for place in 1, 2, 3:
        expected[range(4), table[f"label_{place}"].map(about["classes"].index)] = table[f"probability_{place}"]
    for found, rows in zip(torch.load("scores.pt"), (expected, expected[:1], np.tile(expected, (50, 1))), strict=True):
        np.testing.assert_allclose(found, rows, atol=1e-6)


def test_images_regression_and_text_of_the_first_release_are_exported():
    def exported(name):
        (run := gossiplab.Run(RUNS / name)).export("model.pt2")
        program = torch.export.load("model.pt2", extra_files=(files := {"about.json": ""}))
        return run, program.module(), json.loads(files["about.json"])

    run, model, about = exported("images")
    pixels = RANDOM.integers(256, size=(5, *about["shape"]), dtype=np.uint8)
    found = model(torch.tensor(pixels))
    np.testing.assert_allclose(found if found.ndim == 1 else found.amax(1), run.predict(pixels).iloc[:, -1], atol=1e-6)
    run, model, _ = exported("prices")
    sizes = RANDOM.normal(50, 40, (5, 1))
    np.testing.assert_allclose(model(torch.tensor(sizes)), run.predict(sizes)["prediction"], rtol=1e-6)
    run, model, about = exported("text")
    ids = RANDOM.integers(len(about["characters"]), size=about["shape"][0] + 1)
    chances = model(torch.tensor(ids[None, :-1]))[0, range(len(ids) - 1), ids[1:]]
    Path("new.txt").write_text("".join(about["characters"][each] for each in ids))
    np.testing.assert_allclose(-chances.log(), run.predict("new.txt")["loss"], atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (sparse.eye(40, 3000, 2960, format="csr") + sparse.random(40, 3000, 0.002, random_state=0) * 9, {}),
        (RANDOM.normal(1e5, 9, (40, 1, 4, 5)), {"pixels": "exact"}),
        (RANDOM.normal(0, 9, (40, 3, 4, 5)), {}),
        (RANDOM.normal(size=(40, 3)), {"standardise": False}),
    ],
    ids=["sparse", "exact images", "scaled images", "raw"],
)
def test_every_other_preparation_of_rows_goes_with_the_model(rows, keys):
    run = gossiplab.run(data={"path": (rows, np.arange(40) % 2), **keys}, **SMALL)
    run.export("model.pt2")
    found = torch.export.load("model.pt2").module()(torch.tensor(rows.toarray() if sparse.issparse(rows) else rows))
    np.testing.assert_allclose(found, run.predict(rows)["score"], atol=1e-6)


def test_what_cannot_be_exported_says_why(capsys):
    run = gossiplab.run(data=(RANDOM.normal(size=(40, 2)), np.arange(40) % 2), model="./mine.py:Branching", **SMALL)
    shutil.copytree(RUNS / "labels", "labels")
    for folder, output, reason in [
        (run.path, "m.pt2", "torch.export cannot make one program"),
        ("labels", "m.pt2", "its model is sparse"),
        (run.path, "m.onnx", "end it in .pt2"),
    ]:
        assert export.main([str(folder), "-o", output]) == 2
        assert reason in capsys.readouterr().err
        assert not Path(output).exists()


def test_the_manuals_code_scores_a_table_as_predict_does():
    wards, drugs = RANDOM.choice([1, 2, np.nan], 80), RANDOM.choice(["None", "Statin ", "N/A"], 80)
    frame = pd.DataFrame({"ward_id": wards, "drug": drugs, "age": RANDOM.normal(size=80), "y": wards == 2})
    frame.to_csv("new.csv", index=False)
    run = gossiplab.run(data={"path": Path("new.csv").resolve()}, **SMALL)
    assert run.export("model.pt2")["categories"].keys() == {"ward_id", "drug"}
    exec(*blocks(ROOT / "docs/how-to/trained-model.md", "python"), names := {})
    np.testing.assert_allclose(names["scores"].detach(), run.predict("new.csv").score, atol=1e-5)
