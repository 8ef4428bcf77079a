"""The all-reduce in simulation. Blank messages go round the ring and take its time, and the sum is made apart.

So the sum is known as soon as all members have started, which lets a checkpoint hold one that is still under way.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from types import coroutine
from typing import Any

from netsim.backends.simulated.process import Process
from netsim.backends.timeline import Timeline
from netsim.hardware.compute_model import Processor
from netsim.mailbox import Mailbox, Message, Tag
from netsim.payloads import Payload, parts_of
from netsim.ring import Seat, sum_in_ring_order


class Rendezvous:
    """The values of one all-reduce's members, and once all are there their sum."""

    def __init__(self, members: Sequence[int], total: Payload = None) -> None:
        self.members, self.total = members, total
        self.epoch = 0
        """The most checkpoints that a member had passed as it started."""
        self._values: dict[int, Payload] = {}

    def join(self, rank: int, value: Payload, epoch: int) -> None:
        other, first = next(iter(self._values.items()), (rank, value))
        if _describe(first) != _describe(value):
            raise ValueError(
                f"an all-reduce needs values of one kind, but node {other} gave {_describe(first)} and node {rank} "
                f"{_describe(value)}"
            )
        self._values[rank], self.epoch = value, max(self.epoch, epoch)
        if len(self._values) == len(self.members):
            self.total = sum_in_ring_order([self._values.pop(member) for member in self.members])


def _describe(value: Payload) -> list[tuple[str, tuple[int, ...]]]:
    return [(str(part.dtype), tuple(part.shape)) for part in parts_of(value)]


class Strand:
    """An all-reduce that goes on beside a node's program, as if on a core of its own."""

    def __init__(self, node: Process, seat: Seat, tag: Tag) -> None:
        self.seat, self.tag = seat, tag
        self.rendezvous: Rendezvous | None = None
        """None in a replay."""
        self.is_over = not seat.hops
        self.is_awaited = False
        self._node, self._process = node, Process(node.env, Timeline(0))
        self._is_blocked = False

    def start(self, sizes: list[int], processor: Processor, send: Callable[[int], None], mailbox: Mailbox) -> None:
        process: Any = self._process

        # A generator, since Python warns of a coroutine that a stopped run never begins.
        @coroutine
        def circle() -> Generator[Process, None, None]:
            for size in sizes:
                yield from process.sleep(processor.seconds_a_message)
                send(size)
                while (message := mailbox.take(self.seat.preceding, self.tag)) is None:
                    self._is_blocked = True
                    yield from process.block()
                yield from process.sleep(message.size * processor.seconds_a_byte)

        if not self.is_over:
            process.start(circle(), self._end)

    def notice(self, time: float) -> None:
        if self._is_blocked:
            self._is_blocked = False
            self._process.wake(time)

    def _end(self, ending: BaseException) -> None:
        if not isinstance(ending, StopIteration):
            raise ending
        self.is_over = True
        if self.is_awaited:
            self._node.wake(self._node.env.now)


class Strands(dict[Tag, Strand]):
    """A node's all-reduces that it has started and not yet waited for, by tag, with their messages."""

    def __init__(self) -> None:
        self.mailbox = Mailbox()

    def deliver(self, message: Message, time: float) -> None:
        self.mailbox.mark_arrived(message)
        if (strand := self.get(message.tag)) is not None:
            strand.notice(time)
