"""Each limit of docs/reference/limits.md refuses at its real size, with little memory to spare."""

import gzip
import io
import re
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest

from netsim import limits
from netsim.errors import InputError
from netsim.graph_files.graphs import read_graph
from netsim.graph_files.matrices import read_matrix
from runners import predict
from runners.data.examples import FeatureTable
from runners.data.formats import read_source
from runners.data.layout import ReadOptions
from runners.data.sparse_formats import read_sparse
from runners.scenario.loading import load_scenario
from runners.sweeps.definition import load_sweep
from runners.tasks.devices import DeviceRequest
from runners.tasks.supervised.preprocessing import encode_table, fit_columns
from runners.training.experiment import Experiment
from tests.support import ROOT

PAGE = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
ROOM = 300_000_000


def prepare(path, *overrides):
    scenario = load_scenario(path, overrides)
    return Experiment(scenario, DeviceRequest("cpu"))


def read_data(path):
    return read_source(path, ReadOptions())


@pytest.fixture(scope="module", autouse=True)
def libraries(tmp_path_factory):
    """Loaded before any cap, since they map gigabytes."""
    (folder := tmp_path_factory.mktemp("limits")).joinpath("rows").write_text("0 1:1\n1 2:1\n" * 4)
    (folder / "s.toml").write_text("data.path = 'rows'")
    for task in "binary", "logistic", "multilabel":
        prepare(folder / "s.toml", f"task={task}", *["data={}"] * (task == "logistic"))


@pytest.fixture
def refusal(tmp_path):
    """What a reader says of a file under `ulimit -v`. A number stands for a file of that many bytes."""

    def refuse(read, content):
        with (path := tmp_path / "input").open("wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (mapped + ROOM, before[1]))
        try:
            with pytest.raises(InputError) as raised:
                read(path)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)
        return str(raised.value).replace(str(tmp_path), "")

    return refuse


