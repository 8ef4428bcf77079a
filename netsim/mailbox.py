"""A node's incoming messages. Those of one source and tag are taken in the order in which they were sent."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from netsim.payloads import Payload

Tag: TypeAlias = int | str


@dataclass(slots=True)
class Message:
    source: int
    tag: Tag
    open: Callable[[], Payload]
    size: int = 0
    """The bytes that it counts for, where the backend needs them."""
    epoch: int = 0
    """The checkpoints that its sender had passed, where the backend needs them."""
    arrival: float = math.inf
    """Its place in the order of arrivals; infinite while it is on its way."""
    behind: "deque[Message] | None" = None
    """While it is the first of its source and tag: the later ones. Mostly there are none."""

    def hold(self, payload: Payload) -> None:
        self.open = lambda: payload

    def peek(self) -> Payload:
        """The payload, which can still be opened afterwards."""
        self.hold(payload := self.open())
        return payload


class Mailbox:
    def __init__(self) -> None:
        self._first: dict[Tag, dict[int, Message]] = {}
        self._arrivals = 0

    def expect(self, message: Message) -> None:
        """Queue a message that is on its way, so that a later and smaller one cannot overtake it."""
        first = self._first.setdefault(message.tag, {}).setdefault(message.source, message)
        if first is not message:
            first.behind = first.behind or deque()
            first.behind.append(message)

    def put_first(self, message: Message) -> None:
        """A message from before the run was resumed. It has arrived, and comes before all of its source and tag."""
        by_source = self._first.setdefault(message.tag, {})
        if (first := by_source.get(message.source)) is not None:
            message.behind, first.behind = deque([first, *(first.behind or ())]), None
        by_source[message.source] = message
        self.mark_arrived(message)

    def unread(self) -> Iterator[Message]:
        for by_source in self._first.values():
            for first in by_source.values():
                yield first
                yield from first.behind or ()

    def mark_arrived(self, message: Message) -> None:
        message.arrival = self._arrivals = self._arrivals + 1

    def take(self, source: int | None, tag: Tag) -> Message | None:
        """The source's next message if it has arrived. Without a source, whichever arrived first."""
        by_source = self._first.get(tag)
        if by_source is None:
            return None
        message = _earliest(by_source) if source is None else by_source.get(source)
        if message is None or message.arrival == math.inf:
            return None
        if message.behind:
            following = by_source[message.source] = message.behind.popleft()
            following.behind = message.behind
        elif len(by_source) == 1:
            del self._first[tag]
        else:
            del by_source[message.source]
        return message


def _earliest(by_source: dict[int, Message]) -> Message:
    return min(by_source.values(), key=lambda message: message.arrival)
