"""The one training loop, which every node runs on either backend, and when it is evaluated, saved and stopped.

Nodes that go in step are looked at as each passes the same step. Nodes that run freely have no such point, so
they meet, each with its latest state, whenever the furthest has come far enough.
"""

import math
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from netsim.backends import EVALUATION, Backend, Halt, Observation
from netsim.backends.endpoint import Endpoint
from runners.checkpoints.files import CheckpointHeader
from runners.scenario.schema import Scenario
from runners.training.experiment import Experiment
from runners.training.mistakes import watching_awaits
from runners.training.node import Node
from runners.training.recorder import Recorder
from runners.training.reporter import Reporter
from runners.training.runtimes import Start

CHECKPOINT = "checkpoint"
# Open MPI's mpirun passes on SIGUSR1, but after either of the others it kills its ranks within half a second.
STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1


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


class Interruption:
    """Ctrl-C or a scheduler's signal, turned into a request that is heeded between two steps."""

    def __init__(self) -> None:
        self.signal = 0
        """The number of the first signal, once one has come."""

    @contextmanager
    def listening(self, reporter: Reporter) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            # A scheduler and a launcher may each send SIGTERM, so only Ctrl-C insists.
            if self.signal and number == signal.SIGINT:
                raise KeyboardInterrupt
            if not self.signal:
                reporter.interrupted()
            self.signal = self.signal or number

        # Python lets only the main thread handle signals.
        numbers = STOPPING if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


class TrainingCoordinator(ABC):
    """Of the nodes in one process. Only that of node 0 has a recorder."""

    def __init__(
        self,
        scenario: Scenario,
        backend: Backend,
        nodes: dict[int, Node],
        recorder: Recorder | None,
        start: CheckpointHeader | None,
    ) -> None:
        self.interruption = Interruption()
        self._scenario, self._backend, self._nodes, self._recorder = scenario, backend, nodes, recorder
        self._saves = scenario.checkpoint_every != 0
        self._saved_step, self._evaluated_step = (0, -1) if start is None else (start.step, start.evaluated_step)

    @abstractmethod
    def goes_on(self, node: Node) -> bool:
        """Called before each of a node's steps, and after its last."""

    @abstractmethod
    def decide(self, statuses: list[list[int]]) -> None: ...

    def status(self, rank: int) -> list[int]:
        return [self._nodes[rank].steps, self.interruption.signal]

    def evaluate(self, node: Node, state: Any) -> None:
        self._backend.observe(self._comm(node), node.snapshot(state), self._review_models, EVALUATION)

    def _save(self, node: Node, stopping_for: int) -> None:
        """`stopping_for` is the signal that ends the run here, or 0."""

        def review(observation: Observation) -> bool:
            assert self._recorder is not None
            self._recorder.save(observation.records, stopping_for)
            return not stopping_for

        self._backend.observe(self._comm(node), node.save(), review, CHECKPOINT)

    def _review_models(self, observation: Observation) -> bool:
        assert self._recorder is not None
        return self._recorder.record(observation)

    def _comm(self, node: Node) -> Endpoint:
        return self._backend.endpoint(node.rank)


class Lockstep(TrainingCoordinator):
    _last_step: int | None = None
    _signal = 0

    @cached_property
    def _stride(self) -> int:
        """Evaluations and checkpoints fall on its multiples."""
        return math.gcd(self._scenario.eval_every or 0, self._scenario.checkpoint_every or 0)

    def goes_on(self, node: Node) -> bool:
        scenario, step = self._scenario, node.steps
        self._backend.meet(self.interruption.signal != 0 and self._last_step is None)
        ends, stops = step == scenario.steps, step == self._last_step
        if step % self._stride and not (ends or stops):
            return True
        if (
            self._saves
            and step != self._saved_step
            and (ends or stops or _is_multiple(step, scenario.checkpoint_every))
        ):
            node.usage = self._backend.usage(self._comm(node))
            self._save(node, self._signal if stops and not ends else 0)
        if not ends and _is_multiple(step, scenario.eval_every):
            self.evaluate(node, node.state)
        return not ends

    def decide(self, statuses: list[list[int]]) -> None:
        furthest, self._signal = np.max(statuses, axis=0).tolist()
        # The first step that no node can have passed.
        self._last_step = self._last_step or furthest + 1


class FreeRunning(TrainingCoordinator):
    def goes_on(self, node: Node) -> bool:
        if self._saves:
            node.usage = self._backend.usage(self._comm(node))
        self._backend.meet(bool(self.interruption.signal) or any(self._due(node.steps)))
        return not self._scenario.algorithm.is_done(node.state)

    def decide(self, statuses: list[list[int]]) -> None:
        furthest, stopping_for = np.max(statuses, axis=0).tolist()
        saving, evaluating, ends = self._due(furthest)
        if saving or stopping_for:
            self._saved_step = furthest
            for node in self._nodes.values():
                self._save(node, 0 if ends else stopping_for)
        if evaluating:
            self._evaluated_step = furthest
            for node in self._nodes.values():
                self.evaluate(node, node.state)
        if ends:
            raise Halt

    def _due(self, step: int) -> tuple[bool, bool, bool]:
        """Whether a checkpoint, an evaluation and the end are due once a node has come to this step."""
        scenario, ends = self._scenario, step == self._scenario.steps
        saved, evaluated = self._saved_step, self._evaluated_step
        saving = self._saves and step > saved and (ends or _passes(saved, step, scenario.checkpoint_every))
        return saving, ends or _passes(evaluated, step, scenario.eval_every), ends


def _is_multiple(step: int, every: int | None) -> bool:
    return _passes(step - 1, step, every)


def _passes(earlier: int, later: int, every: int | None) -> bool:
    return bool(every and later // every > earlier // every)
