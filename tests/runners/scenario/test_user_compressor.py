import runpy

import pytest

import gossiplab
from runners import sim
from tests.support import sets, summary_of

SOURCE = """
import torch
from gossiplab import Compressor

class Largest(Compressor):
    keep: int = 2

    def encode(self, values, stream):
        places = values.abs().topk(self.keep).indices
        return values[places], places.int()

    def decode(self, code, count, stream):
        values, places = code
        return values.new_zeros(count).index_put((places,), values)

class Mistaken(Largest):
    {}
"""
SMALL = {"steps": 6, "topology": {"nodes": 3}, "device": "cpu"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda mistake="pass": (tmp_path / "mine.py").write_text(SOURCE.format(mistake))


@pytest.mark.parametrize(
    "settings",
    [
        ["least_squares", "compression.consensus_step=0.3"],
        ["least_squares", "algorithm.name=allreduce-sgd"],
        ["consensus", "algorithm.size=10", "compression.consensus_step=0.3"],
    ],
)
def test_a_top_k_of_ones_own_equals_ours(settings, write, simulate):
    write()
    ours, own = (
        summary_of(simulate(*settings, "steps=6", "topology.nodes=3", f"compression.kind={kind}", f"compression.{key}"))
        for kind, key in (("top-k", "fraction=0.3"), ("./mine.py:Largest", "keep=3"))
    )
    assert (own["model_sha256"], own["bytes_sent"]) == (ours["model_sha256"], ours["bytes_sent"])


def test_a_class_and_an_instance_serve_in_python(write):
    write()
    largest = runpy.run_path("mine.py")["Largest"]
    assert gossiplab.run("least_squares", compression=largest(keep=3), **SMALL).summary["bytes_sent"] == 6 * 6 * 36
    assert gossiplab.run("least_squares", compression=largest, **SMALL).summary["bytes_sent"] == 6 * 6 * 24


def test_an_edited_compressor_does_not_resume(write, capsys):
    command = [
        "least_squares",
        "--out",
        "run",
        "--resume",
        *sets("compression.kind=./mine.py:Mistaken", "eval_every=2"),
    ]
    for mistake, steps, status in ("pass", 2, 0), ("pass", 4, 0), ("'Edited.'", 6, 2):
        write(mistake)
        assert sim.main([*command, *sets(f"steps={steps}")]) == status
    assert "compression.kind" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mistake", "status", "words"),
    [
        ("pass\nMistaken = dict", 2, "is no compressor"),
        ("pass\nclass Mistaken(Compressor): pass", 2, "lacks the method decode and encode"),
        ("def __init__(self, k): pass", 2, "defines __init__"),
        ("def encode(self, values): pass", 2, "`encode(self, values, stream)`"),
        ("additive: bool = True", 2, "without a type"),
        ("additive = True", 2, "no code of the sum"),
        ("def encode(self, v, s): return v.half()", 2, "a tuple of tensors"),
        ("def encode(self, v, s): return super().encode(v.abs_(), s)", 2, "changes the values"),
        ("def encode(self, v, s): return super().encode(v + torch.rand(len(v)), s)", 2, "a second time"),
        ("def decode(self, c, n, s): return c[0]", 2, "`count` floats"),
        ("def decode(self, c, n, s): return super().decode((c[0].mul_(2), c[1]), n, s)", 2, "changes the code"),
        ("def decode(self, c, n, s): return 1 / 0", 2, "ZeroDivisionError"),
        ("def decode(self, c, n, s): return 5 * super().decode(c, n, s)", 0, "makes it unbiased"),
        ("def encode(self, v, s): return super().encode(v / v.norm() * v.norm(), s)", 0, "decodes zeros as NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore:Field name")
def test_mistakes_are_named_before_the_run(mistake, status, words, write, capsys):
    write(mistake)
    assert sim.main(["least_squares", "--dry-run", *sets("compression.kind=./mine.py:Mistaken")]) == status
    assert words in " ".join(capsys.readouterr().err.split())


def test_no_bytes_are_planned_for_a_code_whose_size_varies(write, capsys):
    write("def encode(self, v, s): return v[v > 0], (v > 0).nonzero()[:, 0]")
    assert sim.main(["least_squares", "--dry-run", *sets("compression.kind=./mine.py:Mistaken")]) == 0
    assert "bytes a round" not in capsys.readouterr().out
