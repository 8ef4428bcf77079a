"""Transfers that go packet by packet under TCP's rules, in the place of `FlowScheduler`'s fair shares."""

import math
from collections.abc import Sequence

import numpy as np

from netsim.errors import InputError
from netsim.hardware import tcp_kernel as kernel
from netsim.hardware.flows import Resource
from netsim.hardware.network_model import Tcp
from netsim.hardware.routing import Route
from netsim.hardware.timetable import NONE, grown
from netsim.limits import MAX_TCP_MESSAGE_BYTES
from netsim.seeding import random_stream

# So that a connection without any latency still has a round trip to divide by.
LEAST_RTT_S = 1e-9


class TcpScheduler:
    """A flow is a number that stands for a pair of nodes. It can be booked again once it has arrived."""

    def __init__(self, senders: int, tcp: Tcp, seed: int) -> None:
        self.next_change = math.inf
        self.eager_limit = tcp.eager_limit or math.inf
        self._links: dict[Resource, int] = {}
        self._connections: dict[tuple[int, int], int] = {}
        self._flows: list[tuple[int, float]] = []
        """Each one's sender and round trip."""
        # Without any, nodes that start together would stay in a lockstep that no real network keeps.
        self.jitter_s = tcp.latency_jitter
        self._jitter = [
            random_stream(seed, "latency jitter", sender) for sender in range(senders if self.jitter_s else 0)
        ]
        self._hops = self._booked = 0
        most = max(tcp.max_window / kernel.SEGMENT_BYTES, 1)
        self._initial = min(max(round(tcp.initial_window / kernel.SEGMENT_BYTES), 1), most)
        settings = tcp.queue, most, self._initial if tcp.slow_start_after_idle else math.inf
        self.tables = kernel.PacketTables(
            **{name: np.zeros(0, np.int32) for name in ("hops", "free", "timetable", "booked", "arrived", "turned")},
            messages=np.zeros(0, kernel.MESSAGE),
            connections=np.zeros(0, kernel.CONNECTION),
            links=np.zeros(0, kernel.LINK),
            events=np.zeros(0, kernel.EVENT),
            settings=np.array([settings], kernel.SETTINGS),
            running=np.zeros(senders, np.int32),
            turned_at=np.zeros(0),
            counts=np.zeros(kernel.TURNS + 1, np.int64),
        )
        self._advance = kernel.compiled_advance(self.tables)

    def add(self, source: int, target: int, there: Route, back: Route) -> int:
        flow, round_trip = len(self._flows), there.latency + back.latency
        if (source, target) not in self._connections:
            self._connect(source, target, there, round_trip)
            self._connect(target, source, back, round_trip)
        self._flows.append((source, round_trip))
        self._make_room(flow + 1, "messages", "booked", "arrived")
        self._make_room(2 * flow + 2, "turned", "turned_at")
        self.tables.messages["connection"][flow] = self._connections[source, target]
        return flow

    def check_size(self, size: float) -> None:
        if size > MAX_TCP_MESSAGE_BYTES:
            raise InputError(
                'network.protocol: "tcp" follows each packet, and takes messages of up to 100 GB; use "ideal"'
            )

    def round_trip(self, flow: int) -> float:
        return self._flows[flow][1]

    def draw_jitter(self, sender: int) -> float:
        return self._jitter[sender].exponential(self.jitter_s)

    def book(self, flow: int, size: float, start: float) -> None:
        self.check_size(size)
        sender, round_trip = self._flows[flow]
        if size > self.eager_limit:
            start += round_trip
        if self.jitter_s:
            start += self.draw_jitter(sender)
        message = self.tables.messages[flow]
        message["size"], message["start"], self.tables.booked[self._booked] = size, start, flow
        self._booked += 1
        self.next_change = min(self.next_change, start)

    def advance(self, horizon: float) -> tuple[float, Sequence[int], Sequence[int], Sequence[float]]:
        """As `FlowScheduler.advance`, but it may also stop early, with nothing arrived."""
        self.reserve_events(self._booked)
        tables, counts = self.tables, self.tables.counts
        now, self.next_change = self._advance(tables, self._booked, horizon)
        self._booked, arrivals, turns = 0, counts[kernel.ARRIVALS], counts[kernel.TURNS]
        return (
            now,
            tables.arrived[:arrivals].tolist(),
            tables.turned[:turns].tolist(),
            tables.turned_at[:turns].tolist(),
        )

    def reserve_events(self, booked: int) -> None:
        counts = self.tables.counts
        if (free := counts[kernel.FREE]) < (wanted := booked + kernel.SPARE_EVENTS):
            before = len(self.tables.events)
            self._make_room(before + wanted, "events", "free", "timetable")
            new = np.arange(before, len(self.tables.events))
            self.tables.free[free : free + len(new)] = new
            counts[kernel.FREE] += len(new)

    def _connect(self, source: int, target: int, route: Route, round_trip: float) -> None:
        index = self._connections[source, target] = len(self._connections)
        first_hop, self._hops = self._hops, self._hops + len(route.in_order)
        self._make_room(index + 1, "connections")
        self._make_room(self._hops, "hops", "links")
        for hop, resource in enumerate(route.in_order, first_hop):
            link = self.tables.hops[hop] = self._links.setdefault(resource, len(self._links))
            self.tables.links["capacity"][link] = resource.capacity
        round_trip = max(round_trip, LEAST_RTT_S)
        # The two directions of a pair lie side by side.
        fields = {"sender": source, "back": index ^ 1, "first_hop": first_hop, "end_hop": self._hops, "first": NONE}
        window = {"size": self._initial, "threshold": math.inf, "rtt": round_trip, "least_rtt": round_trip}
        for name, value in (fields | window | {"latency": route.latency}).items():
            self.tables.connections[name][index] = value

    def _make_room(self, length: int, *names: str) -> None:
        if length > len(getattr(self.tables, names[0])):
            longer = {name: grown(getattr(self.tables, name), 2 * length) for name in names}
            self.tables = self.tables._replace(**longer)
