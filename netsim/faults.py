"""The faults that change a run's numbers: erased messages, links that fail, and nodes that crash.

Each is decided by the seed and the step, never by a clock, so it strikes alike on every backend and network.
Both ends of a link know when it is down, and the receiver of an erased message knows that, so nobody waits in vain.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from netsim.communicator import Communicator, Neighbours, Pending
from netsim.errors import InputError
from netsim.mailbox import Tag
from netsim.options import Options
from netsim.payloads import Payload
from netsim.seeding import draw
from netsim.views import View

Fault: TypeAlias = Literal["erasure", "link_failure", "node_failure"]
Chance = Annotated[float, Field(ge=0, lt=1)]


class Outage(Options):
    at: NonNegativeInt = 0
    until: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.until is not None and self.until <= self.at:
            raise ValueError(f"until = {self.until} must be a later step than at = {self.at}")
        return self

    def covers(self, t: int) -> bool:
        return self.at <= t and (self.until is None or t < self.until)


class NodeOutage(Outage):
    node: NonNegativeInt


class LinkOutage(Outage):
    link: list[NonNegativeInt] = Field(min_length=2, max_length=2)


class Faults(Options):
    """What goes wrong in a way that changes the numbers. It strikes alike in the simulator and under MPI."""

    erasure: Chance = 0.0
    """The probability that a message is lost and never retransmitted. It still counts as sent, and takes its time."""
    link_failure: Chance = 0.0
    """The probability that a link is down in both directions, drawn anew every `failure_steps` steps."""
    node_failure: Chance = 0.0
    """The probability that a node is down, drawn anew every `failure_steps` steps. The node rejoins with the state that
    it had."""
    failure_steps: PositiveInt = 1
    """The number of steps that a random failure lasts."""
    links_down: list[LinkOutage] = Field([])
    """Links that fail at given steps: [{link = [0, 1], at = 100, until = 200}]. Without `until`, the failure is
    permanent."""
    nodes_down: list[NodeOutage] = Field([])
    """Nodes that crash at given steps: [{node = 3, at = 100, until = 200}]. Without `until`, the crash is permanent."""

    def asked(self) -> dict[str, Fault]:
        """The keys that are set, each with the kind of fault that an algorithm has to tolerate for it."""
        kinds: dict[str, Fault] = {
            "erasure": "erasure",
            "link_failure": "link_failure",
            "links_down": "link_failure",
            "node_failure": "node_failure",
            "nodes_down": "node_failure",
        }
        return {key: kind for key, kind in kinds.items() if getattr(self, key)}

    def acting_before(self, step: int) -> Self:
        def so_far(outages: Iterable[Outage]) -> list[Outage]:
            begun = [outage for outage in outages if outage.at < step]
            return [outage.model_copy(update={"until": min(outage.until or step, step)}) for outage in begun]

        return self.model_copy(update={"links_down": so_far(self.links_down), "nodes_down": so_far(self.nodes_down)})

    def node_is_down(self, seed: int, node: int, t: int) -> bool:
        if any(outage.node == node and outage.covers(t) for outage in self.nodes_down):
            return True
        return self.node_failure > 0 and draw(seed, "crash", node, t // self.failure_steps) < self.node_failure

    def link_is_down(self, seed: int, ends: list[int], t: int) -> bool:
        """`ends` are in rank order."""
        if any(sorted(outage.link) == ends and outage.covers(t) for outage in self.links_down):
            return True
        return self.link_failure > 0 and draw(seed, "link", *ends, t // self.failure_steps) < self.link_failure


class FaultyView(View):
    """The network as one node finds it in one step."""

    def __init__(self, inner: Communicator, faults: Faults, seed: int, t: int) -> None:
        super().__init__(inner)
        self.erases = faults.erasure > 0
        self.is_down = faults.node_is_down(seed, self.rank, t)
        self._faults, self._seed, self._t = faults, seed, t
        self._received: Counter[int] = Counter()

    def neighbours(self, round: int = 0) -> Neighbours:
        return self.inner.neighbours(round).among(self._reaches, self.rank)

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        self.inner.send(payload, filter(self._reaches, to if isinstance(to, Iterable) else [to]), tag)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        return self._unless_erased(source, await self.inner.recv(source, tag))[1] if self._reaches(source) else None

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        return (self.rank, None) if self.is_down else self._unless_erased(*await self.inner.recv_any(tag))

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        arrived = None if self.is_down else self.inner.poll(tag)
        return arrived and self._unless_erased(*arrived)

    def taking_part(self, group: Sequence[int]) -> Sequence[int]:
        up = [node for node in group if not self._faults.node_is_down(self._seed, node, self._t)]
        return (self.rank,) if self.is_down else group if len(up) == len(group) else tuple(up)

    async def collect(self, source: int, tag: Tag) -> Payload:
        return self._unless_erased(source, await self.inner.collect(source, tag))[1]

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        self.refuse_crashes()
        return await self.inner.start_sum(value, members, tag)

    def refuse_crashes(self) -> None:
        if keys := [key for key, fault in self._faults.asked().items() if fault == "node_failure"]:
            raise InputError(
                f"faults.{keys[0]}: a node that crashes forgets what it has started, so `start_gossip` and "
                "`start_all_reduce` cannot run under it; remove the key, or use `gossip` and `all_reduce`"
            )

    def _reaches(self, node: int) -> bool:
        return not (
            self.is_down
            or self._faults.node_is_down(self._seed, node, self._t)
            or self._faults.link_is_down(self._seed, sorted((self.rank, node)), self._t)
        )

    def _unless_erased(self, source: int, payload: Payload) -> tuple[int, Payload]:
        self._received[source] += 1
        key = source, self.rank, self._t, self._received[source]
        return source, None if self.erases and draw(self._seed, "erasure", *key) < self._faults.erasure else payload
