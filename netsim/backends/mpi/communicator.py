"""The Communicator on non-blocking MPI messages.

Whenever a rank is in here, it starts to receive every message that has been announced to it, not only the
one that it waits for. So all transfers run at once, as they do in the simulator, and none can deadlock.
A rank does not wait for its own sends, which would cost a round trip where one way will do.
"""

import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI

from netsim.backends.endpoint import OUT_OF_STEP, Endpoint, InFlight, plain_tag, unused_tag, used_tag
from netsim.backends.mpi.progress import CALL_EVERY_S, ProgressThread
from netsim.backends.mpi.reduction import Reduction, can_reduce
from netsim.backends.mpi.wire import Wire
from netsim.backends.timeline import Timeline
from netsim.collectives import gossip_by_messages
from netsim.communicator import Pending, PendingSum, Work
from netsim.mailbox import Message, Tag
from netsim.payloads import Array, Payload, is_tensor, join_parts, measure, parts_of, size_of
from netsim.ring import RingSum, Seat, background_tag, ring_all_reduce
from netsim.topologies.mixing import Mixing

T = TypeVar("T")

HEADER_TAG, CHUNK_TAG = 0, 1
NAP_S = 2e-4
# Naps would double a small message's latency, so the first millisecond or so of a wait only gives way to others.
LOOKS_BEFORE_NAPPING = 16
# A transfer that outlasts this many looks is on a slow link, where the sockets' buffers bridge a nap.
LOOKS_AT_A_TRANSFER = 200
# A probe may miss a message that has long arrived, and merely start the library fetching it.
LOOKS_A_POLL = 4
# Below this, the compiled sum saves too little to repay its loading.
LARGE_VALUE_BYTES = 2**19
# With more than either in flight to one rank, the next send to it waits. Two messages of any size may be.
MOST_SENDS, MOST_BYTES = 256, 2**25
# Only a large message, and every so many small ones, asks for a receipt: on a thin link receipts cost time.
RECEIPT_BYTES, RECEIPT_EVERY = 2**16, 64
# The progress thread costs a short computation too much, so that has it only while something is in flight.
LONG_COMPUTATION_S = 0.005
SENT_AT = struct.Struct("d")
TAKING_IN = "for its messages to be taken in"


class Wait(NamedTuple):
    """What a rank waits for. Each wait is one object, however long it lasts."""

    what: str
    since: float
    """By time.monotonic."""


class Send(NamedTuple):
    """To one rank. A request keeps its buffer alive until it completes."""

    announcement: MPI.Request
    chunks: list[MPI.Request]
    size: int


class BackgroundRing(RingSum):
    """It sums in host memory, since the progress thread drives it, and that has not chosen the rank's GPU."""

    def __init__(self, value: Payload, members: Sequence[int], rank: int) -> None:
        self._devices = [part.device if is_tensor(part) else None for part in parts_of(value)]
        parts = [part.cpu() if is_tensor(part) else part for part in parts_of(value)]
        super().__init__(join_parts(parts, isinstance(value, tuple)), members, rank)

    def result(self) -> Payload:
        places = zip(parts_of(self.total), self._devices, strict=True)
        parts = [part if device is None else part.to(device) for part, device in places]
        return join_parts(parts, isinstance(self.total, tuple))


class Stopwatch:
    """Wall time that can be stopped, and starts so."""

    def __init__(self) -> None:
        self._stopped_at: float | None = 0.0
        self._origin = 0.0

    def now(self) -> float:
        return time.perf_counter() - self._origin if self._stopped_at is None else self._stopped_at

    def stop(self) -> float:
        self._stopped_at = self.now()
        return self._stopped_at

    def go_on_from(self, seconds: float) -> None:
        self._origin, self._stopped_at = time.perf_counter() - seconds, None


