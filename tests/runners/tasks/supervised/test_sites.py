"""A file for each site: what the sites agree on, what they refuse, and what leaves a rank."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, average_precision_score, root_mean_squared_error

import gossiplab
from netsim.errors import InputError
from runners import sim
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from runners.tasks.devices import CPU
from runners.tasks.supervised.pooled_statistics import _sorted_keys, middles
from runners.training.experiment import Experiment
from tests.support import mpirun, sets, summary_of

SMALL = (
    "topology={kind='path', nodes=3}",
    "steps=4",
    "eval_every=2",
    "model={hidden=[3], batch_norm=true}",
    "algorithm={name='dsgd', lr_drops=[]}",
)


def table(site, rows=40):
    stream = np.random.default_rng(site)
    size = stream.lognormal(site, size=rows)
    kinds = np.resize(["plain", "plain", "common", f"only{site}"], rows)
    age = np.where(stream.random(rows) < 0.1 * site, np.nan, stream.integers(-50, 50, rows))
    return pd.DataFrame({"size": size, "kind": kinds, "age": age, "y": (size > np.quantile(size, 0.7)) * 1})


def write(frames, pattern="sites/{}.csv"):
    for site, frame in enumerate(frames):
        frame.to_csv(pattern.format(site), index=False)
    return f"data.path={pattern.format('{rank}')}"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sites").mkdir()


def prepare(*settings):
    return Experiment(load_scenario(BUNDLED / "default.toml", [*SMALL, *settings]), CPU)


def preprocessing(*settings):
    def rounded(text):
        return round(float(text), 10)

    return json.loads(prepare(*settings).task.model_files()["preprocessing.json"], parse_float=rounded) | {
        "sha256": None
    }


def test_the_middle_of_all_sites_is_found_from_counts():
    stream = np.random.default_rng(0)
    columns = [stream.normal(size=30) * 10.0 ** stream.integers(-300, 300, 30), stream.integers(-2, 2, 31) * -1.0]
    sites = [[_sorted_keys(column[part]) for column in [*columns, np.empty(0)]] for part in np.s_[:3, 3:3, 3:]]
    assert middles(sites, list) == ([np.sort(column)[15] for column in columns] + [0], [30, 31, 0])


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_untidy_sites_agree_on_the_preprocessing_of_one_file_with_all_their_rows(task):
    frames = [table(0), table(1).assign(y=0), table(2).assign(age=np.nan)]
    pd.concat(frames).to_csv("all.csv", index=False)
    path = write(frames)
    frames[1].assign(ward=7).iloc[:, ::-1].rename(columns=str.upper).to_csv(
        "sites/1.csv", index=False, sep=";", decimal=","
    )
    common = f"task={task}", "data.test_path=all.csv"
    sites = path, "data.ignore=ward"
    agreed, pooled = preprocessing(*common, *sites), preprocessing(*common, "data.path=all.csv")
    assert agreed == pooled
    assert "only1" in agreed["columns"][1]["levels"]
    sited, one = prepare(*common, *sites), prepare(*common, "data.path=all.csv", "topology.nodes=1")
    inputs = [
        np.concatenate(list(task.share(rank)._inputs.batches())) for task, rank in [(sited.task, 1), (one.task, 0)]
    ]
    np.testing.assert_allclose(inputs[0], inputs[1][40:80], atol=1e-6)
    assert sited.warnings == ["1 of 3 nodes have no positive rows (node 1)"] * (task == "binary")


def test_images_of_other_sizes_colours_and_classes_are_agreed_on_as_in_one_folder(tmp_path):
    stream = np.random.default_rng(0)
    for site, (shape, classes) in enumerate([((5, 5), "ab"), ((6, 6, 3), "bc"), ((5, 5), "a")]):
        for number, name in enumerate(classes * 3):
            image = Image.fromarray(stream.integers(80 * site + 60, size=shape, dtype=np.uint8))
            for folder in tmp_path / f"sites/{site}" / name, tmp_path / "all" / name:
                folder.mkdir(parents=True, exist_ok=True)
                image.save(folder / f"{site}-{number}.png")
    common = "task=multiclass", "data.test_path=all"
    assert preprocessing(*common, "data.path=sites/{rank}") == preprocessing(*common, "data.path=all")


def test_arrays_agree_on_one_range():
    arrays = [np.random.default_rng(site).normal(site, size=(8, 4, 4)) for site in range(3)]
    for name, x in [*enumerate(arrays), ("all", np.concatenate(arrays))]:
        np.savez(f"sites/{name}.npz", x=x, y=np.arange(len(x)) % 2)
    common = "data.test_path=sites/all.npz", "data.pixels=bytes"
    assert preprocessing(*common, "data.path=sites/{rank}.npz") == preprocessing(*common, "data.path=sites/all.npz")


@pytest.mark.parametrize(
    ("task", "metric", "judge"),
    [
        ("binary", "test_ap", lambda y, found: average_precision_score(y, found.score)),
        ("multiclass", "test_accuracy", lambda y, found: accuracy_score(y, found.label_1.astype(int))),
        ("regression", "test_rmse", lambda y, found: root_mean_squared_error(y, found.prediction)),
    ],
)
def test_the_metrics_are_those_of_all_sites_test_rows_and_pooling_keeps_those(task, metric, judge):
    tests = [table(site, 10 + 5 * site) for site in range(3)]
    data = {"path": [table(site) for site in range(3)], "test_path": tests}
    settings = {"task": task, "algorithm": "dsgd", "steps": 3, "device": "cpu"}
    run = gossiplab.run(data=data, topology={"nodes": 3}, evaluate_nodes=True, out="run", **settings)
    pooled = gossiplab.run(data=data | {"pool": True}, topology={"nodes": 1}, out="pooled", **settings)
    for each in run, pooled:
        assert each.summary["metrics"][metric] == pytest.approx(
            judge(pd.concat(tests).y, each.predict(pd.concat(tests)))
        )
    assert (pooled.path / "preprocessing.json").read_text() == (run.path / "preprocessing.json").read_text()
    own = gossiplab.Run("run/nodes/2")
    assert own.summary["metrics"][metric] == pytest.approx(judge(tests[2].y, own.predict(tests[2])))


@pytest.mark.parametrize(
    ("site", "change", "settings", "message"),
    [
        (
            0,
            lambda rows: rows.rename(columns={"age": "years"}),
            [],
            r"0.csv has other .* lacks 'age' and also has 'years'",
        ),
        (2, lambda rows: rows.drop(columns="y"), [], r"2.csv has other columns .* lacks 'y'"),
        (
            1,
            lambda rows: rows.assign(age=rows.kind),
            [],
            r"1.csv has categories in column 'age', and .*0.csv has numbers",
        ),
        (
            1,
            lambda rows: rows.iloc[:, [2, 1, 0, 3]],
            ["data.ignore=1"],
            r"data.ignore: .*1.csv has its columns in another",
        ),
        (
            1,
            lambda rows: rows.assign(y=np.where(rows.y, "yes", "no")),
            [],
            r"4 labels.*only one site has: '\w+' in sites/1",
        ),
        (0, lambda rows: rows, ["data.ignore=sise"], r"no column 'sise'.*did you mean 'size'"),
        (0, lambda rows: rows, ["topology.nodes=4"], r"3.csv does not exist.*4 nodes"),
        (0, lambda rows: rows, ["data.path=['a.csv', 'b.csv']"], r"lists 2 sites.*set topology.nodes = 2"),
        (0, lambda rows: rows, ["data.pool=true"], r"set topology.nodes = 1"),
        (0, lambda rows: rows, ["data.partition=label"], r"nothing for `partition` to do"),
        (0, lambda rows: rows, ["data={path=['a', 'b', 'c'], test_path=['t/b', 't/a', 't/c']}"], r"different orders"),
    ],
)
def test_a_site_that_does_not_fit_is_named(site, change, settings, message):
    path = write([change(table(each)) if each == site else table(each) for each in range(3)])
    with pytest.raises(InputError, match=message):
        prepare(path, *settings)


def test_files_go_to_the_nodes_of_their_names_and_none_is_left_out_silently(tmp_path):
    path = write([table(site, 40 + 40 * site) for site in range(3)])
    assert "2.csv is not read" in prepare(path, "topology.nodes=2").warnings[-1]
    for site, name in enumerate(["NL", "St. Mary", "DE"]):
        shutil.move(f"sites/{site}.csv", f"{name}.csv")
    (tmp_path / "star.csv").write_text("source,target\nDE,St. Mary\nDE,NL\n")
    star = prepare("data.path=['NL.csv', 'St. Mary.csv', 'DE.csv']", "topology={kind='file', path='star.csv'}")
    assert dict(zip(star.names, star.task.node_rows, strict=True)) == {"NL": 30, "St. Mary": 60, "DE": 90}
    assert [star.task.share(rank).rows for rank in range(3)] == [90, 60, 30]
    assert star.warnings == []


# Each rank works in a folder that holds its own files only, and logs all that it hands to MPI.
LOGGING_RANK = """
import json, os, pickle, sys
from mpi4py import MPI
from netsim.backends.mpi.wire import Wire
from runners import real
from runners.cli.runs import ConsoleReporter

