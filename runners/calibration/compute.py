"""Measures a scenario's compute time. Each rank steps its own shard, and no model is sent.

All ranks do so at once, and so share cores and memory as they do in a run.
"""

import copy
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from netsim.backends.mpi.communicator import MpiCommunicator
from netsim.backends.mpi.wire import Wire
from netsim.backends.mpi.world import World
from netsim.communicator import Work, complete
from netsim.faults import Faults
from netsim.topologies import TOPOLOGIES
from netsim.views import View
from runners.calibration.coding import measure_coding
from runners.calibration.fitting import fit_nodes
from runners.calibration.probes import Prober
from runners.calibration.quantities import write_rate, write_seconds
from runners.scenario.profile import with_coding_speed
from runners.scenario.schema import Scenario
from runners.training.experiment import Experiment
from runners.training.node import Node

T = TypeVar("T")


class _Meter(View):
    """Adds up what the simulator charges for: steps, or with `by_work` their operations."""

    by_work = False
    total = 0.0
    priced_s = 0.0
    """What the computations that name their own seconds took. The simulator adds those to a step's time."""

    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        started = time.perf_counter()
        result = await self.inner.compute(fn, *args, work=work)
        if seconds is not None:
            self.priced_s += time.perf_counter() - started
        else:
            self.total += (work(result) if callable(work) else work) if self.by_work else steps
        return result


def measure_compute(
    experiment: Experiment, world: World, prober: Prober, budget_s: float
) -> tuple[dict[str, Any], Scenario]:
    """Keys of [compute], and the scenario that they hold for. Takes about `budget_s`, but at least a few steps."""
    algorithm, wire = experiment.scenario.algorithm, Wire(experiment.task.device)
    alone = MpiCommunicator(world.alone, TOPOLOGIES["ring"](nodes=1).mixing(seed=0), wire, False)
    meter, rank = _Meter(alone), world.rank % experiment.mixing.size
    if speed := measure_coding(experiment, alone, wire, rank, prober, budget_s / 4):
        experiment = copy.copy(experiment)
        experiment.scenario = with_coding_speed(experiment.scenario, speed)
    # Steps of one size get a time. Those of a method that ends by itself vary, and get a speed.
    meter.by_work = algorithm.ends_by_itself
    steps = _endless_steps(experiment, meter, rank, prober)

    def run_freely(seconds: float) -> np.ndarray:
        """Each rank's seconds, steps and charge."""
        prober.share([])
        meter.total, meter.priced_s, taken, started = 0, 0, 0, time.perf_counter()
        while not taken or time.perf_counter() - started < seconds:
            next(steps)
            taken += 1
        wire.synchronize()
        return prober.share([time.perf_counter() - started - meter.priced_s, taken, meter.total]).T

    def take(count: int) -> None:
        for _ in range(count):
            next(steps)
        wire.synchronize()

    in_step = world.size > 1 and not (algorithm.ends_by_itself or algorithm.asynchronous)
    run_freely(budget_s / 8)  # the first steps are slower
    seconds, taken, charged = run_freely(budget_s * (1 if in_step else 7) / 8)
    # Ranks that share cores differ by the scheduler's whim.
    usual, slowdown = fit_nodes(seconds, charged, alike=world.oversubscribed)
    if in_step and usual:
        # Nodes that wait for each other start each step with cold caches, and go at the pace of its unluckiest.
        period = algorithm.get_period()
        priced_s = meter.priced_s / taken[world.rank]
        together = prober.time_in_step(lambda: take(period), budget_s * 6 / 8) / period - priced_s
        each = charged / taken * [usual * slowdown.get(str(rank), 1) for rank in range(world.size)]
        usual *= max(1, together / each.max())
    alone.close()
    by_speed = meter.by_work and usual
    keys = {"speed": write_rate(1 / usual, "FLOP/s")} if by_speed else {"step_time": write_seconds(usual)}
    return keys | ({"slowdown": slowdown} if slowdown else {}), experiment.scenario


def _endless_steps(experiment: Experiment, comm: View, rank: int, prober: Prober) -> Iterator[None]:
    """Yields after each step, and starts again where the run would end."""
    algorithm = experiment.scenario.algorithm.for_one_node()
    experiment = copy.copy(experiment)
    experiment.scenario = experiment.scenario.model_copy(update={"algorithm": algorithm, "faults": Faults()})
    while True:
        node = Node(experiment, rank)
        while node.steps != experiment.scenario.steps and not algorithm.is_done(node.state):
            prober.look()
            complete(node.step(comm))
            yield
