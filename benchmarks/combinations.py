"""Every method, with every compression, fault and kind of graph, on the scenario `least_squares`.

Each must be refused, or fall below a tenth of its first suboptimality and stay there for the second half of the run.
"""

import argparse
import itertools
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from algorithms.compression import COMPRESSIONS
from algorithms.registry import ALGORITHMS
from netsim import InputError
from netsim.backends.simulated import Simulation
from netsim.topologies import TOPOLOGIES
from netsim.topologies.from_files import FromFile
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from runners.tasks.convex.definition import LeastSquares
from runners.tasks.devices import CPU
from runners.training.experiment import Experiment
from runners.training.node import Node

GOAL, EVERY = 0.1, 20
METHODS = [name for name, method in ALGORITHMS.items() if LeastSquares.suits(method)]
GRAPHS = [kind for kind, graph in TOPOLOGIES.items() if not issubclass(graph, FromFile)]
FAULTS = ["", "erasure=0.2", "link_failure=0.3, failure_steps=20", "node_failure=0.1, failure_steps=20"]
# The others never ask for their neighbours, so one graph stands for all.
USE_THE_GRAPH = {"dsgd", "choco-sgd", "gradient-tracking", "exact-diffusion", "sgp", "async-gossip"}


def combinations() -> Iterator[tuple[str, ...]]:
    for method, kind, fault, graph in itertools.product(METHODS, COMPRESSIONS, FAULTS, GRAPHS):
        settings = f"algorithm.name={method}", f"compression.kind={kind}", f"faults={{{fault}}}"
        yield *settings, f"topology.kind={graph}"


def steps_for(method: str, least: int = 120) -> int:
    """Fifty rounds at least, as a sparsifier gets one of the ten parameters through in each."""
    return max(least, 50 * ALGORITHMS[method]().get_period())


def prepare(*settings: str) -> Experiment:
    """A step takes time, or a method that never waits would be done before its first message."""
    return Experiment(load_scenario(BUNDLED / "least_squares.toml", ["compute.step_time=10 ms", *settings]), CPU)


def worst_share(experiment: Experiment) -> float:
    """The largest suboptimality in the second half of the run, over the first."""
    steps, seen = experiment.scenario.steps, defaultdict(list)

    async def run_node(comm):
        node = Node(experiment, comm.rank)
        for step in range(steps + 1):
            if step == 0 or (2 * step >= steps and step % EVERY == 0):
                snapshot = node.snapshot(node.state)
                if snapshot.is_evaluated and not snapshot.is_down:
                    seen[step].append(snapshot.arrays)
            if step < steps:
                await node.step(comm)

    Simulation(*experiment.hardware()).run(run_node)
    first, *later = (experiment.task.evaluate(seen[step]).metrics["suboptimality"] for step in sorted(seen))
    return max(value / first if value == value else float("inf") for value in later)


def numbers_of(experiment: Experiment) -> tuple[object, ...]:
    """Runs that agree in these are the same run. choco-sgd is dsgd with another default."""
    scenario, mixing = experiment.scenario, experiment.mixing
    method = scenario.algorithm.name
    graph = (mixing.repeats, *(each.toarray().tobytes() for each in mixing.matrices)) if method in USE_THE_GRAPH else ()
    return method.replace("choco-sgd", "dsgd"), scenario.compression.name, repr(scenario.faults), graph


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], help="as for `gossiplab sim`, such as steps=1000")
    parser.add_argument("--only", default="", help="those whose settings match this regular expression")
    arguments = parser.parse_args()
    counts, shares, worst = Counter(), {}, defaultdict(float)
    for settings in (each for each in combinations() if re.search(arguments.only, " ".join(each))):
        try:
            experiment = prepare(f"steps={steps_for(settings[0].partition('=')[2])}", *settings, *arguments.set)
        except InputError:
            counts["refused"] += 1
            continue
        if (key := numbers_of(experiment)) not in shares:
            shares[key] = worst_share(experiment)
        worst[settings[0]] = max(worst[settings[0]], shares[key])
        counts["converged" if shares[key] < GOAL else "MISSED"] += 1
        if shares[key] >= GOAL:
            print(f"MISSED, at {shares[key]:.2g}: {' '.join(settings)}", flush=True)
    for method, share in worst.items():
        print(f"{method}: at worst {share:.2g}")
    print(", ".join(f"{count:,} {what}" for what, count in counts.items()), end="; ")
    print(f"{len(shares)} distinct runs in {time.process_time():.0f} CPU s")
    return bool(counts["MISSED"])


if __name__ == "__main__":
    sys.exit(main())
