"""Predicted against measured time, on far and uneven links between four ranks.

    sudo .venv/bin/python benchmarks/prediction_far.py [SEED ...] [--queue TIME] [--report]

Each seed draws a network: even for a multiple of 3, and else uneven. It is calibrated once, and then each run is made
once, as a job of its own, so that its connections are new. That takes about eight minutes for each, on a machine that
should be otherwise idle. The report covers the seeds given, and for the published ones draws the figure.
"""

import argparse
import itertools
import math
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from namespaces import Link, testbed

from netsim.units import TIME

RESULTS = Path(__file__).resolve().parents[1] / "results/prediction-far"
FIGURE = RESULTS.parents[1] / "docs/figures/prediction.png"
PUBLISHED = [201, 202, 203]
RANKS = 4
# A message takes the delays of two links, so 2 to 80 ms.
DELAY_S, BYTES_PER_S, QUEUE_S = (0.001, 0.04), (10e6 / 8, 100e6 / 8), (0.02, 0.2)
RUN_S, FEWEST_ROUNDS, COMPUTE_S = 4.0, 4, 3.0
MEDIAN_TARGET, WORST_TARGET, CLEARLY_SLOWER = 0.06, 0.2, 1.15
HIDDEN = {100: [128, 128], 1000: [468, 468]}
# The settings, and what a round costs roughly: the models through the busiest link, and the messages in a row.
METHODS = {
    "ring gossip": (["topology.kind=ring"], 2, 1),
    "star gossip": (["topology.kind=star"], 3, 1),
    "path gossip": (["topology.kind=path"], 2, 1),
    "complete gossip": (["topology.kind=complete"], 3, 1),
    "one-peer gossip": (["topology.kind=one-peer-exponential"], 1, 1),
    "all-reduce (SOAP)": (["algorithm.name=soap"], 1.5, 5),
    "SE-DSCGDM": ([], 2, 1),
    "CE-DSCGDM": (["algorithm.name=ce-dscgdm", "algorithm.period=25"], 2, 1),
}


class Case(NamedTuple):
    method: str
    kilobytes: int

    @property
    def name(self) -> str:
        return f"{self.method.split()[0].lower()}-{self.kilobytes}"

    def settings(self) -> tuple[str, list[str]]:
        overrides = [*METHODS[self.method][0], f"topology.nodes={RANKS}", "checkpoint_every=0"]
        if self.method.endswith("gossip"):
            return "consensus", [*overrides, f"algorithm.size={self.kilobytes * 250}"]
        return "ring_k8", [*overrides, f"model.hidden={HIDDEN[self.kilobytes]}", "algorithm.lr=0.1"]

    def command(self, links: list[Link], folder: Path, side: str, *more: str) -> list[str]:
        """The guess at a round's time only makes all runs about equally long."""
        (scenario, overrides), (_, load, hops), period = self.settings(), METHODS[self.method], 1
        sending_s = load * self.kilobytes * 1e3 / min(link.bytes_per_s for link in links)
        round_s = sending_s + hops * 2 * statistics.fmean(link.delay_s for link in links)
        if self.method == "CE-DSCGDM":
            step_time = tomllib.loads((folder / f"{self.name}.toml").read_text())["compute"]["step_time"]
            period, round_s = round(1 / TIME.parse(step_time)), round_s + 1
            overrides.append(f"algorithm.period={period}")
        steps = period * max(math.ceil(RUN_S / round_s), FEWEST_ROUNDS)
        # Evaluations stop the clock and act as barriers, so there are only the first and the last.
        overrides += [f"steps={steps}", f"eval_every={steps}", *more]
        sets = [word for override in overrides for word in ("--set", override)]
        return [scenario, *sets, "--device", "cpu", "--out", str(folder / self.name / side), "--overwrite"]


CASES = [
    Case(method, kilobytes)
    for method, sizes in zip(
        METHODS,
        [(1, 100, 1000), (10, 500), (30,), (1, 300), (100, 2000), (100, 1000), (100,), (100, 1000)],
        strict=True,
    )
    for kilobytes in sizes
]


