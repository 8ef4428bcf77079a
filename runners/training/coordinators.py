"""When the nodes are evaluated, saved and stopped.

Nodes that go in step are looked at as each passes the same step. Nodes that run freely have no such point, so
they meet, each with its latest state, whenever the furthest has come far enough.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from netsim.backends import EVALUATION, Backend, Halt, Observation
from netsim.backends.endpoint import Endpoint
from runners.checkpoints.files import CheckpointHeader
from runners.checkpoints.states import UnsavableError
from runners.scenario.schema import Scenario
from runners.training.node import Node
from runners.training.recorder import Recorder
from runners.training.signals import Interruption

CHECKPOINT = "checkpoint"


class SavedNode(NamedTuple):
    steps: int
    time_s: float
    problem: str
    """Why it cannot be saved, if so."""
    arrays: tuple[np.ndarray]
    """Its packed state."""


class Pace(ABC):
    """The coordinator of the nodes in one process. Only that of node 0 has a recorder."""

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
        problem, packed = "", b""
        try:
            if node.has_diverged:
                problem = "the run has diverged"
            else:
                packed = node.pack()
        except UnsavableError as error:
            problem = str(error)

        def review(observation: Observation) -> bool:
            assert self._recorder is not None
            saved: list[SavedNode] = observation.records
            step, time_s = max(each.steps for each in saved), max(each.time_s for each in saved)
            if reason := max(each.problem for each in saved):
                self._recorder.saver.pass_over(step, reason)
            else:
                self._recorder.saver.save(step, time_s, [each.arrays[0] for each in saved])
            self._recorder.stopped_by = stopping_for
            return not stopping_for

        record = SavedNode(node.steps, float(node.usage.time_s), problem, (np.frombuffer(packed, np.uint8),))
        self._backend.observe(self._comm(node), record, review, CHECKPOINT)

    def _review_models(self, observation: Observation) -> bool:
        assert self._recorder is not None
        return self._recorder.record(observation)

    def _comm(self, node: Node) -> Endpoint:
        return self._backend.endpoint(node.rank)


class InStep(Pace):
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


class RunningFreely(Pace):
    def goes_on(self, node: Node) -> bool:
        if self._saves:
            node.usage = self._backend.usage(self._comm(node))
        self._backend.meet(bool(self.interruption.signal) or any(self._due(node.steps)))
        return not self._scenario.algorithm.is_done(node.state)

    def decide(self, statuses: list[list[int]]) -> None:
        furthest, signal = np.max(statuses, axis=0).tolist()
        saving, evaluating, ends = self._due(furthest)
        if saving or signal:
            self._saved_step = furthest
            for node in self._nodes.values():
                self._save(node, 0 if ends else signal)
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
