"""A step of the `language` scenario on one node beside a plain torch loop, on one thread and in CPU seconds.

Ours goes through the whole runner. The loop has the same module, AdamW, schedule and clipping, and takes its batch by
one index into a tensor.
"""

import copy
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
from measuring import show_ratio
from stepping import check_same, median_stretch, step_through
from torch import nn

from runners.scenario.loading import load_scenario
from runners.tasks.devices import CPU
from runners.training.experiment import Experiment

STEPS, STRETCH, ROUNDS, TARGET = 60, 10, 5, 1.15


def ours() -> Experiment:
    settings = ["topology.nodes=1", f"steps={STEPS}", f"eval_every={STRETCH}"]
    experiment = Experiment(load_scenario(Path(__file__).parents[1] / "scenarios/language.toml", settings), CPU)
    # Neither side evaluates.
    experiment.task.snapshot = lambda share, state: (state.x,)
    return experiment


def plain_loop(experiment: Experiment) -> tuple[float, torch.Tensor]:
    """On the batches that ours draws. Returns the time of a step and the last weights."""
    share: Any = experiment.task.share(0)
    model, options = copy.deepcopy(experiment.task._flat.module).train(), experiment.scenario.algorithm
    for parameter, values in zip(
        model.parameters(), experiment.task._flat.unflatten(share.initial_model()[0]), strict=True
    ):
        parameter.data = values.clone()
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, (0.9, options.adam_beta2), 1e-8, options.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: options.learning_rate(t) / options.lr)
    windows = torch.from_numpy(share.items.dataset[:].astype("int64"))
    draws = [share.random("batch", t).choice(share.rows, options.batch_size, replace=False) for t in range(STEPS)]
    times = [time.process_time()]
    for step, rows in enumerate(draws, 1):
        batch = windows[rows]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), options.clip_norm)
        optimizer.step()
        schedule.step()
        if step % STRETCH == 0:
            times.append(time.process_time())
    return median_stretch(times) / STRETCH, nn.utils.parameters_to_vector(model.parameters()).detach()


if __name__ == "__main__":
    experiment = ours()
    turns = [(step_through(experiment), *plain_loop(experiment)) for _ in range(ROUNDS)]
    check_same("the transformer", turns[0][0].models[0], turns[0][2], experiment.task.share(0).initial_model()[0], 1e-2)
    own, plain = median(turn[0].seconds for turn in turns), median(turn[1] for turn in turns)
    ratio = median(stepped.seconds / seconds for stepped, seconds, _ in turns)
    detail = f"{own * 1e3:.2f} against {plain * 1e3:.2f} ms"
    show_ratio("A step of the transformer, over a plain torch loop", ratio, detail, at_most=TARGET)
