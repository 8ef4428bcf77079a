"""The one training loop. Every node runs it, on either backend."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from netsim import Communicator
from netsim.backends import Backend, Observation
from runners.experiment import Experiment
from runners.recorder import Recorder


def train(experiment: Experiment, backend: Backend, recorder: Recorder | None) -> None:
    """Only the process of node 0 has a recorder."""
    scenario, workload = experiment.scenario, experiment.workload
    algorithm, steps, eval_every = scenario.algorithm, scenario.steps, scenario.eval_every or scenario.steps
    tasks = {rank: workload.task(rank) for rank in backend.ranks}

    def review(step: int, observation: Observation) -> bool:
        assert recorder is not None
        finite_steps = min(int(shown[0]) for shown in observation.shown)
        return recorder.record(
            step, observation._replace(shown=[shown[1:] for shown in observation.shown]), finite_steps
        )

    async def run_node(comm: Communicator) -> None:
        task = tasks[comm.rank]
        state = algorithm.init(task)
        # Counted on the model's device and read only when observed, so that a GPU is never waited for.
        finite_steps: Any = 0

        def observe(step: int) -> None:
            backend.observe(comm, (np.array(int(finite_steps)), *workload.show(state)), partial(review, step))

        observe(0)
        for step in range(1, steps + 1):
            try:
                state = await algorithm.step(comm, task, state, step - 1)
            except Exception as error:
                error.add_note(f"at step {step}")
                raise
            finite_steps = finite_steps + workload.is_finite(state)
            if recorder is not None and comm.rank == 0:
                recorder.progress.advance_to(step)
            if step % eval_every == 0 or step == steps:
                observe(step)

    with recorder.progress if recorder is not None else nullcontext():
        backend.run(run_node)
