"""All that an algorithm knows of the world.

A Communicator has no clock, random state or log, so a program that uses `recv` alone computes the same
numbers on every backend and network. `recv_any` and `poll` give that up: they depend on timing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from netsim.mailbox import Tag
from netsim.payloads import Payload

T = TypeVar("T")
Work: TypeAlias = float | Callable[[T], float]
PAIRS = "pair"
_SENT = nullcontext()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, on a Communicator that never suspends it. Under MPI, waiting blocks."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a node program may await only its Communicator and the collectives")


class Neighbours(NamedTuple):
    weights: dict[int, float]
    """The weight of each node whose value this node takes in, itself included, in rank order."""
    targets: tuple[int, ...]
    """The other nodes that take in this node's value."""

    def among(self, keeps: Callable[[int], bool], rank: int) -> "Neighbours":
        """Node `rank` itself takes the weight of those that are left out, which keeps symmetric weights symmetric."""
        weights = {node: weight for node, weight in self.weights.items() if node == rank or keeps(node)}
        if lost := [weight for node, weight in self.weights.items() if node not in weights]:
            weights = dict(sorted((weights | {rank: weights.get(rank, 0.0) + sum(lost)}).items()))
        return Neighbours(weights, tuple(filter(keeps, self.targets)))


class Pending(ABC):
    """A collective that has been started. It is plain data, so a method keeps it in its state from step to step."""

    @abstractmethod
    async def wait(self, comm: "Communicator") -> Payload:
        """Its result. Call it once, with the Communicator of the step that waits."""


@dataclass(frozen=True)
class PendingSum(Pending):
    tag: Tag

    async def wait(self, comm: "Communicator") -> Payload:
        return await comm.finish_sum(self.tag)


class Communicator(ABC):
    """One node's end of the network."""

    rank: int
    size: int
    erases: bool = False
    """Whether messages can be erased in this run. The receiver of one then gets None for its payload."""

    # `gossip` defers to this where it is set, as by compression, the simulator and MPI.
    gossip_override: Callable[[Payload, int], Coroutine[Any, Any, Payload]] | None = None
    start_gossip_override: Callable[[Payload, Neighbours, int, Tag], Coroutine[Any, Any, Pending]] | None = None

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
    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        """Return `fn(*args)`. The other arguments say how long that takes in simulation.

        Where nodes have a speed, `work` decides: a number of floating-point operations, or a function that gives it
        from the result and is called only where the number is needed. Where they have a fixed step time, it takes
        `steps` of those. `seconds` replaces both.
        """

    # What follows serves the collectives, and is not public.

    @property
    def reliable(self) -> "Communicator":
        """This node's end of the network without faults and compression."""
        return self

    def taking_part(self, group: Sequence[int]) -> Sequence[int]:
        """Those of the group that are up. A node that is down is alone."""
        return group

    def refuse_crashes(self) -> None:  # noqa: B027
        """Raises InputError if nodes can crash, as they would forget a collective that they have started."""

    async def collect(self, source: int, tag: Tag) -> Payload:
        """`recv` for a message that is known to have left, whatever has happened to its link since."""
        return await self.recv(source, tag)

    async def swap(self, value: Payload, partners: Sequence[int]) -> Payload:
        """The value of this node's partner, who gets this one's. A node that is its own partner sends nothing."""
        if (partner := partners[self.rank]) == self.rank:
            return value
        self.send(value, partner, PAIRS)
        return await self.recv(partner, PAIRS)

    @abstractmethod
    async def sum(self, value: Payload, members: Sequence[int]) -> Payload:
        """The ring all-reduce among these nodes, which are in rank order."""

    @abstractmethod
    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        """The same, beside the node's program. All its bytes count as sent now."""

    @abstractmethod
    async def finish_sum(self, tag: Tag) -> Payload: ...
