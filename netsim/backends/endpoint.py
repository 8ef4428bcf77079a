"""What the backends' Communicators share: the mailbox, and the count of what was sent."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from netsim.communicator import Communicator, Neighbours
from netsim.mailbox import Mailbox, Message, Tag
from netsim.payloads import Payload, size_of

if TYPE_CHECKING:
    from netsim.topologies.mixing import Mixing

OUT_OF_STEP = (
    "a node has received a message in an earlier step than it was sent, or the members of an all-reduce have "
    "started it in different steps"
)


class InFlight(NamedTuple):
    """What was on its way to a node at a checkpoint."""

    messages: Sequence[tuple[int, Tag, Payload]] = ()
    """Their sources, tags and payloads. Those of one source and tag are in the order in which they were sent."""
    sums: Mapping[Tag, Payload] = {}
    """The results of the all-reduces that it had started and not yet waited for."""
    problem: str = ""
    """Why the nodes' states at this step cannot serve as a checkpoint, if so."""


def unused_tag(tag: Tag, under_way: Container[Tag]) -> Tag:
    if (tag := plain_tag(tag)) in under_way:
        raise ValueError(
            f"an all-reduce with tag {tag!r} is under way; wait for it first, or give this one another tag"
        )
    return tag


def used_tag(tag: Tag, under_way: Container[Tag]) -> Tag:
    if tag not in under_way:
        raise ValueError(f"no all-reduce with tag {tag!r} is under way; wait for each once, and then drop it")
    return tag


def plain_tag(tag: Tag) -> Tag:
    try:
        return tag if isinstance(tag, str) else operator.index(tag)
    except TypeError:
        raise TypeError(f"a tag is a whole number or text, not {tag!r}; join several, as in f'grad {{t}}'") from None


class Endpoint(Communicator):
    def __init__(self, rank: int, mixing: Mixing) -> None:
        self.rank = rank
        self.size = mixing.size
        self.bytes_sent = 0
        self.bytes_sent_to: dict[int, int] = {}
        self.messages_sent = 0
        self._mixing = mixing
        self.mailbox = Mailbox()
        self._size_of = size_of

    def neighbours(self, round: int = 0) -> Neighbours:
        return self._mixing.neighbours(self.rank, round)

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        if targets := self._peers(to):
            self._transmit(payload, targets, plain_tag(tag))
            self.count_sent(self._size_of(payload), targets)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        return self._open(await self._next(self._peer(source), plain_tag(tag)))

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        message = await self._next(None, plain_tag(tag))
        return message.source, self._open(message)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        message = self.mailbox.take(None, plain_tag(tag))
        return None if message is None else (message.source, self._open(message))

    def count_sent(self, size: int, targets: Sequence[int]) -> None:
        self.bytes_sent += size * len(targets)
        self.messages_sent += len(targets)
        for target in targets:
            self.bytes_sent_to[target] = self.bytes_sent_to.get(target, 0) + size

    def count_on_from(self, bytes_sent_to: Iterable[tuple[int, int]], messages_sent: int) -> None:
        """Take over the counts of an earlier part of the run: pairs of a target and its bytes, and the messages."""
        self.bytes_sent_to = dict(bytes_sent_to)
        self.bytes_sent, self.messages_sent = sum(self.bytes_sent_to.values()), messages_sent

    @abstractmethod
    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        """Snapshot the payload once, and start it on its way to each target's mailbox."""

    @abstractmethod
    async def _wait(self, source: int | None, tag: Tag) -> None:
        """Return when such a message may have arrived."""

    def _open(self, message: Message) -> Payload:
        return message.open()

    async def _next(self, source: int | None, tag: Tag) -> Message:
        while (message := self.mailbox.take(source, tag)) is None:
            await self._wait(source, tag)
        return message

    def _in_turn(self, targets: Sequence[int]) -> list[int]:
        """Each node starts with the one after it, or all would first crowd the link of the same target."""
        return sorted(targets, key=lambda target: (target - self.rank) % self.size)

    def _peers(self, to: int | Iterable[int]) -> list[int]:
        return list(map(self._peer, to)) if hasattr(to, "__iter__") else [self._peer(to)]

    def _peer(self, rank: int) -> int:
        if rank == self.rank or not 0 <= rank < self.size:
            raise ValueError(f"node {self.rank} has no peer {rank}: name another node below {self.size}")
        return operator.index(rank)