ConsoleReporter.draw = lambda *_: None  # figures would take most of the time
os.chdir(f"host{MPI.COMM_WORLD.rank}")
sent, pack = [], Wire.pack

def dumps(value, protocol=None):
    sent.append(pickle.dumps(value))
    return sent[-1]

def packing(*arguments, **options):
    header, chunks = pack(*arguments, **options)
    sent.append(b"".join([header, *map(bytes, chunks)]))
    return header, chunks

MPI.pickle.__init__(dumps, pickle.loads)
Wire.pack = packing
statuses = [real.main(command) for command in json.loads(sys.argv[1])]
open("log", "wb").write(pickle.dumps((statuses, b"".join(sent))))
"""


def test_under_mpi_no_row_leaves_its_rank_and_the_bits_are_the_simulators(tmp_path, simulate, capsys):
    frames = [table(site) for site in range(2)]
    frames[1].loc[0, "kind"] = "Secret Person"
    frames[1] = frames[1].iloc[:, ::-1]
    settings = (
        *SMALL,
        "topology={nodes=2, laziness=0.5}",
        write(frames),
        "evaluate_nodes=true",
        "gradient_norm=true",
        "data.validation=0.2",
    )
    for site in range(2):
        (host := tmp_path / f"host{site}/sites").mkdir(parents=True)
        text = (tmp_path / f"sites/{site}.csv").read_text()
        (host / f"{site}.csv").write_text(text)
        (host / f"ragged{site}.csv").write_text(text + "1,Secret Person,3,0,5\n" * (site == 1))
        (host / f"changed{site}.csv").write_text(text.replace("plain", "common", site == 1))

    def command(*more):
        return ["default", *sets(*settings, *more), "--device=cpu", "--out=run", "--resume"]

    bad = "data.path=sites/ragged{rank}.csv", "data.path=sites/changed{rank}.csv"
    commands = [command("steps=2"), command(bad[0]), command(bad[1]), command()]
    commands.append([*command("alone=true", "steps=2"), "--out=alone"])
    job = mpirun(2, "-c", LOGGING_RANK, json.dumps(commands), cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    logs = [pickle.loads((tmp_path / f"host{site}/log").read_bytes()) for site in range(2)]
    assert logs[0][0] == [0, 2, 2, 0, 0]
    assert job.stderr.count("ragged1.csv, line 42: this row has 5 fields") == 1
    assert job.stderr.count("changed1.csv), and that change would alter") == 1

    simulated = simulate("default", *settings)
    for key in "model_sha256", "metrics", "bytes_sent":
        assert summary_of(tmp_path / "host0/run")[key] == summary_of(simulated)[key]
    alone = summary_of(tmp_path / "host0/alone")["metrics"]
    assert alone == summary_of(simulate("default", *settings, "alone=true", "steps=2"))["metrics"]
    assert {"lone_test_ap", "lone_val_ap"} <= alone.keys()
    task = prepare(*settings).task
    for site, (frame, (_, sent)) in enumerate(zip(frames, logs, strict=True)):
        model = f"nodes/{site}/model.safetensors"
        assert [path.name for path in (tmp_path / f"host{site}/run/nodes").iterdir()] == [str(site)]
        assert (tmp_path / f"host{site}/run" / model).read_bytes() == (simulated / model).read_bytes()
        inputs = np.concatenate(list(task.share(site)._inputs.batches()))[:, 0]
        forms = [np.array(size, kind).tobytes() for size in frame["size"] for kind in ("<f8", ">f8", "<f4")]
        forms += [str(size)[:10].encode() for size in frame["size"]] + [each.tobytes() for each in inputs if each]
        assert not [form for form in [*forms, b"secret person"] if form in sent or form in sent.lower()]
        # The log is not blind: it has a common category, and the node's model, or on rank 0 the average.
        assert f"only{site}".encode() in sent
        assert gossiplab.Run(simulated / f"nodes/{site}" if site else simulated).weights["1.weight"].tobytes() in sent

    # The simulator goes on from the job's checkpoint, and knows a changed file.
    again = ["default", *sets(*settings, "steps=6"), "--device=cpu", "--out=host0/run", "--resume"]
    assert sim.main([*again, *sets("data.path=['sites/0.csv', 'host1/sites/changed1.csv']")]) == 2
    assert sim.main(again) == 0


def test_one_and_true_are_the_same_positive_label_at_different_sites(tmp_path):
    frames = table(0), table(1).astype({"y": bool})
    for place, frame in enumerate(frames):
        frame.to_csv(tmp_path / f"{place}.csv", index=False)
    settings = f"data.path={tmp_path}/{{rank}}.csv", "data.positive=1", "topology.nodes=2"
    task = Experiment(load_scenario(BUNDLED / "default.toml", settings), CPU).task
    assert task.describe()["positives a node"].split() == ["9", "9"]
