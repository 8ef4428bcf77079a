"""`batch_nodes` beside the run node by node, in CPU seconds: whole steps of a small MLP, and an all-reduce.

The steps are timed between evaluations, and include the snapshots for one and the tape that a checkpoint needs.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from measuring import measure, show_ratio
from stepping import check_same, prepare, step_through
from torch import nn

from algorithms.consensus import VectorState
from gossiplab import Averaging, Descent, all_reduce, gossip
from runners.scenario.files import BUNDLED
from runners.tasks.devices import CPU
from runners.training.experiment import Experiment
from runners.training.launch import RunRequest, launch
from runners.training.reporter import Reporter
from runners.training.runtimes import Simulator

HERE = Path(__file__).resolve()
ROWS_A_NODE, EVAL_EVERY, STRETCHES, ROUNDS = 256, 10, 3, 3
UNEVEN = "compute.spread=0.5", "network.uplink=1 Gbit/s", "network.uplink_spread=0.5"


def own_mlp() -> nn.Module:
    """The same as a user's module, which goes through autograd and vmap. The built-in one is differentiated by hand."""
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))


class QuasiGlobalMomentum(Descent):
    async def step(self, comm: Any, task: Any, state: Any, t: int) -> Any:
        g, state = await self.gradient(comm, task, state, t)
        x = await gossip(comm, state.x - self.lr * (g + 0.9 * state.momentum), round=t)
        return replace(state, x=x, momentum=0.9 * state.momentum + 0.1 * (state.x - x) / self.lr)


class MeanAtOnce(Averaging):
    def init(self, task: Any) -> Any:
        return VectorState(self.first_vector(task))

    async def step(self, comm: Any, task: Any, state: Any, t: int) -> Any:
        return state._replace(x=await all_reduce(comm, state.x) / comm.size)


MODELS = {"mlp": "model={hidden=[32]}", "a user's MLP": f"model={{name='{HERE}:own_mlp'}}"}


def both_ways(folder: Path, *overrides: str, nodes: int = 64, device: str = "cpu") -> list[Experiment]:
    """Node by node and batched, after a check that they take the same simulated time to the same models."""
    stream, labels = np.random.default_rng(0), np.arange(nodes * ROWS_A_NODE) % 8 == 0
    np.savez(path := folder / "rows.npz", x=stream.standard_normal((len(labels), 64)) + labels[:, None] / 4, y=labels)
    settings = [f"data={{path='{path}'}}", "algorithm={}", f"topology.nodes={nodes}"]
    settings += [f"steps={STRETCHES * EVAL_EVERY}", f"eval_every={EVAL_EVERY}", "checkpoint_every=1000"]
    ways = [prepare(*settings, *overrides, f"batch_nodes={flag}", device=device) for flag in ("false", "true")]
    alone, together = map(step_through, ways)
    if alone.simulated_s != together.simulated_s:
        raise SystemExit(f"the simulated times differ: {alone.simulated_s} s and {together.simulated_s} s")
    start = ways[0].scenario.algorithm.init(ways[0].task.share(0)).x
    check_same("batched and not", together.models, alone.models, start, 1e-2)
    return ways


def compare(what: str, ways: list[Experiment], timer: Callable[[Experiment], float], target: float = 6) -> None:
    rounds = [list(map(timer, ways)) for _ in range(ROUNDS)]
    alone, together = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(first / second for first, second in rounds)
    detail = f"{alone * 1e6:.0f} us against {together * 1e6:.1f} us a node"
    show_ratio(f"Node by node over batched, {what}", ratio, detail, at_least=target)


def whole_step(experiment: Experiment) -> float:
    return step_through(experiment).seconds


def all_reduce_step(folder: Path, batched: bool, steps: int) -> float:
    """Less a run of one step, and with it all that happens only once."""

    def seconds(count: int) -> float:
        overrides = [f"algorithm={{name='{HERE}:MeanAtOnce', size=10}}", "topology.nodes=640", f"steps={count}"]
        overrides += ["eval_every=1000", f"batch_nodes={str(batched).lower()}"]
        started = time.process_time()
        launch(RunRequest(BUNDLED / "consensus.toml", overrides, folder, overwrite=True), Simulator(CPU), Reporter())
        return time.process_time() - started

    return (seconds(1 + steps) - seconds(1)) / steps


def growth(folder: Path) -> None:
    settings = "batch_nodes=true", "steps=200", "data.rows_per_node=20", *UNEVEN
    none, small, large = (
        measure("sim", "least_squares", folder, *settings, f"topology.nodes={nodes}") for nodes in (10, 1000, 10_000)
    )
    for what, unit, pick in ("time", "s", lambda run: run.cpu_s), ("memory", "GB", lambda run: run.peak_gb):
        base, first, second = map(pick, (none, small, large))
        detail = f"{second:.3g} and {first:.3g} {unit}, less {base:.3g} for 10 nodes"
        show_ratio(
            f"A whole run's {what}, 10,000 nodes over 1,000", (second - base) / (first - base), detail, at_most=12
        )


def main(folder: Path) -> None:
    for name, model in MODELS.items():
        for nodes, target in (64, 6), (1024, 12):
            compare(f"SE-DSCGDM, {name}, {nodes:,} nodes", both_ways(folder, model, nodes=nodes), whole_step, target)
    own = f"algorithm={{name='{HERE}:QuasiGlobalMomentum', batch_size=16}}"
    compare("a user's method, 256 uneven nodes", both_ways(folder, MODELS["mlp"], own, *UNEVEN, nodes=256), whole_step)
    together, alone = all_reduce_step(folder / "run", True, 10), all_reduce_step(folder / "run", False, 1)
    detail = f"{alone:.3g} s against {together:.3g} s a step"
    show_ratio("Node by node over batched, an all-reduce on 640 nodes", alone / together, detail, at_least=20)
    growth(folder / "run")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