def expanding(line, megabytes):
    return gzip.compress(line * (10**6 // len(line))) * megabytes


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def npz_that_claims(megabytes):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = megabytes * 10**6
    return file.getvalue()


def encode_numbers(_):
    table = FeatureTable(dict.fromkeys(map(str, range(1000)), np.zeros(200_000)))
    return encode_table(table, fit_columns(table, standardise=False))


def sweep(path):
    return load_sweep(path, [])


FIXED = {
    "scenario": (load_scenario, lambda: 10**10, "1 MB"),
    "nesting": (load_scenario, lambda: "a = " + "[" * 20 + "]" * 20, "16"),
    "whole number": (load_scenario, lambda: f"eval_every = {2**63}", "64 bits"),
    "steps": (load_scenario, lambda: "steps = 1_000_000_001", "1,000,000,000"),
    "sweep": (sweep, lambda: "[sweep]\n" + "".join(f"k{n} = [0, 1]\n" for n in range(60)), "10,000"),
    "nodes": (load_scenario, lambda: "topology.nodes = 65_537", "65,536"),
    "dense graph": (load_scenario, lambda: "topology = {kind = 'complete', nodes = 1025}", "1,024"),
    "optimal weights": (load_scenario, lambda: "topology = {weights = 'optimal', nodes = 65}", "64"),
    "degree": (load_scenario, lambda: "topology = {kind = 'base', degree = 101}", "100"),
    "drawn edges": (
        load_scenario,
        lambda: "topology = {kind = 'erdos-renyi', nodes = 9000, probability = 0.5}",
        "1,000,000",
    ),
    "graph file": (read_graph, lambda: 10**10, "200 MB"),
    "listed edges": (read_graph, lambda: "0 1\n" * 5_000_000, "1,000,000"),
    "GML edges": (read_graph, lambda: "graph [" + "edge [ ]" * 1_000_001, "1,000,000"),
    "GraphML nodes": (read_graph, lambda: "<graph>" + "<node/>" * 5_000_000, "65,536"),
    "XML depth": (read_graph, lambda: "<a>" * 5_000_000, "100"),
    "matrix": (read_matrix, lambda: "1 0\n" * 5_000_000, "2,048"),
    "table columns": (read_data, lambda: "1," * 1_000_000 + "1", "1,000,000"),
    "array columns": (read_data, lambda: npz(x=np.zeros((1, 1_000_001), bool), y=[0]), "1,000,000"),
    "cell": (read_data, lambda: "x,y\n" + "a" * 10_000_001 + ",1\n", "10,000,000"),
    "classes": (
        lambda path: prepare(path.with_name("s.toml"), "task=multiclass", f"data.path={path}"),
        lambda: npz(x=np.ones(4000), y=np.arange(4000) % 1001),
        "1,000",
    ),
    "sparse rows": (read_sparse, lambda: f"{10**12} 4 3\n0 0:1\n", "500,000,000"),
    "sparse index": (read_sparse, lambda: "1 4000000000:1\n", "100,000,000"),
    "sparse labels": (read_sparse, lambda: f"1 4 {10**9}\n0 0:1\n", "20,000,000"),
    "sparse line": (read_sparse, lambda: expanding(b"1", 5000), "50,000,000"),
    "generated rows": (load_scenario, lambda: "task = 'multilabel'\ndata.rows = 20_000_001", "20,000,000"),
    "generated labels": (load_scenario, lambda: "task = 'multilabel'\ndata.labels = 5_000_001", "5,000,000"),
    "convex features": (load_scenario, lambda: "task = 'logistic'\ndata.features = 1001", "1,000"),
    "convex values": (prepare, lambda: "task = 'logistic'\ndata.rows_per_node = 1_000_000", "20,000,000"),
    "layer": (load_scenario, lambda: "model.hidden = [16_385]", "16,384"),
    "layers": (load_scenario, lambda: f"model.hidden = {[1] * 65}", "64"),
    "image side": (load_scenario, lambda: "data.image_size = 1025", "1,024"),
    "vector": (load_scenario, lambda: "algorithm = {name = 'consensus', size = 1_000_000_001}", "1,000,000,000"),
}
BY_MEMORY = {
    "table": (read_data, lambda: "1,2,0\n" * 4_000_000),
    "table that expands": (read_data, lambda: expanding(b"1,2,0\n", 5000)),
    "a table's inputs": (encode_numbers, lambda: ""),
    "sparse text that expands": (read_sparse, lambda: expanding(b"\n", 5000)),
    "sparse header": (read_sparse, lambda: "1 99999999 3\n0 0:1\n"),
    "sparse index": (read_sparse, lambda: "1 99999999:1\n"),
    "archive that expands": (read_data, lambda: npz_that_claims(1000)),
    "generated rows": (prepare, lambda: "task = 'multilabel'\ndata.rows = 20_000_000"),
    "model": (prepare, lambda: "model.hidden = [16_384, 16_384]"),
    "nodes' copies": (prepare, lambda: "algorithm = {name = 'consensus', size = 100_000_000}"),
}


@pytest.mark.parametrize("name", FIXED)
def test_input_past_a_limit_is_refused_with_the_figure_that_the_manual_gives(refusal, tmp_path, name):
    (tmp_path / "s.toml").touch()
    read, make, limit = FIXED[name]
    figure = re.compile(rf"(?<![\d,]){limit}(?!,?\d)")
    assert figure.search(refusal(read, make()))
    assert figure.search(PAGE)


@pytest.mark.parametrize("name", BY_MEMORY)
def test_input_that_cannot_fit_is_refused_before_memory_runs_out(refusal, name):
    read, make = BY_MEMORY[name]
    assert "GB of memory or more, and ulimit -v leaves 0." in refusal(read, make())


def test_too_many_predictions_are_refused(simulate, tmp_path, capsys):
    folder = simulate("ppdsparse_k4", "data={rows = 50, features = 20, labels = 501}")
    (tmp_path / "rows").write_text("1:1\n" * 1_000_000)
    assert predict.main([str(folder), str(tmp_path / "rows"), "--top", "501"]) == 2
    assert "over 500,000,000 predictions" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("read", "content"),
    [
        (load_scenario, "a." * 400_000 + "a = 1"),
        (load_scenario, "a = " + "[" * 900_000),
        (read_graph, "graph [ " + "a [ " * 100_000),
        (read_graph, "0 1 " + "{1: " * 100_000 + "}"),
    ],
    ids=["TOML key", "TOML list", "GML", "edge attributes"],
)
def test_endless_nesting_is_refused(refusal, read, content):
    assert refusal(read, content).startswith("/input")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job_7/task_0", {"slurm/job_7/memory.max": "2000000000", "slurm/job_7/task_0/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": "2000000000"}),
        ("4:memory:/outside/the/container", {"memory/memory.limit_in_bytes": "2000000000"}),
    ],
)
def test_a_cgroups_cap_counts_less_what_is_in_use(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership, "status": "VmRSS:\t  500000 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "OWN_PROCESS", tmp_path)
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    limits.require_memory(1.4e9, "this", "do less")
    with pytest.raises(InputError, match=r"this would take 1.50 GB .* job's or container's limit leaves 1.49 GB; do"):
        limits.require_memory(1.5e9, "this", "do less")
