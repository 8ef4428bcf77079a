"""The one training loop. Every node runs it, on either backend."""

from contextlib import ExitStack

from netsim.backends import Backend
from netsim.backends.endpoint import Endpoint
from runners.training.coordinators import FreeRunning, Lockstep
from runners.training.experiment import Experiment
from runners.training.mistakes import watching_awaits
from runners.training.node import Node
from runners.training.recorder import Recorder
from runners.training.reporter import Reporter
from runners.training.runtimes import Start


def train(experiment: Experiment, backend: Backend, recorder: Recorder | None, start: Start | None) -> None:
    """Only the process of node 0 has a recorder."""
    scenario, algorithm = experiment.scenario, experiment.scenario.algorithm
    nodes = {rank: Node(experiment, rank) for rank in backend.ranks}
    if start is not None:
        _restore(nodes, start, algorithm.asynchronous)
    kind = FreeRunning if algorithm.asynchronous or algorithm.ends_by_itself else Lockstep
    coordinator = kind(scenario, backend, nodes, recorder, None if start is None else start.header)

    async def run_node(comm: Endpoint) -> None:
        node = nodes[comm.rank]
        if start is not None:
            await backend.catch_up(comm, node.usage)
            if algorithm.asynchronous:
                await node.restart(comm)
        while coordinator.goes_on(node):
            await node.step(comm)
            check_awaits()
            if recorder is not None and comm.rank == 0:
                recorder.reporter.advance(*experiment.task.progress(node.state) or (node.steps, scenario.steps))
        coordinator.evaluate(node, await node.finish(comm))

    with watching_awaits() as check_awaits, ExitStack() as stack:
        if recorder is not None:
            stack.enter_context(recorder.reporter.training())
        if scenario.checkpoint_every != 0:
            stack.enter_context(coordinator.interruption.listening(recorder.reporter if recorder else Reporter()))
        backend.run(run_node, coordinator)
    if recorder is not None:
        recorder.signal = recorder.stopped_by or coordinator.interruption.signal


def _restore(nodes: dict[int, Node], start: Start, asynchronous: bool) -> None:
    for rank, node in nodes.items():
        node.restore(start.states.pop(rank))
    # Without everybody's tape, all go on together from the time of the latest.
    if asynchronous or any(node.usage.tape is None for node in nodes.values()):
        for node in nodes.values():
            node.usage = node.usage._replace(time_s=start.header.time_s, tape=None)
