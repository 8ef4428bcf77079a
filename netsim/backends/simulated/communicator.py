"""A simulated node's Communicator. Every message passes through here, so it makes few calls."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from netsim.backends import Usage
from netsim.backends.endpoint import Endpoint, InFlight, plain_tag, unused_tag, used_tag
from netsim.backends.simulated.cuts import Cuts
from netsim.backends.simulated.gossip import Channel, FusedGossip
from netsim.backends.simulated.process import Process
from netsim.backends.simulated.sums import Rendezvous, Strand, Strands
from netsim.backends.simulated.transport import Lane, Transport
from netsim.backends.tape import COMPUTE, HOLD, OBSERVE, RECV, RING, ROUND, SEND, SKIP, START, WAIT, Tape
from netsim.collectives import GOSSIP
from netsim.communicator import Pending, PendingSum, Work
from netsim.hardware.compute_model import Processor
from netsim.hardware.full_size import TRUE_SIZE, Magnifier
from netsim.mailbox import Message, Tag
from netsim.payloads import Payload, snapshot
from netsim.ring import ALL_REDUCE, Seat, background_tag
from netsim.topologies.mixing import Mixing

T = TypeVar("T")


class Cluster(NamedTuple):
    """What the nodes of a simulation share."""

    mixing: Mixing
    transport: Transport
    taping: Literal["this", "any"] | None
    nodes: Sequence[SimulatedCommunicator]
    channels: Sequence[defaultdict[int, Channel]]
    rendezvous: dict[tuple[Tag | None, Sequence[int]], Rendezvous]
    """The all-reduces that some members have yet to start, by tag and members."""
    magnifier: Magnifier


class SimulatedCommunicator(Endpoint):
    def __init__(self, rank: int, process: Process, processor: Processor, cluster: Cluster) -> None:
        mixing, self._transport, self._taping, self._nodes, channels, self._rendezvous, magnifier = cluster
        super().__init__(rank, mixing)
        self.tape = None if self._taping is None else Tape()
        """Dropped as soon as the node does something that depends on timing."""
        self.process, self._env, self._processor = process, process.env, processor
        self._awaited: tuple[int | None, Tag] | None = None
        self._free_lanes: dict[int, list[_MessageLane]] = {}
        self._magnifier = magnifier
        # The plain size is much quicker to find.
        if magnifier is not TRUE_SIZE:
            self._size_of = magnifier.size_of
        self._fused = FusedGossip(rank, mixing, process, self._transport, channels, self._record_round, self._size_of)
        self.gossip_override = self._fused.gossip
        self.strands, self._cuts = Strands(), Cuts()

    @property
    def awaited(self) -> tuple[int | None, Tag] | None:
        """The source and the tag of a message that it waits for."""
        sums = ((each.seat.preceding, background_tag(tag)) for tag, each in self.strands.items() if each.is_awaited)
        return self._awaited or next(((source, GOSSIP) for source in self._fused.awaited_sources()), next(sums, None))

    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        result = fn(*args)
        if callable(work):
            work = work(result) if self._processor.speed or self._taping == "any" else 0
        if not work >= 0:
            raise ValueError(f"work is a number of floating-point operations, and cannot be {work}")
        work = work * self._magnifier.factor
        if steps == 1 and seconds is None:
            await self._spend(work)
        elif 0 <= steps < math.inf and 0 <= (seconds or 0) < math.inf:
            await self._spend(work, *([steps] if seconds is None else [0, seconds]))
        else:
            raise ValueError(f"a computation cannot take {f'{steps} steps' if seconds is None else f'{seconds} s'}")
        return result

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        tag = plain_tag(tag)
        if self.tape is not None:
            self.tape.record((RECV, source, tag))
        while (message := self.mailbox.take(source, tag)) is None:
            await self._wait(self._peer(source), tag)
        return message.open() if message.epoch == self._cuts.epoch else self._cuts.open(message)

    async def sum(self, value: Payload, members: Sequence[int]) -> Payload:
        rendezvous = self._join(value, members, None)
        await self._circle(None if len(members) == self.size else tuple(members), self._magnifier.measure(value))
        return self._total_of(rendezvous)

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        tag = unused_tag(tag, self.strands)
        rendezvous = self._join(value, members, tag)
        self._start_strand(None if len(members) == self.size else members, tag, self._magnifier.measure(value))
        self.strands[tag].rendezvous = rendezvous
        return PendingSum(tag)

    async def finish_sum(self, tag: Tag) -> Payload:
        strand = self.strands[used_tag(tag, self.strands)]
        if self.tape is not None:
            self.tape.record((WAIT, tag))
        if not strand.is_over:
            strand.is_awaited = True
            await self.process.block()
        del self.strands[tag]
        return strand.rendezvous and self._total_of(strand.rendezvous)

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
                await self._spend(*details)
            elif kind == SEND:
                self.send_blank(*details)
            elif kind == RECV:
                await self.recv(*details)
            elif kind == ROUND:
                await self._replay_round(*details)
            elif kind == START:
                self._start_strand(*details)
            elif kind == RING:
                await self._circle(*details)
            elif kind == WAIT:
                await self.finish_sum(*details)
            elif kind == HOLD:
                self._hold(*details)
            elif kind == OBSERVE:
                observe()
            else:
                await self._skip(Usage(*json.loads(details[0])))

    def cross_cut(self) -> Callable[[], InFlight]:
        """Returns what to call once all nodes have passed this checkpoint."""
        epoch = self._cuts.cross({tag: each.rendezvous for tag, each in self.strands.items() if each.rendezvous})
        return lambda: self._cuts.close(epoch, self.mailbox)

    def fill_in(self, in_flight: InFlight) -> None:
        """After a replay up to a checkpoint, give what is still under way its contents."""
        self._cuts.go_on_from(in_flight)
        for tag, total in in_flight.sums.items():
            self.strands[used_tag(tag, self.strands)].rendezvous = Rendezvous((), total)

    def deliver(self, message: Message, time: float) -> None:
        self.mailbox.mark_arrived(message)
        awaited = self._awaited
        if awaited is not None and awaited[1] == message.tag and awaited[0] in (message.source, None):
            self._awaited = None
            self.process.wake(time)

    async def _spend(self, work: float, *price: float) -> None:
        """`price` holds the steps and then the seconds, as far as they are given."""
        if self.tape is not None:
            self.tape.record((COMPUTE, work, *price))
        seconds = self._processor.duration(work, *price)
        if hidden := self._processor.overlap:
            seconds = self.process.overlapping(seconds, None if price and not price[0] else hidden)
        await self.process.sleep(seconds)

    def _open(self, message: Message) -> Payload:
        return self._cuts.open(message)

    def _join(self, value: Payload, members: Sequence[int], tag: Tag | None) -> Rendezvous:
        rendezvous = self._rendezvous.setdefault((tag, members), Rendezvous(members))
        rendezvous.join(self.rank, snapshot(value), self._cuts.epoch)
        if rendezvous.total is not None:
            del self._rendezvous[tag, members]
        return rendezvous

    def _total_of(self, rendezvous: Rendezvous) -> Payload:
        if rendezvous.total is None:
            raise ValueError(f"not all of the nodes {list(rendezvous.members)} gave this all-reduce that group")
        self._cuts.latest_heard = max(self._cuts.latest_heard, rendezvous.epoch)
        return snapshot(rendezvous.total)

    async def _circle(self, members: Sequence[int] | None, parts: Sequence[Sequence[float]]) -> None:
        # One operation on the tape stands for all of its hops.
        tape, self.tape = self.tape, None
        seat = Seat(members or range(self.size), self.rank)
        for size in seat.bytes_sent(parts):
            self.send_blank((seat.following,), ALL_REDUCE, size)
            await self.recv(seat.preceding, ALL_REDUCE)
        if tape is not None:
            tape.record((RING, members and tuple(members), tuple(map(tuple, parts))))
        self.tape = tape

    def _start_strand(self, members: Sequence[int] | None, tag: Tag, parts: Sequence[Sequence[float]]) -> None:
        def send(size: int) -> None:
            receiver = self._nodes[seat.following].strands
            self._dispatch(Message(self.rank, tag, tuple, size), seat.following, self._env.now, receiver)

        if self.tape is not None:
            self.tape.record((START, members and tuple(members), tag, tuple(map(tuple, parts))))
        seat = Seat(members or range(self.size), self.rank)
        sizes = seat.bytes_sent(parts)
        for size in sizes:
            self.count_sent(size, (seat.following,))
        self.strands[tag] = Strand(self.process, seat, tag)
        self.strands[tag].start(sizes, self._processor, send, self.strands.mailbox)

    def _hold(self, source: int, tag: Tag) -> None:
        if self.tape is not None:
            self.tape.record((HOLD, source, tag))
        self.mailbox.put_first(Message(source, tag, tuple))

    def _record_round(self, targets: tuple[int, ...], sources: tuple[int, ...], size: int) -> None:
        if self.tape is not None:
            self.tape.record((ROUND, targets, sources, size))
        self.count_sent(size, targets)

    async def _replay_round(self, targets: Sequence[int], sources: Sequence[int], size: int) -> None:
        await self._fused.replay(targets, sources, size)

    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        self._post(_Parcel(snapshot(payload), len(targets)).open, targets, tag, self._size_of(payload))

    def _post(self, open_payload: Callable[[], Payload], targets: Sequence[int], tag: Tag, size: int) -> None:
        if self.tape is not None:
            self.tape.record((SEND, tuple(targets), tag, size))
        for target in targets:
            message = Message(self.rank, tag, open_payload, size, self._cuts.epoch)
            self._dispatch(message, target, self._env.now, self._nodes[target])

    def _dispatch(self, message: Message, target: int, time: float, receiver: SimulatedCommunicator | Strands) -> None:
        transport, free = self._transport, self._free_lanes.setdefault(target, [])
        lane = free.pop() if free else _MessageLane(transport, self.rank, target)
        lane.message, lane.receiver, lane.free = message, receiver, free
        receiver.mailbox.expect(message)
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

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        tag = plain_tag(tag)
        if self.tape is not None:
            self.tape.record((RECV, source, tag))
        return self._open(await self._next(self._peer(source), tag))

    async def _spend(self, work: float, *price: float) -> None:
        await self._finish_sending()
        await super()._spend(work, *price)

    def _post(self, open_payload: Callable[[], Payload], targets: Sequence[int], tag: Tag, size: int) -> None:
        if self.tape is not None:
            self.tape.record((SEND, tuple(targets), tag, size))
        for target in self._in_turn(targets):
            self._sending_until = max(self._sending_until, self._env.now) + self._processor.seconds_a_message
            message = Message(self.rank, tag, open_payload, size, self._cuts.epoch)
            self._dispatch(message, target, self._sending_until, self._nodes[target])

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
    receiver: SimulatedCommunicator | Strands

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
