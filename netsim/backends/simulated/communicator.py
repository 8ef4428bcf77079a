"""A simulated node's Communicator. Every message passes through here, so it makes few calls."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from netsim.backends import Usage
from netsim.backends.endpoint import Endpoint, plain_tag
from netsim.backends.simulated.gossip import Channel, FusedGossip
from netsim.backends.simulated.process import Process
from netsim.backends.simulated.transport import Lane, Transport
from netsim.backends.tape import COMPUTE, OBSERVE, RECV, ROUND, SEND, SKIP, Tape
from netsim.collectives import GOSSIP
from netsim.hardware.compute_model import Processor
from netsim.mailbox import Message, Tag
from netsim.payloads import Payload, size_of, snapshot
from netsim.topologies.mixing import Mixing

T = TypeVar("T")


class Cluster(NamedTuple):
    """What the nodes of a simulation share."""

    mixing: Mixing
    transport: Transport
    taping: Literal["this", "any"] | None
    nodes: Sequence[SimulatedCommunicator]
    channels: Sequence[defaultdict[int, Channel]]


class SimulatedCommunicator(Endpoint):
    def __init__(self, rank: int, process: Process, processor: Processor, cluster: Cluster) -> None:
        mixing, self._transport, self._taping, self._nodes, channels = cluster
        super().__init__(rank, mixing)
        self.tape = None if self._taping is None else Tape()
        """Dropped as soon as the node does something that depends on timing."""
        self.process, self._env, self._processor = process, process.env, processor
        self._awaited: tuple[int | None, Tag] | None = None
        self._free_lanes: dict[int, list[_MessageLane]] = {}
        self._fused = FusedGossip(rank, mixing, process, self._transport, channels, self._record_round)
        self.gossip_override = self._fused.gossip

    @property
    def awaited(self) -> tuple[int | None, Tag] | None:
        """The source and the tag of a message that it waits for."""
        return self._awaited or next(((source, GOSSIP) for source in self._fused.awaited_sources()), None)

    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        result = fn(*args)
        if callable(work):
            work = work(result) if self._processor.speed or self._taping == "any" else 0
        if not work >= 0:
            raise ValueError(f"work is a number of floating-point operations, and cannot be {work}")
        if self.tape is not None:
            self.tape.record((COMPUTE, work))
        await self.process.sleep(self._processor.duration(work))
        return result

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        tag = plain_tag(tag)
        if self.tape is not None:
            self.tape.record((RECV, source, tag))
        while (message := self._mailbox.take(source, tag)) is None:
            await self._wait(self._peer(source), tag)
        return message.open()

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        self.tape = None
        return await super().recv_any(tag)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        self.tape = None
        return super().poll(tag)

    def send_blank(self, targets: Sequence[int], tag: Tag, size: int) -> None:
        """Send a message that costs `size` bytes and holds nothing."""
        self._post(tuple, targets, tag, size)
        self.count_sent(size, targets)

    async def play(self, operations: Iterable[Sequence[Any]], observe: Callable[[], None]) -> None:
        """Do what a tape says."""
        for kind, *details in operations:
            if kind == COMPUTE:
                await self.compute(tuple, work=details[0])
            elif kind == SEND:
                self.send_blank(*details)
            elif kind == RECV:
                await self.recv(*details)
            elif kind == ROUND:
                await self._replay_round(*details)
            elif kind == OBSERVE:
                observe()
            else:
                await self._skip(Usage(*json.loads(details[0])))

    def deliver(self, message: Message, time: float) -> None:
        self._mailbox.mark_arrived(message)
        awaited = self._awaited
        if awaited is not None and awaited[1] == message.tag and awaited[0] in (message.source, None):
            self._awaited = None
            self.process.wake(time)

    def _record_round(self, targets: tuple[int, ...], sources: tuple[int, ...], size: int) -> None:
        if self.tape is not None:
            self.tape.record((ROUND, targets, sources, size))
        self.count_sent(size, targets)

    async def _replay_round(self, targets: Sequence[int], sources: Sequence[int], size: int) -> None:
        await self._fused.replay(targets, sources, size)

    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        self._post(_Parcel(snapshot(payload), len(targets)).open, targets, tag, size_of(payload))

    def _post(self, open_payload: Callable[[], Payload], targets: Sequence[int], tag: Tag, size: int) -> None:
        if self.tape is not None:
            self.tape.record((SEND, tuple(targets), tag, size))
        for target in targets:
            self._dispatch(Message(self.rank, tag, open_payload, size), target, self._env.now)

    def _dispatch(self, message: Message, target: int, time: float) -> None:
        receiver, transport = self._nodes[target], self._transport
        free = self._free_lanes.setdefault(target, [])
        lane = free.pop() if free else _MessageLane(transport, self.rank, target)
        lane.message, lane.receiver, lane.free = message, receiver, free
        receiver._mailbox.expect(message)
        transport.carry(lane, message.size, time)

    async def _wait(self, source: int | None, tag: Tag) -> None:
        self._awaited = source, tag
        await self.process.block()

    async def _skip(self, usage: Usage) -> None:
        if self.tape is not None:
            self.tape.record((SKIP, json.dumps(usage[:4])))
        self.process.timeline.go_on_from(usage.seconds, usage.time_s)
        self.count_on_from(usage.bytes_sent_to, usage.messages_sent)
        await self.process.sleep(usage.time_s)


class OverheadCommunicator(SimulatedCommunicator):
    """Spends processor time on messages. `send` cannot wait, so the node does before it next computes or receives."""

    def __init__(self, rank: int, process: Process, processor: Processor, cluster: Cluster) -> None:
        super().__init__(rank, process, processor, cluster)
        self.gossip_override, self._sending_until = None, 0.0

    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        await self._finish_sending()
        return await super().compute(fn, *args, work=work)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        tag = plain_tag(tag)
        if self.tape is not None:
            self.tape.record((RECV, source, tag))
        return (await self._next(self._peer(source), tag)).open()

    def _post(self, open_payload: Callable[[], Payload], targets: Sequence[int], tag: Tag, size: int) -> None:
        if self.tape is not None:
            self.tape.record((SEND, tuple(targets), tag, size))
        for target in self._in_turn(targets):
            self._sending_until = max(self._sending_until, self._env.now) + self._processor.seconds_a_message
            self._dispatch(Message(self.rank, tag, open_payload, size), target, self._sending_until)

    async def _replay_round(self, targets: Sequence[int], sources: Sequence[int], size: int) -> None:
        self.send_blank(targets, GOSSIP, size)
        for source in sources:
            await self.recv(source, GOSSIP)

    async def _next(self, source: int | None, tag: Tag) -> Message:
        await self._finish_sending()
        message = await super()._next(source, tag)
        await self.process.sleep(message.size * self._processor.seconds_a_byte)
        return message

    async def _finish_sending(self) -> None:
        env, timeline = self._env, self.process.timeline
        if self._sending_until > env.now:
            timeline.count_transfers(1, env.now)
            timeline.hold_up(env.now)
            await self.process.sleep(self._sending_until - env.now)
            timeline.release(env.now)
            timeline.count_transfers(-1, env.now)


class _MessageLane(Lane):
    __slots__ = "free", "message", "receiver"
    free: list[_MessageLane]
    """The pair's lanes that are not in use."""
    message: Message
    receiver: SimulatedCommunicator

    def arrive(self, time: float) -> None:
        self.receiver.deliver(self.message, time)
        del self.message
        self.free.append(self)


class _Parcel:
    """One snapshot for all the receivers of a send. Each gets a copy as it reads, and the last the original."""

    __slots__ = "_payload", "_unread"

    def __init__(self, payload: Payload, receivers: int) -> None:
        self._payload = payload
        self._unread = receivers

    def open(self) -> Payload:
        self._unread -= 1
        return snapshot(self._payload) if self._unread else self._payload