class Network(NamedTuple):
    seed: int
    queue: str | None

    @property
    def folder(self) -> Path:
        return RESULTS / "-".join([str(self.seed), *(self.queue or "").split()])

    @property
    def links(self) -> list[Link]:
        """Each figure is uniform in its logarithm."""
        stream, kinds = np.random.default_rng(self.seed), RANKS if self.seed % 3 else 1
        rates, queues, delays = (
            np.resize(np.exp(stream.uniform(*np.log(bounds), count)), RANKS).tolist()
            for bounds, count in ((BYTES_PER_S, kinds), (QUEUE_S, 1), (DELAY_S, kinds))
        )
        return list(map(Link, rates, [TIME.parse(self.queue)] * RANKS if self.queue else queues, delays))

    def describe(self) -> str:
        links = dict.fromkeys(self.links)
        delays = ", ".join(f"{link.delay_s * 1e3:.1f}" for link in links)
        rates = ", ".join(f"{link.bytes_per_s * 8e-6:.0f}" for link in links)
        return f"{delays} ms; {rates} Mbit/s; queues of {self.links[0].queue_s * 1e3:.0f} ms"


class Outcome(NamedTuple):
    network: Network
    case: Case
    predicted_s: float
    ideal_s: float
    """With the same profile, but network.protocol = "ideal"."""
    measured_s: float

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s - 1


def measure(network: Network) -> None:
    folder, links = network.folder, network.links
    shutil.rmtree(folder, ignore_errors=True)
    with testbed(links) as bed:

        def run(*words: object) -> None:
            if bed.mpirun([sys.executable, *words], stdout=subprocess.DEVNULL):
                sys.exit(f"{' '.join(map(str, words))} failed")

        started = time.perf_counter()
        run("-m", "runners.calibrate", "consensus", "-o", folder / "network.toml")
        print(f"network {network.seed} was calibrated in {time.perf_counter() - started:.0f} s", flush=True)
        for case in CASES:
            run(__file__, network.seed, *["--queue", network.queue] * bool(network.queue), "--case", case.name)


def run_on_ranks(network: Network, case: Case) -> None:
    """The real run. Just before it, its compute time is measured as `calibrate` would, as the machine's pace drifts."""
    from netsim.backends.mpi.launch import join

    world = join()
    from runners import real
    from runners.calibration.compute import measure_compute
    from runners.calibration.probes import Prober
    from runners.scenario.files import find_scenario
    from runners.scenario.loading import load_scenario
    from runners.scenario.profile import profile_text
    from runners.tasks.devices import DeviceRequest
    from runners.training.experiment import Experiment

    with world.aborting_on_failure():
        measured, (name, overrides) = tomllib.loads((network.folder / "network.toml").read_text()), case.settings()
        tables = {"network": measured["network"], "compute": measured["compute"]}
        # Another seed, so that even the computations are not those of the run.
        scenario = load_scenario(find_scenario(name), [*overrides, "seed=1"])
        if name != "consensus":
            prober = Prober(world)
            experiment = Experiment(scenario, DeviceRequest("cpu"), range(world.rank, world.rank + 1))
            tables["compute"] |= measure_compute(experiment, world, prober, COMPUTE_S)
            prober.close()
        if world.rank == 0:
            (network.folder / f"{case.name}.toml").write_text(profile_text(tables, measured["measured_on"], scenario))
        world.comm.Barrier()
        if real.main(case.command(network.links, network.folder, "real")):
            raise RuntimeError("the run failed")


def predict(network: Network, case: Case) -> Outcome:
    from prediction_cases import quietly

    from runners import sim
    from runners.calibration.comparison import Comparison
    from runners.storage.results import SUMMARY

    folder, seconds = network.folder / case.name, []
    for side, more in {"sim": [], "ideal": ["network.protocol=ideal"]}.items():
        if not (folder / side / SUMMARY).exists():
            quietly(sim.main, case.command(network.links, network.folder, side, f"profile={folder}.toml", *more))
        runs = Comparison.read(folder / side, folder / "real")
        if not (runs.agrees_on("model_sha256") and runs.agrees_on("bytes_sent")):
            sys.exit(f"{folder}: the models or the bytes differ")
        seconds.append(runs.simulated.summary["time_s"])
    return Outcome(network, case, *seconds, runs.real.summary["time_s"])


