"""`batch_nodes` beside one call a node: SE-DSCGDM on a ring of 64, a 64-32-1 MLP, batch 64, in CPU seconds.

python benchmarks/batched_nodes.py
"""

import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measuring import show_ratio
from stepping import check_same, median_stretch, prepare, simulation_of, step_through
from torch import nn

from algorithms.auprc.dscgdm import SeDscgdm
from netsim import Communicator
from runners.training.experiment import Experiment

NODES, ROWS_A_NODE, STEPS, ROUNDS = 64, 256, 12, 5
TARGET = 5


def own_mlp() -> nn.Module:
    """The same as a user's module, which goes through autograd and vmap. The built-in one is differentiated by hand."""
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))


MODELS = {"mlp": "model={hidden=[32]}", "a user's MLP": f"model={{name='{Path(__file__).resolve()}:own_mlp'}}"}


def both_ways(folder: Path, *overrides: str, device: str = "cpu") -> list[Experiment]:
    """Unbatched and batched, after a check that they take the same simulated time to the same models."""
    stream, labels = np.random.default_rng(0), np.arange(NODES * ROWS_A_NODE) % 8 == 0
    np.savez(path := folder / "rows.npz", x=stream.standard_normal((len(labels), 64)) + labels[:, None] / 4, y=labels)
    settings = [f"data={{path='{path}'}}", "algorithm={}", f"topology.nodes={NODES}", f"steps={STEPS}", "eval_every=3"]
    ways = [prepare(*settings, *overrides, f"batch_nodes={flag}", device=device) for flag in ("false", "true")]
    alone, together = map(step_through, ways)
    if alone.simulated_s != together.simulated_s:
        raise SystemExit(f"the simulated times differ: {alone.simulated_s} s and {together.simulated_s} s")
    start = ways[0].scenario.algorithm.init(ways[0].task.share(0)).x
    check_same("batched and not", together.models, alone.models, start, 1e-3)
    return ways


def whole_step(experiment: Experiment) -> float:
    return step_through(experiment).seconds


def gradient(experiment: Experiment) -> float:
    """Sampling, the passes and the ranking loss, with their event in the simulator."""
    method: Any = experiment.scenario.algorithm
    times = []

    async def take_gradients(comm: Communicator) -> None:
        task = experiment.task.share(comm.rank)
        state = method.init(task)
        for t in range(STEPS):
            _, state = await method.gradient(comm, task, state, t)
            if comm.rank == 0:
                times.append(time.process_time())

    simulation_of(experiment).run(take_gradients)
    return median_stretch(times) / NODES


def passes(experiment: Experiment) -> float:
    """The model's forward and backward pass, on batches that are at hand."""
    tasks: list[Any] = [experiment.task.share(rank) for rank in range(NODES)]
    calls = [(*task.initial_model(), task.sample(0, 8, 56)) for task in tasks]
    xs, buffers, _ = zip(*calls, strict=True)
    together = tasks[0].sample_together(tasks, [0] * NODES, 8, 56)
    times = []
    for _ in range(STEPS):
        times.append(time.process_time())
        if experiment.scenario.batch_nodes:
            scores, backward, _ = tasks[0].forward_together(xs, buffers, together)
            backward(scores)
        else:
            for call in calls:
                scores, backward, _ = tasks[0].forward(*call)
                backward(scores)
    return median_stretch(times) / NODES


class WithoutGradient(SeDscgdm):
    async def gradient(self, comm: Communicator, task: Any, state: Any, t: int) -> tuple[Any, Any]:
        await comm.compute(tuple, work=0)
        return state.momentum, state


def show_ceiling(what: str, ways: list[Experiment]) -> None:
    """The gain if sampling and the loss took no time. The update, the gossip and the events go node by node."""
    alone, together = ways
    idle = copy.copy(together)
    idle.scenario = together.scenario.model_copy(update={"algorithm": WithoutGradient().for_steps(STEPS)})
    rounds = [(whole_step(alone), whole_step(idle), passes(together)) for _ in range(ROUNDS)]
    ratio = statistics.median(whole / (rest + shared) for whole, rest, shared in rounds)
    whole, rest, shared = (f"{statistics.median(times) * 1e6:.0f} us" for times in zip(*rounds, strict=True))
    print(f"At best, {what}: {ratio:.3g} ({whole} against {rest} without a gradient and {shared} for the passes)")


def compare(what: str, ways: list[Experiment], timer: Callable[[Experiment], float]) -> None:
    rounds = [list(map(timer, ways)) for _ in range(ROUNDS)]
    alone, together = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(first / second for first, second in rounds)
    detail = f"{alone * 1e6:.0f} us against {together * 1e6:.0f} us a node"
    show_ratio(f"One call a node over batched, {what}", ratio, detail, at_least=TARGET)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            ways = both_ways(Path(folder), model)
            compare(f"{name}, whole step", ways, whole_step)
            compare(f"{name}, gradient with sampling", ways, gradient)
            compare(f"{name}, forward and backward", ways, passes)
            show_ceiling(f"{name}, whole step", ways)
            ways = both_ways(Path(folder), model, "compute.jitter=0.05")
            compare(f"{name}, whole step with 5% jitter", ways, whole_step)


if __name__ == "__main__":
    main()
