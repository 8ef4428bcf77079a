"""All that an algorithm knows of the world.

A Communicator has no clock, random state or log, so a program that uses `recv` alone computes the same
numbers on every backend and network. `recv_any` and `poll` give that up: they depend on timing.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from netsim.mailbox import Mailbox, Message, Tag
from netsim.payloads import Payload, size_of

if TYPE_CHECKING:
    from netsim.mixing import Mixing, Neighbours

T = TypeVar("T")


class Communicator(ABC):
    """One node's end of the network."""

    def __init__(self, rank: int, mixing: Mixing) -> None:
        self.rank = rank
        self.size = mixing.size
        self.bytes_sent = 0
        self.bytes_sent_to: dict[int, int] = {}
        self.messages_sent = 0
        self._mixing = mixing
        self._mailbox = Mailbox()

    def neighbours(self, round: int = 0) -> Neighbours:
        """Whom this node averages with in a communication round, and with which weights."""
        return self._mixing.neighbours(self.rank, round)

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        """Send the payload, as it is now, to one node or several. Never blocks."""
        targets = [self._peer(rank) for rank in (to if isinstance(to, Iterable) else [to])]
        if targets:
            self._transmit(payload, targets, tag if isinstance(tag, str) else operator.index(tag))
            self._count(size_of(payload), targets)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        """The source's next payload with this tag. The receiver owns it and may change it."""
        return (await self._next(self._peer(source), tag)).open()

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        """The source and payload of whichever message with this tag arrives first."""
        message = await self._next(None, tag)
        return message.source, message.open()

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        """Like `recv_any`, but None if nothing has arrived. No simulated time passes, so do not spin on it."""
        message = self._mailbox.take(None, tag)
        return None if message is None else (message.source, message.open())

    @abstractmethod
    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        """Return `fn(*args)`. In simulation, `work` decides how long that takes.

        It is a number of floating-point operations, or a function that gives it from the result and is
        called only where the number is needed.
        """

    @abstractmethod
    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        """Snapshot the payload once, and start it on its way to each target's mailbox."""

    @abstractmethod
    async def _wait(self, source: int | None, tag: Tag) -> None:
        """Return when such a message may have arrived."""

    async def _next(self, source: int | None, tag: Tag) -> Message:
        while (message := self._mailbox.take(source, tag)) is None:
            await self._wait(source, tag)
        return message

    def _count(self, size: int, targets: list[int]) -> None:
        self.bytes_sent += size * len(targets)
        self.messages_sent += len(targets)
        for target in targets:
            self.bytes_sent_to[target] = self.bytes_sent_to.get(target, 0) + size

    def _peer(self, rank: int) -> int:
        if rank == self.rank or not 0 <= rank < self.size:
            raise ValueError(f"node {self.rank} has no peer {rank}: name another node below {self.size}")
        return operator.index(rank)
