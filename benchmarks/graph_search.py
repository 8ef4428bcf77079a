"""The graph that `topology --search` finds, beside the built-in ones: in the forecast, and in a training run.

    python benchmarks/graph_search.py NETWORK [--nodes 32] [--degree 3] [--draws 0 1 2]

NETWORK is a table of measured pairs or a backbone. Each draw takes its sites from it at random.
"""

import argparse
import contextlib
import io
import json
import re
import shlex
import tempfile
import time
from pathlib import Path

import numpy as np

from netsim.graph_files.graphs import read_graph
from netsim.graph_files.pair_tables import PairTable, TableKeys, holds_pairs
from netsim.hardware.network_model import TABLE_KEYS
from runners import sim, topology
from runners.storage.results import METRICS, RunFolder

TRAINING = """
task = "multiclass"
steps = 300
eval_every = 5
checkpoint_every = 0
batch_nodes = true
evaluate_nodes = true
data = {name = "digits", partition = "label"}
algorithm = {name = "dsgd", lr = 0.1, lr_drops = []}
compute = {step_time = "10 ms"}
"""
METRIC, TARGET = "mean_node_test_accuracy", 0.85
SCHEDULES = "base", "exponential", "one-peer-exponential", "random-matching"


def count_sites(path: Path) -> int:
    keys = TableKeys(**dict.fromkeys(TABLE_KEYS))
    if not holds_pairs(path, keys, None, []):
        return len(read_graph(path).graph)
    (table := PairTable(keys, None)).read(path, ["latency"])
    return len(table.regions)


def quietly(command: object, *words: object) -> str:
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        status = command.main(list(map(str, words)))  # type: ignore[attr-defined]
    if status:
        raise SystemExit(errors.getvalue())
    return output.getvalue()


def train(scenario: Path, words: list[str]) -> str:
    folder = scenario.with_name("run")
    quietly(sim, scenario, *words, "--device=cpu", "--out", folder, "--overwrite")
    table = RunFolder(folder).read_table(METRICS)
    if not len(reached := np.flatnonzero(table[METRIC] >= TARGET)):
        return f"not in {table['time_s'][-1]:.3g} s, where it is at {table[METRIC][-1]:.3f}"
    return f"after {table['time_s'][reached[0]]:.3g} s, at step {table['step'][reached[0]]:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", type=Path)
    parser.add_argument("--nodes", type=int, default=32)
    parser.add_argument("--degree", type=int, default=3)
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    for draw in args.draws:
        sites = np.random.default_rng(draw).permutation(count_sites(args.network))[: args.nodes].tolist()
        with tempfile.TemporaryDirectory() as folder:
            (scenario := Path(folder, "digits.toml")).write_text(
                f"{TRAINING}topology.nodes = {args.nodes}\n"
                f"network = {{fabric = {json.dumps(str(args.network.resolve()))}, sites = {sites}}}"
            )
            outputs = "--save-edges", Path(folder, "found.csv"), "-o", Path(folder, "found.png")
            started = time.process_time()
            shown = quietly(topology, scenario, "--search", "--degree", args.degree, *outputs)
            print(f"draw {draw}: searched in {time.process_time() - started:.1f} CPU seconds")
            forecasts = dict(re.findall(r"(?m)^(\S.*?) {2,}([\d.,]+ s) ", shown))
            graphs = {name: shlex.split(line) for name, line in re.findall(r"(?m)^to run (.*?) {2,}(.*)", shown)}
            fastest = next(name for name in forecasts if name not in (*graphs, *SCHEDULES))
            for kind in dict.fromkeys([fastest, "ring", "base"]):
                degree = [f"--set=topology.degree={args.degree}"] * (kind in ("random-regular", "base"))
                graphs[kind] = [f"--set=topology.kind={kind}", *degree]
            for name, words in graphs.items():
                print(f"  {name}: consensus in {forecasts[name]}; {TARGET:g} {train(scenario, words)}", flush=True)


if __name__ == "__main__":
    main()
