"""A round whose transfer runs beside as much computing, on shaped TCP links, and the simulator's prediction of it.

    sudo .venv/bin/python benchmarks/overlap.py

Each network is calibrated once. For each kind of transfer, rounds of it alone are timed, then a fixed amount of
arithmetic is sized to take as long, and then both run together. Since shaping the links takes its toll of the same
cores, the rounds are also timed with ranks that sleep for that long, as they would while a GPU computes. The machine
should be otherwise idle.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from measuring import show_ratio
from namespaces import links_of, testbed

import netsim

# The ranks, their links, and the MB of a value.
NETWORKS = [
    (2, {"rate": "20 Mbit/s"}, 1),
    (2, {"rate": "100 Mbit/s"}, 5),
    (2, {"rate": "1 Gbit/s"}, 50),
    (4, {"rate": "20 Mbit/s,50 Mbit/s,30 Mbit/s,40 Mbit/s", "delay": "3 ms,20 ms,8 ms,12 ms"}, 1),
]
KINDS = "all-reduce", "gossip"
ROUNDS, STEPS_A_ROUND, TRIAL_PRODUCTS = 6, 4, 100
MOST_COST, MOST_ERROR = 1.2, 0.15


def rounds(kind: str | None, megabytes: int, work: Callable[[], object] | None) -> Callable[..., Any]:
    async def program(comm: netsim.Communicator) -> None:
        value = np.ones(megabytes * 250_000, np.float32)
        for round in range(ROUNDS):
            if kind == "gossip":
                pending = await netsim.start_gossip(comm, value, round)
            elif kind:
                pending = await netsim.start_all_reduce(comm, value)
            for _ in range(STEPS_A_ROUND if work else 0):
                await comm.compute(work, work=0)
            if kind:
                await pending.wait(comm)

    return program


def measure_on_ranks(ranks: int, megabytes: int, output: Path) -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    matrix, found = np.ones((256, 256), np.float32), {}

    def multiply(products: int) -> None:
        for _ in range(products):
            matrix @ matrix

    def seconds(kind: str | None, work: Callable[[], object] | None) -> float:
        outcome = netsim.run(rounds(kind, megabytes, work), nx.cycle_graph(ranks), backend="mpi")
        found["leads"] = 0 in outcome.results
        return outcome.time_s / ROUNDS

    a_product_s = seconds(None, partial(multiply, TRIAL_PRODUCTS)) / TRIAL_PRODUCTS
    for kind in KINDS:
        transfer_s = seconds(kind, None)
        busy, asleep = (
            partial(multiply, round(transfer_s / a_product_s)),
            partial(time.sleep, transfer_s / STEPS_A_ROUND),
        )
        found[kind] = {
            "busy": (transfer_s, seconds(None, busy), seconds(kind, busy)),
            "asleep": (transfer_s, transfer_s, seconds(kind, asleep)),
        }
    if found["leads"]:
        output.write_text(json.dumps(found))


def main() -> None:
    for ranks, links, megabytes in NETWORKS:
        with tempfile.TemporaryDirectory() as folder, testbed(links_of(ranks, **links)) as bed:
            profile, output = Path(folder, "profile.toml"), Path(folder, "times.json")
            for words in ["-m", "runners.calibrate", "consensus", "-o", profile], [__file__, ranks, megabytes, output]:
                if bed.mpirun([sys.executable, *words], stdout=subprocess.DEVNULL):
                    sys.exit(f"{' '.join(map(str, words))} failed")
            measured, found = tomllib.loads(profile.read_text()), json.loads(output.read_text())
        for kind, way in itertools.product(KINDS, ("busy", "asleep")):
            transfer_s, compute_s, both_s = found[kind][way]
            compute = measured["compute"] | {"step_time": f"{compute_s / STEPS_A_ROUND} s", "slowdown": None}
            graph, program = nx.cycle_graph(ranks), rounds(kind, megabytes, tuple)
            predicted_s = netsim.run(program, graph, network=measured["network"], compute=compute).time_s / ROUNDS
            what = f"{kind} of {megabytes} MB, {ranks} ranks {way}, {'; '.join(links.values())}"
            detail = f"{both_s:.3f} s; alone, {transfer_s:.3f} s of transfer and {compute_s:.3f} s of compute"
            show_ratio(f"{what}: over the longer", both_s / max(transfer_s, compute_s), detail, at_most=MOST_COST)
            show_ratio("  the prediction's error", abs(predicted_s / both_s - 1), f"{predicted_s:.3f} s", 0, MOST_ERROR)


if __name__ == "__main__":
    measure_on_ranks(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])) if sys.argv[1:] else main()
