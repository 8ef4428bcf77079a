"""The one training loop. Every node runs it, on either backend."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from netsim import Communicator
from netsim.backends import Backend, Observation
from runners.experiment import Experiment
from runners.recorder import Recorder


def train(experiment: Experiment, backend: Backend, recorder: Recorder | None) -> None:
    """Only the process of node 0 has a recorder."""
    scenario, workload, algorithm = experiment.scenario, experiment.workload, experiment.scenario.algorithm
    tasks = {rank: workload.task(rank) for rank in backend.ranks}

    def review(observation: Observation) -> bool:
        assert recorder is not None
        counts = [shown[0].tolist() for shown in observation.shown]
        diverged_at = min((finite + 1 for taken, finite in counts if finite < taken), default=None)
        models = [shown[1:] for shown in observation.shown]
        return recorder.record(max(counts)[0], observation._replace(shown=models), diverged_at)

    async def run_node(comm: Communicator) -> None:
        task = tasks[comm.rank]
        state, steps = algorithm.init(task), 0
        # Counted on the model's device and read only when observed, so that a GPU is never waited for.
        finite_steps: Any = 0

        def observe() -> None:
            backend.observe(comm, (np.array([steps, int(finite_steps)]), *workload.show(state)), review)

        while steps != scenario.steps and not algorithm.is_done(state):
            if scenario.eval_every and steps % scenario.eval_every == 0:
                observe()
            try:
                state = await algorithm.step(comm, task, state, steps)
            except Exception as error:
                error.add_note(f"at step {steps + 1}")
                raise
            steps += 1
            finite_steps = finite_steps + workload.is_finite(state)
            if recorder is not None and comm.rank == 0:
                recorder.progress.show(*workload.progress(state) or (steps, scenario.steps))
        state = await algorithm.finish(comm, task, state)
        observe()

    with recorder.progress if recorder is not None else nullcontext():
        backend.run(run_node)
