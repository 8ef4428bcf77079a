"""A Communicator in front of another. Faults and compression are such views, so that no algorithm knows of them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from netsim.communicator import Communicator, Neighbours
from netsim.mailbox import Tag
from netsim.payloads import Payload

T = TypeVar("T")


class View(Communicator):
    """Passes everything on to `inner`. A subclass overrides what it changes."""

    def __init__(self, inner: Communicator) -> None:
        self.inner = inner
        self.rank, self.size, self.erases = inner.rank, inner.size, inner.erases
        # Not `gossip_override`, which would send its messages past this view.
        self.all_reduce_override = inner.all_reduce_override

    def neighbours(self, round: int = 0) -> Neighbours:
        return self.inner.neighbours(round)

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        self.inner.send(payload, to, tag)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        return await self.inner.recv(source, tag)

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        return await self.inner.recv_any(tag)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        return self.inner.poll(tag)

    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        return await self.inner.compute(fn, *args, work=work)
