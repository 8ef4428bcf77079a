"""The training loop that every node runs on either backend, and when it is evaluated, saved and stopped.

Nodes that go in step are looked at as each passes the same step. Nodes that run freely have no such point, so
they meet, each with its latest state, whenever the furthest has come far enough.
"""

import math
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from netsim.backends import CHECKPOINT, EVALUATION, Backend, Halt, Observation, Review
from netsim.backends.endpoint import Endpoint, InFlight
from runners.common.signals import STOPPING, handling
from runners.training.experiment import Experiment
from runners.training.node import Node, NodeSnapshot, watching_awaits
from runners.training.recorder import Recorder
from runners.training.reporter import Reporter
from runners.training.runtimes import Start


def train(
    experiment: Experiment,
    backend: Backend,
    recorder: Recorder | None,
    start: Start | None,
    abandoned: "Loop | None" = None,
) -> None:
    """Only the process of node 0 has a recorder. What an `abandoned` loop has recorded is not recorded again."""
    algorithm = experiment.scenario.algorithm
    kind = FreeRunningLoop if algorithm.asynchronous or algorithm.ends_by_itself else LockstepLoop
    loop = kind(experiment, backend, recorder, start)
    if abandoned is not None:
        loop.saved_step, loop.recorded_step = abandoned.saved_step, abandoned.recorded_step
        loop._signal = abandoned._signal
    loop.run()


