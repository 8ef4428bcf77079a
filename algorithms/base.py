"""What an algorithm is: its options, a node's first state, and the step from one state to the next.

One algorithm object serves all nodes, so whatever a node remembers is in its state. A step returns a new
state and leaves the old one unchanged.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from algorithms.annotations import Mixing
from netsim import Communicator, InputError
from netsim.faults import Fault
from netsim.options import Choice

Direction: TypeAlias = Literal["min", "max"]
Collective: TypeAlias = Literal["gossip", "all_reduce"]
FALLING_WORDS = {"loss", "error", "err", "mse", "rmse", "mae", "perplexity", "distance", "norm", "gap", "residual"}


def usual_direction(metric: str) -> Direction:
    """A metric that nobody declares goes by its name, as in Keras."""
    return "min" if FALLING_WORDS & set(metric.lower().split("_")) else "max"


class MessageSizes(NamedTuple):
    """What a plan knows of a model's messages."""

    parameters: int
    whole_bytes: int
    sent: Callable[[int], int]
    """The bytes for so many values, after compression."""
    task: Callable[[], Any]


class Algorithm(Choice):
    tasks: ClassVar[tuple[str, ...]]
    """The values of a scenario's `task` that it works with. The first is the default."""
    needs_doubly_stochastic: ClassVar[bool] = True
    """Whether it relies on gossip keeping the nodes' mean."""
    ends_by_itself: ClassVar[bool] = False
    """Whether each node steps until `is_done`, however often that is. Such a run is evaluated only at its end."""
    tolerates: ClassVar[set[Fault]] = set()
    """The faults under which it is meant to run. A scenario that asks for any other is refused."""
    default_compression: ClassVar[str | None] = "none"
    """The kind of [compression] unless the scenario names one. None if there is nothing to compress."""
    compresses: ClassVar[set[Collective]] = {"gossip"}
    """What [compression] acts on, whether called or started. An all-reduce should sum changes, and not models."""
    asynchronous: ClassVar[bool] = False
    """Whether it uses `poll` or `recv_any`. Its nodes then run freely."""
    metric_directions: ClassVar[dict[str, Direction]] = {}
    """For the metrics that `report` gives, whether less or more is better."""
    padded_fields: ClassVar[set[str]] = set()
    """The state's tensors that differ in length by node, and may be filled up with zeros to be stacked."""
    divergence_mend: ClassVar[str] = "check the method's step and its options"
    costless_keys: ClassVar = {"period"}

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

    async def restart(self, comm: Communicator, task: Any, state: Any) -> Any:
        """For an asynchronous method: a node's state as a resumed run starts, with all messages in flight lost."""
        return state

    def evaluated_state(self, task: Any, state: Any) -> Any:
        """What this node adds to the mean that is evaluated and saved as the run's model, or None for nothing."""
        return state

    def report(self, state: Any) -> dict[str, float]:
        """Metrics of its own, under the same names at every step. The nodes' mean goes into metrics.csv."""
        return {}

    @classmethod
    def direction_of(cls, metric: str) -> Direction:
        """Of a metric that it reports."""
        return cls.metric_directions.get(metric) or usual_direction(metric)

    def check(self, mixing: Mixing) -> None:
        """Raises InputError, before the run, for a graph on which it would go wrong."""

    def check_compression(self, kind: str) -> None:
        """Raises InputError where, with these options, a [compression] would do nothing or harm."""
        if self.default_compression is None:
            raise InputError(
                f"[compression] acts on gossip and on sums of changes, and {self.name} has none; remove that table"
            )

    def for_steps(self, steps: int) -> Self:
        """The same algorithm, with the defaults that depend on the length of the run filled in."""
        return self

    def for_one_node(self) -> Self:
        """The same algorithm as one node can run it without the others, which is how its compute time is measured."""
        return self

    def get_period(self) -> int:
        """The steps from one communication round to the next."""
        return getattr(self, "period", 1)

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float | None:
        """What all nodes together send in one communication round. By default, one model along each edge."""
        return mixing.messages_per_round * model_bytes

    def planned_bytes(self, mixing: Mixing, sizes: MessageSizes) -> float | None:
        """`bytes_per_round` under the run's compression."""
        return self.bytes_per_round(mixing, sizes.sent(sizes.parameters))
