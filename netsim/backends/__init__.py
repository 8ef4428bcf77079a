"""What runs node programs: the simulator, or MPI. Algorithms never see this package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

from netsim.backends.timeline import Timeline
from netsim.communicator import Communicator
from netsim.payloads import Array

T = TypeVar("T")
Program: TypeAlias = Callable[[Communicator], Coroutine[Any, Any, T]]


class Observation(NamedTuple):
    """What some nodes showed at one point of their program, and what it had cost them to get there."""

    shown: list[tuple[Array, ...]]
    time_s: float
    bytes_sent: int
    messages_sent: int

    @classmethod
    def merge(cls, observations: Sequence[Self]) -> Self:
        return cls(
            [arrays for each in observations for arrays in each.shown],
            max(each.time_s for each in observations),
            sum(each.bytes_sent for each in observations),
            sum(each.messages_sent for each in observations),
        )


class LinkLoad(NamedTuple):
    name: str
    bytes: int
    utilisation: float | None
    """The share of its capacity that it used over the run, where that is known."""


class Account(NamedTuple):
    """How a finished run spent its time and its links."""

    timelines: list[Timeline]
    busiest_link: LinkLoad | None


Review: TypeAlias = Callable[[Observation], bool]


class Halt(BaseException):
    """Unwinds a node's program when the run ends early. No program should catch it."""


class Backend(ABC):
    name: ClassVar[str]
    ranks: range
    """The nodes that live in this process."""

    @abstractmethod
    def run(self, program: Program[T]) -> dict[int, T]:
        """Run the program on every node. Returns by rank the results of those that live in this process."""

    @abstractmethod
    def account(self) -> Account:
        """After `run`, and in the process of node 0."""

    @abstractmethod
    def observe(self, comm: Communicator, shown: tuple[Array, ...], review: Review) -> None:
        """Look at all nodes at the same point of their program, at no cost in time or bytes.

        Every node calls this equally often, and does not change afterwards what it has shown. Once all have,
        `review` runs in the process of node 0, and ends the run if it returns False.
        """
