"""The one training loop. Every node runs it, on either backend."""

from contextlib import ExitStack
from typing import NamedTuple

from netsim.backends import Backend
from netsim.backends.endpoint import Endpoint
from runners.checkpoints.files import CheckpointHeader
from runners.training.coordinators import InStep, RunningFreely
from runners.training.experiment import Experiment
from runners.training.node import Node
from runners.training.recorder import Recorder
from runners.training.slips import watching_awaits


class Start(NamedTuple):
    """Where a resumed run goes on, with the packed states of the nodes in this process."""

    about: CheckpointHeader
    states: dict[int, bytes]


def train(experiment: Experiment, backend: Backend, recorder: Recorder | None, start: Start | None) -> None:
    """Only the process of node 0 has a recorder."""
    scenario, algorithm = experiment.scenario, experiment.scenario.algorithm
    nodes = {rank: Node(experiment, rank) for rank in backend.ranks}
    if start is not None:
        _restore(nodes, start, algorithm.asynchronous)
    pace_class = RunningFreely if algorithm.asynchronous or algorithm.ends_by_itself else InStep
    pace = pace_class(scenario, backend, nodes, recorder, None if start is None else start.about)

    async def run_node(comm: Endpoint) -> None:
        node = nodes[comm.rank]
        if start is not None:
            await backend.catch_up(comm, node.usage)
            if algorithm.asynchronous:
                await node.restart(comm)
        while pace.goes_on(node):
            await node.step(comm)
            check_awaits()
            if recorder is not None and comm.rank == 0:
                recorder.progress.show(*experiment.workload.progress(node.state) or (node.steps, scenario.steps))
        pace.evaluate(node, await node.finish(comm))

    with watching_awaits() as check_awaits, ExitStack() as stack:
        if recorder is not None:
            stack.enter_context(recorder.progress)
        if scenario.checkpoint_every != 0:
            stack.enter_context(pace.interruption.listening(speak=recorder is not None))
        backend.run(run_node, pace)
    if recorder is not None:
        recorder.signal = recorder.stopped_by or pace.interruption.signal


def _restore(nodes: dict[int, Node], start: Start, asynchronous: bool) -> None:
    for rank, node in nodes.items():
        node.restore(start.states.pop(rank))
    # Without everybody's tape, all go on together from the time of the latest.
    if asynchronous or any(node.usage.tape is None for node in nodes.values()):
        for node in nodes.values():
            node.usage = node.usage._replace(time_s=start.about.time_s, tape=None)
