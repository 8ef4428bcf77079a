"""Gossip as one operation, since most simulated messages are gossip's.

It has the messages, the times and the bits of `gossip` on `send` and `recv`. But a node wakes once, when its last
message is there, and all receivers read one snapshot, which is weighted already where their weights agree.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netsim.backends.simulated.process import Process
from netsim.backends.simulated.transport import Lane, Transport
from netsim.payloads import Payload, is_plain, snapshot
from netsim.topologies.mixing import Mixing


class Channel:
    """One node's gossip to another."""

    __slots__ = "free", "target", "unread", "waiter"

    def __init__(self, target: int) -> None:
        self.target = target
        self.unread: list[_RoundLane] = []
        self.free: list[_RoundLane] = []
        self.waiter: FusedGossip | None = None


class _RoundLane(Lane):
    __slots__ = "arrived", "channel", "is_weighted", "payload"
    arrived: bool
    channel: Channel
    is_weighted: bool
    payload: Payload

    def arrive(self, time: float) -> None:
        self.arrived, channel = True, self.channel
        if (waiter := channel.waiter) is not None and channel.unread[0] is self:
            channel.waiter = None
            waiter.missing -= 1
            if not waiter.missing:
                waiter.process.wake(time)


class Plan(NamedTuple):
    """What a node does in a round."""

    targets: tuple[int, ...]
    sources: tuple[int, ...]
    outgoing: tuple[Channel, ...]
    incoming: tuple[Channel, ...]
    terms: tuple[tuple[Channel | None, float], ...] = ()
    """The sum, in rank order. None stands for the node's own value."""
    common_weight: float | None = None
    """The weight that all targets give this node, if it is the same."""
    keeps_as_much: bool = False
    """Whether that is also its own weight, in single precision."""


class FusedGossip:
    """One node's side of it. All nodes share `channels`, which are by target and then by source.

    `record` is told each round's targets, sources and bytes.
    """

    __slots__ = "_channels", "_mixing", "_plans", "_rank", "_record", "_size_of", "_transport", "missing", "process"

    def __init__(
        self,
        rank: int,
        mixing: Mixing,
        process: Process,
        transport: Transport,
        channels: Sequence[defaultdict[int, Channel]],
        record: Callable[[tuple[int, ...], tuple[int, ...], int], None],
        size_of: Callable[[Payload], int],
    ) -> None:
        self._rank, self._mixing, self.process, self._transport = rank, mixing, process, transport
        self._channels, self._record, self._size_of = channels, record, size_of
        self._plans: dict[int, Plan] = {}
        self.missing = 0

    async def gossip(self, value: Payload, round: int) -> Payload:
        plan = self._plans.get(round % self._mixing.period) or self._plan(round)
        weight, size = plan.common_weight, self._size_of(value)
        own = None
        if weight is not None and is_plain(value):
            shared = value * weight
            if plan.keeps_as_much and value.itemsize == 4:
                own = shared
        else:
            shared = snapshot(value)
            if isinstance(value, tuple):
                value, shared = _Parts(value), _Parts(shared)
            if weight is not None:
                shared *= weight
        if self._start(plan, shared, size):
            await self.process.block()
        total, terms = None, 0
        for channel, weight in plan.terms:
            if channel is None:
                term = value * weight if own is None else own
            else:
                lane = channel.unread.pop(0)
                term = lane.payload if lane.is_weighted else lane.payload * weight
                lane.payload = None
                channel.free.append(lane)
            # The first term may be shared with other receivers.
            total = term if not terms else total + term if terms == 1 else operator.iadd(total, term)
            terms += 1
        if terms == 1:
            total = snapshot(total)
        return tuple(total) if isinstance(total, tuple) else total

    async def replay(self, targets: Sequence[int], sources: Sequence[int], size: int) -> None:
        """A round of messages that cost `size` bytes and hold nothing."""
        plan = self._between(tuple(targets), tuple(sources))
        if self._start(plan, None, size):
            await self.process.block()
        for channel in plan.incoming:
            channel.free.append(channel.unread.pop(0))

    def awaited_sources(self) -> list[int]:
        return [source for source, channel in self._channels[self._rank].items() if channel.waiter]

    def _start(self, plan: Plan, shared: Payload, size: int) -> int:
        """Send, and return how many messages are still to arrive."""
        transport, now, is_weighted = self._transport, self.process.env.now, plan.common_weight is not None
        self._record(plan.targets, plan.sources, size)
        for channel in plan.outgoing:
            lane = channel.free.pop() if channel.free else _RoundLane(transport, self._rank, channel.target)
            lane.channel, lane.payload, lane.is_weighted = channel, shared, is_weighted
            lane.arrived = False
            channel.unread.append(lane)
            transport.carry(lane, size, now)
        for channel in plan.incoming:
            if not (channel.unread and channel.unread[0].arrived):
                channel.waiter = self
                self.missing += 1
        return self.missing

    def _plan(self, round: int) -> Plan:
        rank, mixing = self._rank, self._mixing
        weights, targets = mixing.neighbours(rank, round)
        given = {mixing.neighbours(target, round).weights[rank] for target in targets}
        common = given.pop() if len(given) == 1 else None
        plan = self._between(targets, tuple(source for source in weights if source != rank))._replace(
            terms=tuple((self._channels[rank].get(source), weight) for source, weight in weights.items()),
            common_weight=common,
            keeps_as_much=bool(common and np.float32(common) == np.float32(weights.get(rank, 0))),
        )
        if mixing.repeats:
            self._plans[round % mixing.period] = plan
        return plan

    def _between(self, targets: tuple[int, ...], sources: tuple[int, ...]) -> Plan:
        outgoing = tuple(self._channels[target][self._rank] for target in targets)
        return Plan(targets, sources, outgoing, tuple(self._channels[self._rank][source] for source in sources))


class _Parts(tuple[Any, ...]):
    """A tuple of arrays with an array's arithmetic."""

    def __mul__(self, weight: Any) -> _Parts:
        return _Parts(part * weight for part in self)

    def __add__(self, other: Any) -> _Parts:
        return _Parts(part + term for part, term in zip(self, other, strict=True))