def summarise(outcomes: list[Outcome]) -> str:
    errors = [abs(each.error) for each in outcomes]
    ideal = [abs(each.ideal_s / each.measured_s - 1) for each in outcomes]
    in_order = [
        slow.predicted_s > fast.predicted_s
        for slow, fast in itertools.permutations(outcomes, 2)
        if slow.measured_s > CLEARLY_SLOWER * fast.measured_s
    ]
    return (
        f"median {statistics.median(errors):.1%}, worst {max(errors):.1%}, {sum(in_order)} of {len(in_order)} pairs in "
        f"order; without tcp, median {statistics.median(ideal):.1%}, worst {max(ideal):.1%}"
    )


def draw(columns: dict[Network, list[Outcome]]) -> None:
    from runners.plotting.style import COLOURS, panels

    with panels(FIGURE, 2, f"Error of the predicted time on {len(columns)} networks of far links", width=1.3) as axes:
        for place, (network, outcomes) in enumerate(columns.items()):
            style = {"color": COLOURS[place], "marker": "os^Dv<>"[place], "ms": 4, "ls": ""}
            axes[0].plot([100 * each.error for each in outcomes], range(len(CASES)), label=network.describe(), **style)
            axes[1].plot([100 * (each.ideal_s / each.measured_s - 1) for each in outcomes], range(len(CASES)), **style)
        axes[1].sharex(axes[0])
        axes[1].autoscale(axis="x")
        for panel, protocol in zip(axes, ("tcp", "ideal"), strict=True):
            panel.axvspan(-100 * MEDIAN_TARGET, 100 * MEDIAN_TARGET, color="0.93", zorder=0)
            panel.axvline(0, color="0.5", linewidth=0.8, zorder=1)
            panel.set(xlabel="error (%)", title=f'protocol = "{protocol}"')
        labels = [f"{case.method}, {case.kilobytes:,} kB" for case in CASES]
        axes[0].set(yticks=range(len(CASES)), yticklabels=labels, ylim=(len(CASES) - 0.5, -0.5))
        axes[0].figure.legend(loc="outside lower center")
        axes[0].figure.set_figheight(4.8)


def report(networks: list[Network]) -> None:
    columns = {network: [predict(network, case) for case in CASES] for network in networks}
    print(f"| Run | kB | {' | '.join(str(network.seed) for network in networks)} |\n|{'---|' * (len(networks) + 2)}")
    for row in zip(*columns.values(), strict=True):
        cells = (f"{each.error:+.1%} of {each.measured_s:.1f} s" for each in row)
        print(f"| {row[0].case.method} | {row[0].case.kilobytes:,} | {' | '.join(cells)} |")
    print(f"\nThe targets are a median error of {MEDIAN_TARGET:.0%}, and {WORST_TARGET:.0%} at worst.")
    for network, outcomes in columns.items():
        print(f"{network.seed} ({network.describe()}): {summarise(outcomes)}")
    print(f"all: {summarise([each for outcomes in columns.values() for each in outcomes])}")
    if networks == [Network(seed, None) for seed in PUBLISHED]:
        draw(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int, default=PUBLISHED, metavar="SEED")
    parser.add_argument("--queue", metavar="TIME", help="in place of the one that is drawn")
    parser.add_argument("--report", action="store_true", help="only report on what has been measured")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    networks = [Network(seed, args.queue) for seed in args.seeds]
    if args.case:
        run_on_ranks(networks[0], next(case for case in CASES if case.name == args.case))
        return
    for network in [] if args.report else networks:
        measure(network)
    report(networks)


if __name__ == "__main__":
    main()
