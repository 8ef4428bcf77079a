"""Runs the nodes, and lets the loop observe them."""

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Literal, TypeVar

import networkx as nx
import simpy

from netsim.backends import (
    CHECKPOINT,
    EVALUATION,
    Account,
    Backend,
    Coordinator,
    Halt,
    Observation,
    Program,
    Review,
    Snapshot,
    Usage,
)
from netsim.backends.endpoint import Endpoint, InFlight
from netsim.backends.simulated.communicator import Cluster, OverheadCommunicator, SimulatedCommunicator
from netsim.backends.simulated.gossip import Channel
from netsim.backends.simulated.process import Process
from netsim.backends.simulated.transport import Transport
from netsim.backends.tape import OBSERVE, operations_until
from netsim.backends.timeline import Timeline
from netsim.errors import DeadlockError
from netsim.hardware.compute_model import Processor
from netsim.hardware.full_size import TRUE_SIZE, Magnifier
from netsim.topologies.mixing import Mixing

T = TypeVar("T")
MOST_WAITS_NAMED = 8
OBJECTS_A_NODE = 100


class Simulation(Backend):
    """Runs one program. `network` is a graph with the attributes that `Network` describes.

    Each node's timeline keeps up to `most_spans` stretches. With `taping`, each node also keeps a tape: for "this"
    hardware, or for "any", in which case work is counted even where a fixed step time ignores it. With a `magnifier`,
    messages and work are charged as for a larger model.
    """

    name = "sim"

    def __init__(
        self,
        mixing: Mixing,
        network: nx.Graph,
        processors: Sequence[Processor],
        most_spans: int = 0,
        taping: Literal["this", "any"] | None = None,
        magnifier: Magnifier = TRUE_SIZE,
    ) -> None:
        self.ranks = range(mixing.size)
        self.env = simpy.Environment()
        self.timelines = [Timeline(most_spans) for _ in self.ranks]
        self.transport = Transport(network, self.timelines)
        self.nodes: list[SimulatedCommunicator] = []
        channels = [defaultdict[int, Channel](partial(Channel, rank)) for rank in self.ranks]
        cluster = Cluster(mixing, self.transport, taping, self.nodes, channels, {}, magnifier)
        has_overhead = any(processor.seconds_a_message or processor.seconds_a_byte for processor in processors)
        kind = OverheadCommunicator if has_overhead else SimulatedCommunicator
        for rank, timeline in enumerate(self.timelines):
            self.nodes.append(kind(rank, Process(self.env, timeline), processors[rank], cluster))
        self._end = 0.0
        self._coordinator: Coordinator | None = None
        self._times_observed: Counter[tuple[str, int]] = Counter()
        self._observations: dict[tuple[str, int], dict[int, Observation]] = {}
        self._halted = False

    def run(self, program: Program[T], coordinator: Coordinator | None = None) -> dict[int, T]:
        self._coordinator = coordinator
        results: dict[int, T] = {}
        with ExitStack() as stack:
            for node in self.nodes:
                coroutine = stack.enter_context(closing(program(node)))
                node.process.start(coroutine, partial(self._end_node, node.rank, results))
            with _collecting_less_often(len(self.nodes)):
                self._pass_time()
        # SimPy just runs out of events when nodes wait for ever.
        if not self._halted and len(results) < len(self.nodes):
            raise DeadlockError(self._describe_waits(finished=set(results)))
        return results

    def observe(self, comm: Endpoint, record: Any, review: Review, topic: str = EVALUATION) -> None:
        if topic == EVALUATION and (tape := self.nodes[comm.rank].tape) is not None:
            tape.record((OBSERVE,))
        point = topic, self._times_observed[topic, comm.rank]
        self._times_observed[topic, comm.rank] += 1
        by_rank = self._observations.setdefault(point, {})
        record = record() if callable(record) else record
        now = self.nodes[comm.rank].process.clock
        by_rank[comm.rank] = Observation([record], now, comm.bytes_sent, comm.messages_sent, [comm.bytes_sent])
        if len(by_rank) == comm.size:
            del self._observations[point]
            if not review(Observation.merge([by_rank[rank] for rank in range(comm.size)])):
                raise Halt

    def cut(self, comm: Endpoint, record: Callable[[InFlight], Any], review: Review) -> None:
        def complete(observation: Observation) -> bool:
            return review(observation._replace(records=[make(close()) for make, close in observation.records]))

        self.observe(comm, (record, self.nodes[comm.rank].cross_cut()), complete, CHECKPOINT)

    def endpoint(self, rank: int) -> Endpoint:
        return self.nodes[rank]

    def meet(self, wanted: bool) -> None:
        if wanted and self._coordinator is not None:
            self._coordinator.decide([self._coordinator.status(rank) for rank in self.ranks])

    def usage(self, comm: Endpoint) -> Usage:
        tape, now = self.nodes[comm.rank].tape, self.nodes[comm.rank].process.clock
        seconds = self.timelines[comm.rank].seconds_until(now)
        return Usage(now, seconds, list(comm.bytes_sent_to.items()), comm.messages_sent, tape, len(tape or ()))

    async def catch_up(self, comm: Endpoint, usage: Usage, in_flight: InFlight, review: Review) -> None:
        # A fast node's next step shares links with a slow node's last, so only a replay restores the clock exactly.
        observe = partial(self.observe, comm, Snapshot(), review)
        await self.nodes[comm.rank].play(operations_until(comm.rank, usage, in_flight), observe)
        self.nodes[comm.rank].fill_in(in_flight)

    def account(self) -> Account:
        for timeline in self.timelines:
            timeline.close(self._end)
        sent = [node.bytes_sent_to for node in self.nodes]
        busiest = self.transport.busiest_link(sent, self._end)
        return Account(self.timelines, busiest, self.transport.transit_s(), sent, self.transport.bytes_resent)

    def _pass_time(self) -> None:
        """SimPy runs the nodes. Between two of its events the flows go on by themselves, until a message arrives."""
        env, transport, flows = self.env, self.transport, self.transport.flows
        while not self._halted:
            now, next_event = env.now, env.peek()
            # All nodes that are due now go first, so that flows which start together are shared out once.
            while now < next_event >= flows.next_change < math.inf:
                transport.advance(next_event)
                next_event = env.peek()
            if next_event == math.inf:
                return
            env.step()

    def _end_node(self, rank: int, results: dict[int, Any], ending: BaseException) -> None:
        self._end = max(self._end, self.nodes[rank].process.clock)
        if isinstance(ending, StopIteration):
            results[rank] = ending.value
            self.timelines[rank].hold_up(self.env.now)
        elif isinstance(ending, Halt):
            self._halted = True
        else:
            ending.add_note(f"on node {rank}")
            raise ending

    def _describe_waits(self, finished: set[int]) -> str:
        waits = []
        for node in self.nodes:
            if node.awaited is not None:
                source, tag = node.awaited
                sender = "any node" if source is None else f"node {source}"
                state = ", which has finished" if source in finished else ""
                waits.append(f"node {node.rank} waits for tag {tag!r} from {sender}{state}")
        if len(waits) > MOST_WAITS_NAMED:
            waits[MOST_WAITS_NAMED:] = [f"and {len(waits) - MOST_WAITS_NAMED} more nodes wait"]
        return "deadlock: " + "; ".join(waits)


@contextmanager
def _collecting_less_often(nodes: int) -> Iterator[None]:
    """Python would keep searching the nodes' messages for cycles that they never form."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and thresholds[0] + OBJECTS_A_NODE * nodes, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
