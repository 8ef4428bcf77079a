"""Chooses PPDSparse's settings on validation rows, and sets them beside the default and Omikuji on the test rows.

    python benchmarks/ppdsparse_precision.py TRAIN TEST [--out FOLDER]

The files hold word counts. The row scaling, the loss and c are chosen together, and then l1. With --out, the runs are
kept, and a second call goes on from them. Omikuji is installed as for ppdsparse_peers.py.
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from measuring import skip
from ppdsparse_peers import omikuji_trees, weighted

import gossiplab
from runners.data.sparse_formats import read_sparse

STAGES = [
    {
        "data.transform": ["tfidf", "unit"],
        "algorithm.loss": ["squared-hinge", "hinge"],
        "algorithm.c": [0.25, 0.5, 1.0, 2.0, 4.0],
    },
    {"algorithm.l1": [0.01, 0.0, 0.03, 0.1]},
]
# Enough to rank the candidates, and quicker.
WHILE_CHOOSING = {"data.validation": 0.2, "algorithm.tolerance": 0.05}


def study(train: Path, test: Path, out: Path) -> None:
    def settings(changes: dict[str, Any]) -> dict[str, Any]:
        return {"data.path": train, "data.test_path": test, "topology.nodes": 1, "resume": True, **changes}

    best: dict[str, Any] = {}
    for number, stage in enumerate(STAGES, 1):
        tune = {"metric": "val_p_at_1", **stage}
        table = gossiplab.sweep(
            "ppdsparse_k4", tune=tune, jobs=1, out=out / str(number), **settings(WHILE_CHOOSING | best)
        )
        print(table[[*stage, "val_p_at_1", "chosen"]].to_string(index=False), flush=True)
        best |= table[table.chosen][list(stage)].to_dict("records")[0]
    for name, changes in {"default": {}, "chosen": best}.items():
        summary = gossiplab.run("ppdsparse_k4", out=out / name, **settings(changes)).summary
        scores = " / ".join(f"{100 * summary['metrics'][f'p_at_{k}']:.2f}" for k in (1, 3, 5))
        print(f"{name} {changes}: P@1 / 3 / 5 {scores}, {summary['extras']['nonzero_weights']:,} weights", flush=True)
    if not importlib.util.find_spec("omikuji"):
        skip("Omikuji", "pip install cffi && pip install --no-deps omikuji")
        return
    rows = read_sparse(train)
    data = weighted(rows, read_sparse(test, rows.layout))
    for trees in 1, 3:
        print(f"Omikuji, n_trees = {trees}: P@1 {omikuji_trees(data, out, n_trees=trees).precision:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study(args.train, args.test, args.out or Path(scratch))


if __name__ == "__main__":
    main()