class Loop:
    """Of the nodes in one process."""

    def __init__(self, experiment: Experiment, ranks: range, recorder: Recorder | None, start: Start | None) -> None:
        self._scenario, self._task = experiment.scenario, experiment.task
        self._recorder, self._resumes = recorder, start is not None
        self._reporter = recorder.reporter if recorder else Reporter()
        self._nodes = {rank: Node(experiment, rank) for rank in ranks}
        self._saves = self._scenario.checkpoint_every != 0
        self._holds = self._saves and self._scenario.stop.is_set
        """Any evaluation may be the last, and by the time that is known the fast nodes have gone on."""
        self.saved_step, self._evaluated_step = 0, -1
        self.recorded_step = -1
        """Up to here, a loop that was abandoned has written the metrics."""
        self._replayed_times: list[float] = []
        self._own_states, self._scored = experiment.own_states, dict[tuple[int, int], Any]()
        """The latter by rank and step, until it is known whether the run ends there."""
        self._signal = 0
        """Ctrl-C or a scheduler's, once one has come. It is heeded between two steps."""
        if start is not None:
            self._restore(start)

    @contextmanager
    def _running(self) -> Iterator[None]:
        recording = nullcontext() if self._recorder is None else self._recorder.recording()
        with recording, self._reporter.training(), self._listening():
            yield
        if self._recorder is not None:
            self._recorder.signal = self._recorder.stopped_by or self._signal

    def _evaluating(self, observation: Observation) -> bool:
        if self._recorder is None:
            return True
        scored = {rank: self._scored.pop((rank, observation.records[rank].steps), None) for rank in self._nodes}
        goes_on = self._recorder.record(observation)
        if not goes_on and self._scenario.evaluate_nodes:
            self._own_states.update(scored)
        return goes_on

    def _snapshot(self, node: Node, state: Any) -> NodeSnapshot:
        snapshot = node.snapshot(state)
        if self._recorder is not None and node.rank in self._own_states and node.steps > self.recorded_step:
            self._scored[node.rank, node.steps] = self._own_states[node.rank]
        return snapshot

    def _replaying(self, observation: Observation) -> bool:
        self._replayed_times.append(float(observation.time_s))
        return True

    def _retime(self) -> None:
        """A fast node's further steps share links with a slow node's last, so extending a run delays its last rows."""
        if self._replayed_times and self._recorder is not None and self.recorded_step < 0:
            self._recorder.retime(self._replayed_times)

    def _saving(self, stopping_for: int) -> Review:
        """`stopping_for` is the signal that ends the run here, or 0."""
        return lambda observation: self._recorder is None or self._recorder.save(observation.records, stopping_for)

    def _holding(self, observation: Observation) -> bool:
        return self._recorder is None or self._recorder.hold(observation)

    def _restore(self, start: Start) -> None:
        self.saved_step, self._evaluated_step = start.header.step, start.header.evaluated_step
        for rank, node in self._nodes.items():
            node.restore(start.states.pop(rank))
        # Without everybody's tape, all go on together from the time of the latest.
        if self._scenario.algorithm.asynchronous or any(node.usage.tape is None for node in self._nodes.values()):
            for node in self._nodes.values():
                node.usage = node.usage._replace(time_s=start.header.time_s, tape=None)

    @contextmanager
    def _listening(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            # A scheduler and a launcher may each send SIGTERM, so only Ctrl-C insists.
            if self._signal and number == signal.SIGINT:
                raise KeyboardInterrupt
            if not self._signal:
                self._signal = number
                self._reporter.interrupted()

        # Python lets only the main thread handle signals.
        numbers = STOPPING if self._saves and threading.current_thread() is threading.main_thread() else ()
        with handling(note, *numbers):
            yield


class NodeLoop(Loop, ABC):
    """Each node runs its own program on a backend, whose Coordinator this is."""

    def __init__(
        self, experiment: Experiment, backend: Backend, recorder: Recorder | None, start: Start | None
    ) -> None:
        super().__init__(experiment, backend.ranks, recorder, start)
        self._backend = backend

    def run(self) -> None:
        with watching_awaits() as self._check_awaits, self._running():
            self._backend.run(self._run_node, self)

    async def _run_node(self, comm: Endpoint) -> None:
        node = self._nodes[comm.rank]
        if self._resumes:
            await self._catch_up(comm, node)
            node.in_flight = InFlight()
            if self._scenario.algorithm.asynchronous:
                await node.restart(comm)
        while self._goes_on(node):
            await node.step(comm)
            self._check_awaits()
            if comm.rank == 0:
                self._reporter.advance(*self._task.progress(node.state) or (node.steps, self._scenario.steps))
        self._evaluate(node, await node.finish(comm))

    async def _catch_up(self, comm: Endpoint, node: Node) -> None:
        await self._backend.catch_up(comm, node.usage, node.in_flight, lambda _: True)

    @abstractmethod
    def _goes_on(self, node: Node) -> bool:
        """Called before each of a node's steps, and after its last."""

    @abstractmethod
    def decide(self, statuses: list[list[int]]) -> None: ...

    def status(self, rank: int) -> list[int]:
        return [self._nodes[rank].steps, self._signal]

    def _evaluate(self, node: Node, state: Any) -> None:
        review = self._evaluating if node.steps > self.recorded_step else lambda _: True
        self._backend.observe(
            self._backend.endpoint(node.rank), lambda: self._snapshot(node, state), review, EVALUATION
        )


class LockstepLoop(NodeLoop):
    _last_step: int | None = None
    _stopping_for = 0
    _caught_up = 0

    async def _catch_up(self, comm: Endpoint, node: Node) -> None:
        await self._backend.catch_up(comm, node.usage, node.in_flight, self._replaying)
        self._caught_up += 1
        if self._caught_up == len(self._nodes):
            self._retime()

    @cached_property
    def _stride(self) -> int:
        """Evaluations and checkpoints fall on its multiples."""
        return math.gcd(self._scenario.eval_every or 0, self._scenario.checkpoint_every or 0)

    def _goes_on(self, node: Node) -> bool:
        scenario, step = self._scenario, node.steps
        self._backend.meet(self._signal != 0 and self._last_step is None)
        ends, stops = step == scenario.steps, step == self._last_step
        if step % self._stride and not (ends or stops):
            return True
        is_due = ends or stops or is_multiple(step, scenario.checkpoint_every)
        evaluates = not ends and is_multiple(step, scenario.eval_every)
        if ((self._saves and is_due) or (self._holds and evaluates)) and step > self.saved_step:
            node.usage = self._backend.usage(comm := self._backend.endpoint(node.rank))
            saving = self._saving(self._stopping_for if stops and not ends else 0)
            self._backend.cut(comm, node.save(), saving if is_due else self._holding)
        if evaluates:
            self._evaluate(node, node.state)
        return not ends

    def decide(self, statuses: list[list[int]]) -> None:
        furthest, self._stopping_for = np.max(statuses, axis=0).tolist()
        # The first step that no node can have passed, and that an abandoned loop has not saved.
        self._last_step = self._last_step or max(furthest, self.saved_step) + 1


class FreeRunningLoop(NodeLoop):
    def _goes_on(self, node: Node) -> bool:
        if self._saves:
            node.usage = self._backend.usage(self._backend.endpoint(node.rank))
        self._backend.meet(bool(self._signal) or any(self._due(node.steps)))
        return not self._scenario.algorithm.is_done(node.state)

    def decide(self, statuses: list[list[int]]) -> None:
        furthest, stopping_for = np.max(statuses, axis=0).tolist()
        saving, evaluating, ends = self._due(furthest)
        is_due = saving or bool(stopping_for)
        if is_due or (self._holds and evaluating and furthest > self.saved_step):
            self.saved_step = furthest if is_due else self.saved_step
            review = self._saving(0 if ends else stopping_for) if is_due else self._holding
            for node in self._nodes.values():
                # Nodes that run freely have no common cut, so the messages in flight are lost. They still count.
                now = self._backend.usage(comm := self._backend.endpoint(node.rank))
                node.usage = node.usage._replace(bytes_sent_to=now.bytes_sent_to, messages_sent=now.messages_sent)
                self._backend.observe(comm, node.save()(InFlight()), review, CHECKPOINT)
        if evaluating:
            self._evaluated_step = furthest
            for node in self._nodes.values():
                self._evaluate(node, node.state)
        if ends:
            raise Halt

    def _due(self, step: int) -> tuple[bool, bool, bool]:
        """Whether a checkpoint, an evaluation and the end are due once a node has come to this step."""
        scenario, ends = self._scenario, step == self._scenario.steps
        saved, evaluated = self.saved_step, self._evaluated_step
        saving = self._saves and step > saved and (ends or _passes(saved, step, scenario.checkpoint_every))
        return saving, ends or _passes(evaluated, step, scenario.eval_every), ends


def is_multiple(step: int, every: int | None) -> bool:
    return _passes(step - 1, step, every)


def _passes(earlier: int, later: int, every: int | None) -> bool:
    return bool(every and later // every > earlier // every)
