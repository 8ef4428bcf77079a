"""How the cost of graphs and networks grows with ten times the size: python benchmarks/growth_graphs.py

Each figure is that of a whole `sim` command, less that of the same command on two nodes.
"""

import io
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from runners import sim

# Short runs are timed several times, and the least counts.
SHORT_TURNS = 3


def matchings(*overrides: str) -> Callable[[int, Path], list[str]]:
    return lambda nodes, _: [
        "topology.kind=random-matching",
        f"topology.nodes={nodes}",
        "network.fabric=racks",
        *overrides,
    ]


def directed_file(nodes: int, scratch: Path) -> list[str]:
    """Each node has a link each way with each of the next ten."""
    pairs = {(a, (a + hop) % nodes) for a in range(nodes) for hop in range(-10, 11)}
    rows = "".join(f"{a};{b};{1 + a % 7},5;{1 + b % 9}.000\n" for a, b in sorted(pairs) if a != b)
    (path := scratch / "links.csv").write_text("source;target;latency_ms;bandwidth_Mbps\n" + rows)
    return ["topology.kind=file", f"topology.path={path}", "steps=1"]


CASES = {
    "Random matchings on racks of 16, 60 steps of 4 kB": (100, matchings("steps=60")),
    "The same on racks of 2": (100, matchings("steps=60", "network.rack_size=2")),
    "The same on racks of 16, 30 steps of 400 kB": (
        100,
        matchings("steps=30", "eval_every=30", "algorithm.size=100000"),
    ),
    "An edge list with 20 directed links a node, 1 step": (500, directed_file),
}


def run(overrides: list[str], scratch: Path) -> tuple[float, float]:
    """Its CPU seconds, and this process's peak so far in MB."""
    words = ["consensus", "--out", str(scratch / "run"), "--overwrite", *(f"--set={each}" for each in overrides)]
    started = time.process_time()
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        status = sim.main(words)
    if status:
        sys.exit(said.getvalue())
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def cost(name: str, nodes: int, turns: int) -> tuple[float, float]:
    overrides = CASES[name][1]
    with tempfile.TemporaryDirectory() as folder:
        bare, sized = (
            [run(overrides(size, Path(folder)), Path(folder)) for _ in range(times)]
            for size, times in ((2, SHORT_TURNS), (nodes, turns))
        )
    return min(sized)[0] - min(bare)[0], sized[0][1] - bare[-1][1]


if __name__ == "__main__":
    print("| Run | Nodes | CPU time, s | Ratio | Memory, MB | Ratio |\n|---|---|---|---|---|---|", flush=True)
    # A process for each size, since a peak never falls.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, (nodes, _) in CASES.items():
            small, large = pool.map(cost, [name, name], [nodes, 10 * nodes], [SHORT_TURNS, 1])
            cells = [name, f"{nodes:,} and {10 * nodes:,}"]
            for one, ten, digits in zip(small, large, (2, 0), strict=True):
                cells += [f"{one:,.{digits}f} and {ten:,.{digits}f}", f"{ten / one:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