class MpiCommunicator(Endpoint):
    """`polite` ranks sleep while they wait, which helps where ranks outnumber cores, and else costs latency."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        mixing: Mixing,
        wire: Wire,
        polite: bool,
        most_spans: int = 0,
        native_all_reduce: bool = False,
    ) -> None:
        super().__init__(comm.rank, mixing)
        self.while_waiting: Callable[[Wait], None] = lambda wait: None
        """Called over and over in every wait. It may use this communicator, and may end the wait by raising."""
        self.clock = Stopwatch()
        self.timeline = Timeline(most_spans)
        self._comm = comm.Dup()
        self._wire = wire
        self._polite, self._idle_looks = polite, 0
        self._status = MPI.Status()
        self._waiting = Wait("", 0.0)
        self._sends: dict[int, deque[Send]] = {}
        """Those in flight, by target."""
        self.posted, self.arrived = [0] * comm.size, [0] * comm.size
        """How many messages this rank has sent to each, and how many of each are here."""
        self._rings: dict[Tag, BackgroundRing] = {}
        """The all-reduces that it has started and not yet waited for."""
        self._computed_s = 0.0
        self._flowing = 0
        """The targets that have begun to take one in."""
        self._reducing = False
        host = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.sharing_memory = set(host.allgather(self.rank))
        host.Free()
        # Another thread has not chosen this rank's GPU, and a script may have started MPI without threads.
        has_threads = MPI.Query_thread() >= MPI.THREAD_SERIALIZED and not wire.reads_a_gpu
        self._thread = ProgressThread(self.progress) if has_threads and comm.size > 1 else None
        self._receiving: list[tuple[Message, list[MPI.Request], float]] = []
        self._looked_at = 0.0
        self.transits: dict[int, tuple[float, int]] = {}
        """By source: the seconds that some of its messages were on their way, and how many those were."""
        self._native_all_reduce = native_all_reduce

    def expect_values(self, size: int) -> None:
        """Get ready to gossip values of this many bytes in host memory. Call it before the clock starts."""
        if size >= LARGE_VALUE_BYTES:
            from netsim.backends.mpi.large_gossip import sum_in_one_pass

            self.gossip_override = partial(gossip_by_messages, self, summing=sum_in_one_pass)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        for _ in range(LOOKS_A_POLL):
            self.progress()
        return super().poll(tag)

    @contextmanager
    def lend(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> Iterator[None]:
        targets = self._peers(to)
        # Between ranks that share memory, the snapshot would take longer than the wait.
        if not (targets and self.sharing_memory.issuperset(targets)):
            self.send(payload, targets, tag)
            yield
            return
        reading = self._post(payload, targets, plain_tag(tag), lent=True)
        self.count_sent(size_of(payload), targets)
        yield
        self._hold_until(lambda: MPI.Request.Testall(reading), TAKING_IN)

    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        if self._thread is None:
            # A send that was left half done would stall its receiver.
            self._hold_until(lambda: not self._flowing, TAKING_IN)
            return fn(*args)
        if (started := self.clock.now()) - self._looked_at > CALL_EVERY_S:
            self.progress()
        is_moving = (
            self._rings or self._receiving or any(each.chunks for sends in self._sends.values() for each in sends)
        )
        result = self._thread.beside(fn, *args) if is_moving or self._computed_s > LONG_COMPUTATION_S else fn(*args)
        self._computed_s = max(self.clock.now() - started, self._computed_s / 2)
        return result

    async def sum(self, value: Payload, members: Sequence[int]) -> Payload:
        if self._native_all_reduce and len(members) == self.size and can_reduce(value):
            return self._all_reduce_natively(value)
        return await ring_all_reduce(self, value, members)

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        tag = unused_tag(tag, self._rings)
        ring = self._rings[tag] = BackgroundRing(value, members, self.rank)
        self._count_ring(ring, value)
        self._pass_on(ring, tag)
        self.progress()
        return PendingSum(tag)

    async def finish_sum(self, tag: Tag) -> Payload:
        ring = self._rings[used_tag(tag, self._rings)]
        self._hold_until(lambda: ring.is_done, f"for tag {background_tag(tag)!r} from rank {ring.preceding}")
        return self._rings.pop(tag).result()

    def in_flight(self) -> InFlight:
        """Once no message is on its way anywhere."""
        if not all(ring.is_done for ring in self._rings.values()):
            return InFlight(problem=OUT_OF_STEP)
        messages = [(message.source, message.tag, message.peek()) for message in self.mailbox.unread()]
        return InFlight(messages, {tag: ring.total for tag, ring in self._rings.items()})

    def fill_in(self, in_flight: InFlight) -> None:
        for source, tag, payload in reversed(in_flight.messages):
            self.mailbox.put_first(message := Message(source, tag, tuple))
            message.hold(payload)
        self._rings = {tag: BackgroundRing(total, [self.rank], self.rank) for tag, total in in_flight.sums.items()}

    def close(self) -> None:
        """Return once every rank is here and has sent all, taking in what was never asked for meanwhile."""
        # Until then, another rank may wait for an all-reduce that this one has only started.
        everyone = self._comm.Ibarrier()
        while not everyone.Test():
            self.work_or_nap()
        self._rings.clear()
        posted, due = np.array(self.posted), np.zeros(1, int)
        counting = self._comm.Ireduce_scatter_block(posted, due)
        while not counting.Test() or sum(self.arrived) < due[0] or self._sends:
            self.work_or_nap()
        if self._thread is not None:
            self._thread.close()
        self._comm.Free()

    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        self._post(payload, targets, tag, lent=False)

    def _post(self, payload: Payload, targets: list[int], tag: Tag, lent: bool) -> list[MPI.Request]:
        """Returns the requests that read the payload's bytes."""
        # A GPU's queued work is computing, and taking the snapshot is sending.
        self._wire.synchronize()
        if self._sends:
            self._hold_until(lambda: all(map(self._has_room, targets)), TAKING_IN)
        self.timeline.count_transfers(1, now := self.clock.now())
        self.timeline.hold_up(now)
        reading = self._launch(payload, targets, tag, lent)
        self.progress()
        self.timeline.release(now := self.clock.now())
        self.timeline.count_transfers(-1, now)
        return reading

    def _launch(self, payload: Payload, targets: list[int], tag: Tag, lent: bool) -> list[MPI.Request]:
        sent_at = SENT_AT.pack(self.clock.now())
        header, chunks = self._wire.pack(payload, tag, lent)
        header += sent_at
        reading, size = [], size_of(payload)
        for target in self._in_turn(targets):
            self.posted[target] += 1
            # In synchronous mode, the request completes only once the receiver knows of the message.
            wants_receipt = size >= RECEIPT_BYTES or self.posted[target] % RECEIPT_EVERY == 0
            announcement = (self._comm.Issend if wants_receipt else self._comm.Isend)(header, target, HEADER_TAG)
            requests = [self._comm.Isend([chunk, MPI.BYTE], target, CHUNK_TAG) for chunk in chunks]
            self._sends.setdefault(target, deque()).append(Send(announcement, requests, size))
            reading += requests
        return reading

    def _pass_on(self, ring: RingSum, tag: Tag) -> None:
        if not ring.is_done:
            self._launch(ring.outgoing(), [ring.following], background_tag(tag), lent=False)

    def _count_ring(self, seat: Seat, value: Payload) -> None:
        for size in seat.bytes_sent(map(measure, parts_of(value))):
            self.count_sent(size, [seat.following])

    def _has_room(self, target: int) -> bool:
        sends = self._sends.get(target, ())
        return len(sends) < 2 or (len(sends) < MOST_SENDS and sum(send.size for send in sends) < MOST_BYTES)

    def _all_reduce_natively(self, value: Array) -> Array:
        """MPI does not say what it sends, so the bytes and messages counted are those of the ring."""
        self._wire.synchronize()
        reduction = Reduction(self._comm, value)
        self._count_ring(Seat(range(self.size), self.rank), value)
        self._reducing = True
        self.timeline.count_transfers(1, self.clock.now())
        self._hold_until(lambda: MPI.Request.Testall(reduction.requests), "for all ranks in MPI's all-reduce")
        self.timeline.count_transfers(-1, self.clock.now())
        self._reducing = False
        return reduction.total()

    def _hold_until(self, is_over: Callable[[], bool], what: str) -> None:
        if is_over():
            return
        self.timeline.hold_up(self.clock.now())
        wait = Wait(what, time.monotonic())
        while not is_over():
            self.work_or_nap()
            self.while_waiting(wait)
        self.timeline.release(self.clock.now())

    async def _next(self, source: int | None, tag: Tag) -> Message:
        self.timeline.hold_up(self.clock.now())
        outer, sender = self._waiting, "any rank" if source is None else f"rank {source}"
        self._waiting = Wait(f"for tag {tag!r} from {sender}", time.monotonic())
        message = await super()._next(source, tag)
        self._waiting = outer
        self.timeline.release(self.clock.now())
        return message

    async def _wait(self, source: int | None, tag: Tag) -> None:
        self.work_or_nap()
        self.while_waiting(self._waiting)

    def pause(self, seconds: float) -> None:
        """Transfers go on meanwhile."""
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            self.work_or_nap()

    def work_or_nap(self) -> None:
        if not self.progress() and self._polite:
            self._idle_looks += 1
            # MPI moves data only while it is being called, so a nap slows a transfer that has begun.
            if self._receiving or self._flowing or self._reducing:
                is_idle = self._idle_looks > LOOKS_AT_A_TRANSFER and len(self.sharing_memory) < self.size
            else:
                is_idle = self._idle_looks > LOOKS_BEFORE_NAPPING
            time.sleep(NAP_S if is_idle else 0)

    def progress(self) -> bool:
        """Move all transfers along. Returns whether a message arrived."""
        while (announced := self._comm.Improbe(MPI.ANY_SOURCE, HEADER_TAG, self._status)) is not None:
            self._start_receiving(announced, self._status.source, self._status.count)
        if self._sends:
            self._follow_sends()
        unfinished, now = [], self.clock.now()
        for message, requests, sent_at in self._receiving:
            if MPI.Request.Testall(requests):
                self.mailbox.mark_arrived(message)
                self.arrived[message.source] += 1
                # After a computation, say, nothing tells when it arrived.
                if now - self._looked_at < (now - sent_at) / 4:
                    seconds, count = self.transits.get(message.source, (0.0, 0))
                    self.transits[message.source] = seconds + now - sent_at, count + 1
            else:
                unfinished.append((message, requests, sent_at))
        if arrived := len(unfinished) < len(self._receiving):
            self._idle_looks = 0
        self._receiving, self._looked_at = unfinished, now
        for tag, ring in self._rings.items():
            while not ring.is_done and (piece := self.mailbox.take(ring.preceding, background_tag(tag))) is not None:
                ring.absorb(piece.open())
                self._pass_on(ring, tag)
        return arrived

    def _follow_sends(self) -> None:
        flowing = 0
        for target, sends in list(self._sends.items()):
            while sends and sends[0].announcement.Test():
                if not MPI.Request.Testall(sends[0].chunks):
                    flowing += 1
                    break
                sends.popleft()
            if not sends:
                del self._sends[target]
        if flowing != self._flowing:
            self.timeline.count_transfers(flowing - self._flowing, self.clock.now())
            self._flowing = flowing

    def _start_receiving(self, announced: MPI.Message, source: int, header_size: int) -> None:
        header = bytearray(header_size)
        announced.Recv(header)
        incoming = self._wire.prepare(header[: -SENT_AT.size])
        message = Message(source, incoming.tag, incoming.open)
        self.mailbox.expect(message)
        # MPI keeps the order between two ranks, so the next chunks from this source are this header's.
        requests = [self._comm.Irecv([chunk, MPI.BYTE], source, CHUNK_TAG) for chunk in incoming.chunks]
        self._receiving.append((message, requests, SENT_AT.unpack_from(header, -SENT_AT.size)[0]))
