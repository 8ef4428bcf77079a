"""The runs of the prediction benchmark, and the half of it that the ranks carry out."""

import contextlib
import io
import itertools
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from netsim.backends.mpi.launch import join
from netsim.units import BANDWIDTH
from runners import calibrate, real
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario
from runners.scenario.profile import profile_text
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment

RANKS = 4
RUN_S, COMPUTE_S = 1.5, 1.2
SIZES = "small", "large"
MODEL_BYTES = {"small": 100_000, "large": 1_000_000}
HIDDEN = {"small": [128, 128], "large": [468, 468]}
LABELS = {"small": 500, "large": 1500}
# The scenario, its settings, and the models that the busiest link carries a step.
METHODS = {
    "ring gossip": ("consensus", ["topology.kind=ring"], 2),
    "star gossip": ("consensus", ["topology.kind=star"], 3),
    "complete gossip": ("consensus", ["topology.kind=complete"], 3),
    "all-reduce (SOAP)": ("ring_k8", ["algorithm.name=soap"], 1.5),
    "SE-DSCGDM": ("ring_k8", [], 2),
    "CE-DSCGDM": ("ring_k8", ["algorithm.name=ce-dscgdm"], 0.5),
    "PPDSparse": ("ppdsparse_k4", [], 0),
}
PROFILE, TRANSMITTED = "profile.toml", "transmitted.json"


class Link(NamedTuple):
    rate: str
    queue: str
    turns: int
    """How often each run is made and predicted. A virtual machine's speed changes from second to second."""


LINKS = {
    "slow": Link("100 Mbit/s", "5 ms", 3),
    "fast": Link("1 Gbit/s", "5 ms", 3),
    "bloated": Link("100 Mbit/s", "100 ms", 1),
}


class Case(NamedTuple):
    link: str
    size: str
    method: str

    def folders(self, results: Path) -> list[Path]:
        """One for each turn."""
        name = f"{self.method.split()[0]}-{self.size}".lower()
        return [results / self.link / f"{name}-{turn + 1}" for turn in range(LINKS[self.link].turns)]

    def settings(self) -> tuple[str, list[str]]:
        scenario, overrides, load = METHODS[self.method]
        overrides = [*overrides, f"topology.nodes={RANKS}", "checkpoint_every=0"]
        if scenario == "ppdsparse_k4":
            return scenario, [*overrides, f"data.labels={LABELS[self.size]}"]
        # A rough guess, which only makes all runs about equally long.
        sending_s = load * MODEL_BYTES[self.size] / BANDWIDTH.parse(LINKS[self.link].rate)
        step_s = sending_s + (0.001 if scenario == "consensus" else 0.006)
        steps = 4 * math.ceil(RUN_S / step_s / 4)
        # Evaluations stop the clock and act as barriers, so there are only the first and the last.
        overrides += [f"steps={steps}", f"eval_every={steps}"]
        if scenario == "consensus":
            return scenario, [*overrides, f"algorithm.size={MODEL_BYTES[self.size] // 4}"]
        return scenario, [*overrides, f"model.hidden={HIDDEN[self.size]}", "algorithm.lr=0.1"]

    def command(self, out: Path, *more: str) -> list[str]:
        scenario, overrides = self.settings()
        sets = [word for override in [*overrides, *more] for word in ("--set", override)]
        return [scenario, *sets, "--device", "cpu", "--out", str(out), "--overwrite"]


def cases_on(link: str) -> list[Case]:
    return [Case(link, size, method) for size in SIZES for method in METHODS]


def quietly(command: Callable[[list[str]], int], words: list[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as remarks:
        status = command(words)
    if status:
        raise RuntimeError(f"{' '.join(words)} failed: {remarks.getvalue()}")


def transmitted() -> int:
    """What the kernel has counted on this rank's interface."""
    return int(Path("/sys/class/net/v0/statistics/tx_bytes").read_text())


def measure(link: str, results: Path) -> None:
    """What `runners.calibrate` does, but with one measurement of the network for all cases; then the real runs."""
    world = join()
    from runners.calibration.compute import measure_compute
    from runners.calibration.fitting import fit_network
    from runners.calibration.machine import describe_machine
    from runners.calibration.probes import Prober

    with world.aborting_on_failure():
        prober = Prober(world)
        network = fit_network(prober, calibrate.NETWORK_S)
        machine = describe_machine(world, "cpu") | network.rates
        for turn, case in itertools.product(range(LINKS[link].turns), cases_on(link)):
            name, overrides = case.settings()
            # Another seed, so that even the computations are not those of the run.
            scenario = load_scenario(find_scenario(name), [*overrides, "seed=1"])
            experiment = Experiment(scenario, DeviceRequest("cpu"), range(world.rank, world.rank + 1))
            compute = measure_compute(experiment, world, prober, COMPUTE_S)
            folder, before = case.folders(results)[turn], transmitted()
            quietly(real.main, case.command(folder / "real"))
            counts = world.comm.gather(transmitted() - before)
            if counts is not None:
                tables = {"network": network.network, "compute": compute | network.message_costs}
                (folder / PROFILE).write_text(profile_text(tables, machine, scenario))
                (folder / TRANSMITTED).write_text(json.dumps(counts))
                print(f"measured {folder}", file=sys.stderr, flush=True)
        prober.close()


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2]))
