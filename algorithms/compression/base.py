"""What a compressor Q is, and the gossip that sends compressed differences with it.

That is Koloskova, Stich and Jaggi's CHOCO-Gossip (ICML 2019). Both ends of a link hold the same estimate of the
sender's value. What the code drops stays in the difference, and is sent later.

    e_ij <- e_ij + Q(x_i - e_ij)    for each target j of node i
    x_i <- x_i + consensus_step * the sum over the sources j of W_ij (e_ji - e_ij)

What one end of a link gains the other loses, so the nodes' mean is kept however poor the estimates are.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from algorithms.annotations import Mixing
from algorithms.descent import Share
from algorithms.tasks import Task
from netsim import Communicator, InputError
from netsim.collectives import GOSSIP
from netsim.faults import Faults
from netsim.options import Choice
from netsim.payloads import Array, Payload, is_tensor, join_parts, parts_of
from netsim.seeding import random_stream
from netsim.views import View

Code: TypeAlias = tuple[np.ndarray, ...]
"""The arrays that cross the network."""
SharedStream: TypeAlias = Callable[[], np.random.Generator]
"""Makes a generator that is the same for the sender and each receiver of a code."""

FlatArrays: TypeAlias = list[np.ndarray]
"""A payload's arrays, flat and on the host, without the empty ones."""
Sent: TypeAlias = list[tuple[list[int], FlatArrays]]
"""The targets' estimates of this node. Those that got the same messages share one, as all do on a static graph."""
Memory: TypeAlias = dict[str, tuple[Sent, dict[int, FlatArrays]]]
"""For each gossip of a step: what was sent, and this node's estimates of its sources."""


class Compression(Choice):
    """Whole values are sent."""

    name = "none"

    def check(self, mixing: Mixing, faults: Faults) -> None:
        """Raises InputError for a graph or a fault that it cannot work with."""

    def around(self, comm: Communicator, task: Task, memory: Memory | None, t: int) -> ChocoView | None:
        """The Communicator for step t, or None to use `comm` itself. `memory` is None at first."""
        return None

    def message_for(self, values: np.ndarray) -> Payload:
        """What is sent for a flat array, to tell its size."""
        return values


class Compressor(Compression):
    consensus_step: Share | None = None
    """How far a node moves towards its neighbours' estimates. If left out, a step that is stable for the kind."""

    @abstractmethod
    def encode(self, values: np.ndarray, stream: SharedStream) -> Code:
        """The values are flat, and at least one. The code's size depends on their count and type alone."""

    @abstractmethod
    def decode(self, code: Code, count: int, stream: SharedStream) -> np.ndarray:
        """What the code keeps of `count` values."""

    @abstractmethod
    def stable_step(self) -> float:
        """The default of `consensus_step`."""

    @property
    def step_size(self) -> float:
        return self.consensus_step or self.stable_step()

    def check(self, mixing: Mixing, faults: Faults) -> None:
        mend = 'or set compression.kind = "none"'
        if faults.erasure:
            raise InputError(
                f"{self.name} compression cannot run with faults.erasure, since a link's two ends would never again "
                f"agree on what was sent. Use network.loss, which sends a lost message again, {mend}"
            )
        if (asked := list(faults.asked())) and not mixing.symmetric:
            raise InputError(
                f"{self.name} compression cannot run with faults.{asked[0]} on a directed graph. "
                f"Use an undirected [topology], {mend}"
            )

    def around(self, comm: Communicator, task: Task, memory: Memory | None, t: int) -> ChocoView:
        return ChocoView(comm, self, task.seed, memory, t)

    def message_for(self, values: np.ndarray) -> Payload:
        return self.encode(values, lambda: np.random.default_rng(0))


class ChocoView(View):
    """One node's network in step t. It leaves the memory that it is given unchanged."""

    def __init__(self, inner: Communicator, compressor: Compressor, seed: int, memory: Memory | None, t: int) -> None:
        super().__init__(inner)
        self.gossip_override = self._gossip
        self.memory = dict(memory or {})
        self._compressor, self._seed, self._t = compressor, seed, t
        self._gossips = 0

    async def _gossip(self, value: Payload, round: int) -> Payload:
        self._gossips += 1
        parts = [_flat_on_host(part) for part in parts_of(value) if part.nbytes]
        key = f"{self._gossips}: " + ", ".join(f"{len(part)} {part.dtype.char}" for part in parts)
        sent, heard = self.memory.get(key, ([], {}))
        weights, targets = self.neighbours(round)
        zeros = [np.zeros_like(part) for part in parts]

        sent, heard = self._send(parts, sent, targets, zeros), dict(heard)
        own = {target: estimate for group, estimate in sent for target in group}
        pull = zeros
        for source, weight in weights.items():
            if source != self.rank:
                heard[source] = self._add_decoded(heard.get(source, zeros), await self.recv(source, GOSSIP))
                # On a directed graph a source need not be a target, and all of a round's targets share an estimate.
                mine = own[source if source in targets else targets[0]] if targets else parts
                pull = [total + weight * (a - b) for total, a, b in zip(pull, heard[source], mine, strict=True)]
        self.memory[key] = sent, heard

        moved = (part + self._compressor.step_size * total for part, total in zip(parts, pull, strict=True))
        mixed = [_shaped_like(part, next(moved)) if part.nbytes else part for part in parts_of(value)]
        return join_parts(mixed, isinstance(value, tuple))

    def _send(self, parts: FlatArrays, sent: Sent, targets: tuple[int, ...], zeros: FlatArrays) -> Sent:
        due = set(targets)
        strangers = sorted(due.difference(*(group for group, _ in sent)))
        updated: Sent = []
        for group, estimate in [*sent, (strangers, zeros)]:
            if idle := [target for target in group if target not in due]:
                updated.append((idle, estimate))
            if active := [target for target in group if target in due]:
                codes = (
                    self._compressor.encode(part - known, self._stream(index))
                    for index, (part, known) in enumerate(zip(parts, estimate, strict=True))
                )
                message = tuple(array for code in codes for array in code)
                self.send(message, active, GOSSIP)
                updated.append((active, self._add_decoded(estimate, message)))
        return updated

    def _add_decoded(self, estimate: FlatArrays, message: Code) -> FlatArrays:
        each = len(message) // max(len(estimate), 1)
        return [
            known + self._compressor.decode(message[index * each :][:each], len(known), self._stream(index))
            for index, known in enumerate(estimate)
        ]

    def _stream(self, part: int) -> SharedStream:
        return partial(random_stream, self._seed, f"compression {self._gossips} {part}", step=self._t)


def _flat_on_host(array: Array) -> np.ndarray:
    return np.ravel(array.detach().cpu().numpy() if is_tensor(array) else array)


def _shaped_like(array: Array, flat: np.ndarray) -> Array:
    shaped = flat.reshape(tuple(array.shape))
    return array.new_tensor(shaped) if is_tensor(array) else shaped.astype(array.dtype, copy=False)
