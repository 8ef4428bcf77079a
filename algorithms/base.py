"""What an algorithm is: its options, a node's first state, and the step from one state to the next.

One algorithm object serves all nodes, so whatever a node remembers is in its state. A step returns a new
state and leaves the old one unchanged.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

from netsim import Communicator
from netsim.options import Choice

if TYPE_CHECKING:
    from netsim.mixing import Mixing


class Algorithm(Choice):
    task_kind: ClassVar[str]
    """Which kind of task it trains on."""
    needs_doubly_stochastic: ClassVar[bool] = True
    """Whether it relies on gossip keeping the nodes' mean."""
    ends_by_itself: ClassVar[bool] = False
    """Whether each node steps until `is_done`, however often that is. Such a run is evaluated only at its end."""

    @abstractmethod
    def init(self, task: Any) -> Any:
        """A node's state before the first step."""

    @abstractmethod
    async def step(self, comm: Communicator, task: Any, state: Any, t: int) -> Any:
        """The node's state after step t, counted from 0."""

    def is_done(self, state: Any) -> bool:
        return False

    async def finish(self, comm: Communicator, task: Any, state: Any) -> Any:
        """The node's final state, after its last step."""
        return state

    def for_steps(self, steps: int) -> Self:
        """The same algorithm, with the defaults that depend on the length of the run filled in."""
        return self

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float | None:
        """What all nodes together send in one communication round. By default, one model along each edge."""
        return mixing.messages_per_round * model_bytes
