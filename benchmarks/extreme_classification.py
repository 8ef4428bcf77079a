"""The figures of docs/explanation/extreme-baselines.md, in CPU time on one thread.

    python benchmarks/extreme_classification.py tables DATA OUT [SET ...]   the poster's table for each set
    python benchmarks/extreme_classification.py forest [DATA]               FastXML's time, beside PPDSparse's
    python benchmarks/extreme_classification.py size METHOD ...             100,000 rows and features, 10,000 labels

DATA is a folder with SET_train.txt.xz and SET_test.txt.xz in the Extreme Classification Repository's format.
`tables` goes on where it stopped. Without DATA, `forest` generates its rows.
"""

import argparse
import lzma
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from measuring import measure, show_ratio

from algorithms.ppdsparse.method import PPDSparse
from algorithms.trees.method import FastXML
from runners import table
from runners.tasks.multilabel.dataset import SparseSplit, load_dataset
from runners.tasks.multilabel.options import MultilabelData

MULTICLASS = "wordnet_rarest"
SETS = ["bibtex", "eurlexdev", "delicious", "wordnet", MULTICLASS]
PARTS = {"path": "train", "test_path": "test"}
TURNS = 5


def files_of(folder: Path, name: str) -> dict[str, Path]:
    return {key: folder.resolve() / f"{name}_{part}.txt.xz" for key, part in PARTS.items()}


def keep_rarest_labels(sources: dict[str, Path], targets: dict[str, Path]) -> None:
    """Rarest among the training rows; a tie goes to the lower label."""
    texts = {key: lzma.decompress(path.read_bytes()).decode().splitlines() for key, path in sources.items()}
    counts = Counter(label for line in texts["path"][1:] for label in line.partition(" ")[0].split(","))
    for key, (header, *lines) in texts.items():
        rows = [header]
        for labels, _, features in (line.partition(" ") for line in lines):
            rows.append(f"{min(labels.split(','), key=lambda label: (counts[label], int(label)))} {features}")
        targets[key].write_bytes(lzma.compress("\n".join([*rows, ""]).encode(), preset=0))


def training_rows(files: dict[str, Path]) -> SparseSplit:
    return load_dataset(MultilabelData(**files, transform="tfidf"), seed=0).train


def make_tables(data: Path, out: Path, names: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in names or SETS:
        files = files_of(out if name == MULTICLASS else data, name)
        if name == MULTICLASS:
            keep_rarest_labels(files_of(data, "wordnet"), files)
        settings = [f"data.{key}={path}" for key, path in files.items()]
        transform = "unit" if name == "eurlexdev" else "tfidf"  # it comes weighted already
        settings += [f"data.transform={transform}", "topology.nodes=100", "network.bandwidth=10 Gbit/s"]
        words = [word for setting in settings for word in ("--set", setting)]
        table.main([*words, "--out", str(out / name), "--resume"])


def time_forest(data: Path | None) -> None:
    """A fifth of the trees in each turn, so that a slow spell of the machine falls on both alike."""
    rows = training_rows(files_of(data, "wordnet") if data else {})
    seconds: dict[str, list[float]] = {"ppdsparse": [], "fastxml": []}
    for seed in range(TURNS):
        for method in PPDSparse(), FastXML(trees=FastXML().trees // TURNS):
            method.train_alone(rows.features[:100], rows.labels[:100, :20], seed)
            started = time.process_time()
            method.train_alone(*rows, seed)
            seconds[method.name].append(time.process_time() - started)
    forest, linear = sum(seconds["fastxml"]), statistics.median(seconds["ppdsparse"])
    show_ratio("FastXML's time over PPDSparse's", forest / linear, f"{forest:.1f} s and {linear:.2f} s", at_most=4)


def measure_sizes(methods: list[str]) -> None:
    print("| Method | Training, CPU s | Peak memory, GB | Model, MB | P@1, % |\n" + "|---" * 5 + "|")
    for method in methods:
        with tempfile.TemporaryDirectory() as folder:
            sizes = "data.rows=100000", "data.features=100000", "data.labels=10000"
            run = measure("sim", "ppdsparse_k4", Path(folder), *sizes, f"algorithm.name={method}")
            found = run.summary()["extras"] | run.summary()["metrics"]
        costs = f"{found['training_cpu_s']:.0f} | {run.peak_gb:.2f} | {found['model_bytes'] / 1e6:.0f}"
        print(f"| `{method}` | {costs} | {100 * found['p_at_1']:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    tables, forest, size = map(parts.add_parser, ["tables", "forest", "size"])
    tables.add_argument("data", type=Path)
    tables.add_argument("out", type=Path)
    tables.add_argument("names", nargs="*", metavar="SET")
    forest.add_argument("data", type=Path, nargs="?")
    size.add_argument("methods", nargs="+", metavar="METHOD")
    for part, action in (tables, make_tables), (forest, time_forest), (size, measure_sizes):
        part.set_defaults(action=action)
    arguments = vars(parser.parse_args())
    arguments.pop("action")(**arguments)


if __name__ == "__main__":
    main()
