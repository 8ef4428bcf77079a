"""All that an algorithm knows of the world.

A Communicator has no clock, random state or log, so a program that uses `recv` alone computes the same
numbers on every backend and network. `recv_any` and `poll` give that up: they depend on timing.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

from netsim.mailbox import Tag
from netsim.payloads import Array, Payload

T = TypeVar("T")
_SENT = nullcontext()


class Neighbours(NamedTuple):
    weights: dict[int, float]
    """The weight of each node whose value this node takes in, itself included, in rank order."""
    targets: tuple[int, ...]
    """The other nodes that take in this node's value."""


class Communicator(ABC):
    """One node's end of the network."""

    rank: int
    size: int
    erases: bool = False
    """Whether messages can be erased in this run. The receiver of one then gets None for its payload."""

    # The collectives defer to these where they are set, as by compression, the simulator and MPI.
    gossip_override: Callable[[Payload, int], Coroutine[Any, Any, Payload]] | None = None
    all_reduce_override: Callable[[Array], Awaitable[Array]] | None = None

    @abstractmethod
    def neighbours(self, round: int = 0) -> Neighbours:
        """Whom this node averages with in a communication round, and with which weights."""

    @abstractmethod
    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        """Send the payload, as it is now, to one node or several. Never blocks."""

    def lend(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> AbstractContextManager[None]:
        """`send` for a block during which the payload does not change, and all its receivers ask for it.

        A backend may then spare the snapshot, and wait at the end of the block until the payload has gone.
        """
        self.send(payload, to, tag)
        return _SENT

    @abstractmethod
    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        """The source's next payload with this tag. The receiver owns it and may change it."""

    @abstractmethod
    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        """The source and payload of whichever message with this tag arrives first."""

    @abstractmethod
    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        """Like `recv_any`, but None if nothing has arrived. No simulated time passes, so do not spin on it."""

    @abstractmethod
    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        """Return `fn(*args)`. In simulation, `work` decides how long that takes.

        It is a number of floating-point operations, or a function that gives it from the result and is
        called only where the number is needed.
        """
