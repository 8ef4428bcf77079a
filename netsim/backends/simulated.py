"""All nodes in one process, as SimPy processes on a modelled network."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import networkx as nx
import simpy

from netsim.backends import Account, Backend, Halt, LinkLoad, Observation, Program, Review
from netsim.backends.timeline import Timeline
from netsim.communicator import Communicator
from netsim.errors import DeadlockError
from netsim.flows import Flow, FlowScheduler, Resource
from netsim.hardware import Processor
from netsim.mailbox import Message, Tag
from netsim.mixing import Mixing
from netsim.network import Network
from netsim.payloads import Array, Payload, size_of, snapshot

T = TypeVar("T")
MOST_WAITS_NAMED = 8


class Simulation(Backend):
    """Runs one program. `network` is a graph with the attributes that `Network` describes.

    Each node's timeline keeps up to `most_spans` stretches.
    """

    name = "sim"

    def __init__(self, mixing: Mixing, network: nx.Graph, processors: Sequence[Processor], most_spans: int = 0) -> None:
        self.ranks = range(mixing.size)
        self.env = simpy.Environment()
        self.processors = processors
        self.timelines = [Timeline(most_spans) for _ in self.ranks]
        self.nodes = [SimulatedCommunicator(rank, mixing, self) for rank in self.ranks]
        self._network = Network(network)
        self._flows = FlowScheduler()
        self._alarm = math.inf
        self._end = 0.0
        self._times_observed = [0] * mixing.size
        self._observations: dict[int, dict[int, Observation]] = {}
        self._failure: Exception | None = None

    def run(self, program: Program[T]) -> dict[int, T]:
        results: dict[int, T] = {}
        processes = [self._drive(program, node, results) for node in self.nodes]
        for process in processes:
            self.env.process(process)
        try:
            self.env.run()
        except Halt:
            self._end = self.env.now
        else:
            # SimPy just runs out of events when nodes wait for ever.
            if len(results) < len(self.nodes):
                raise DeadlockError(self._describe_waits(finished=set(results)))
        finally:
            for process in processes:
                process.close()
        if self._failure is not None:
            raise self._failure
        return results

    def observe(self, comm: Communicator, shown: tuple[Array, ...], review: Review) -> None:
        point = self._times_observed[comm.rank]
        self._times_observed[comm.rank] += 1
        by_rank = self._observations.setdefault(point, {})
        by_rank[comm.rank] = Observation([shown], self.env.now, comm.bytes_sent, comm.messages_sent)
        if len(by_rank) == comm.size:
            del self._observations[point]
            if not review(Observation.merge([by_rank[rank] for rank in range(comm.size)])):
                raise Halt

    def account(self) -> Account:
        loads: dict[Resource, int] = {}
        for node in self.nodes:
            self.timelines[node.rank].close(self._end)
            for target, size in node.bytes_sent_to.items():
                for resource in self._network.route(node.rank, target).resources:
                    loads[resource] = loads.get(resource, 0) + size
        if not (loads and self._end):
            return Account(self.timelines, None)
        link = max(loads, key=lambda resource: loads[resource] / resource.capacity)
        return Account(self.timelines, LinkLoad(link.name, loads[link], loads[link] / link.capacity / self._end))

    def transfer(self, message: Message, target: int, size: int) -> None:
        route, timeline = self._network.route(message.source, target), self.timelines[message.source]
        receiver = self.nodes[target]
        receiver.expect(message)

        def start() -> None:
            timeline.count_transfers(1, self.env.now)

        def arrive() -> None:
            timeline.count_transfers(-1, self.env.now)
            receiver.deliver(message)

        self._flows.book(Flow(route.resources, size, start, arrive), self.env.now + route.latency)
        self._wake_at(self.env.now + route.latency)

    def node_ended(self, rank: int) -> None:
        self._end = self.env.now
        self.timelines[rank].hold_up(self.env.now)

    def _wake_at(self, time: float) -> None:
        if time < self._alarm:
            self._alarm = time
            self.env.timeout(max(time - self.env.now, 0), value=time).callbacks.append(self._move_flows)

    def _move_flows(self, alarm: simpy.Event) -> None:
        # SimPy cannot cancel a timeout, so one that was superseded is ignored.
        if alarm.value == self._alarm:
            self._flows.advance(self._alarm)
            self._alarm = math.inf
            self._wake_at(self._flows.next_change())

    def _drive(self, program: Program[T], node: Communicator, results: dict[int, T]) -> Generator[Any, Any, None]:
        try:
            results[node.rank] = yield from program(node).__await__()
            self.node_ended(node.rank)
        except Exception as error:
            # Kept aside, as SimPy would raise a copy, and fails to copy one with its own constructor.
            error.add_note(f"on node {node.rank}")
            self._failure = error
            raise Halt from None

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


class SimulatedCommunicator(Communicator):
    def __init__(self, rank: int, mixing: Mixing, simulation: Simulation) -> None:
        super().__init__(rank, mixing)
        self.awaited: tuple[int | None, Tag] | None = None
        self._simulation = simulation
        self._arrival = simulation.env.event()

    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        result = fn(*args)
        await _Until(self._simulation.env.timeout(self._simulation.processors[self.rank].duration(work, result)))
        return result

    def send_blank(self, size: int, target: int, tag: Tag) -> None:
        """Send a message that costs `size` bytes and holds nothing."""
        self._simulation.transfer(Message(self.rank, tag, tuple), target, size)
        self._count(size, [target])

    def expect(self, message: Message) -> None:
        self._mailbox.expect(message)

    def deliver(self, message: Message) -> None:
        self._mailbox.mark_arrived(message)
        if self.awaited in ((message.source, message.tag), (None, message.tag)):
            self.awaited = None
            self._arrival.succeed()

    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        parcel = _Parcel(snapshot(payload), len(targets))
        size = size_of(payload)
        for target in targets:
            self._simulation.transfer(Message(self.rank, tag, parcel.open), target, size)

    async def _wait(self, source: int | None, tag: Tag) -> None:
        self.awaited = source, tag
        env, timeline = self._simulation.env, self._simulation.timelines[self.rank]
        self._arrival = env.event()
        timeline.hold_up(env.now)
        await _Until(self._arrival)
        timeline.release(env.now)


class _Parcel:
    """One snapshot for all the receivers of a send. Each gets a copy as it reads, and the last the original."""

    def __init__(self, payload: Payload, receivers: int) -> None:
        self._payload = payload
        self._unread = receivers

    def open(self) -> Payload:
        self._unread -= 1
        return snapshot(self._payload) if self._unread else self._payload


class _Until:
    """Lets a coroutine await a SimPy event."""

    def __init__(self, event: simpy.Event) -> None:
        self._event = event

    def __await__(self) -> Generator[simpy.Event, Any, None]:
        yield self._event
