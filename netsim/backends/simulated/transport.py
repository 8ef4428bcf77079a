"""Carries bytes over the modelled network: routes them, lets them flow, and sends again those that are lost."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import networkx as nx

from netsim.backends import LinkLoad
from netsim.backends.timeline import Timeline
from netsim.hardware.flows import FlowScheduler, Resource
from netsim.hardware.network_model import MessageLoss
from netsim.hardware.routing import Network
from netsim.hardware.tcp import TcpScheduler


class Lane(ABC):
    """Carries one message at a time from one node to another. A pair has as many lanes as it has ever needed."""

    __slots__ = "arrivals", "flow", "latency", "losses", "sent_at", "size", "source", "target", "transit_s"

    def __init__(self, transport: "Transport", source: int, target: int) -> None:
        self.source, self.target = source, target
        self.size = self.losses = self.arrivals = 0
        self.sent_at = self.transit_s = 0.0
        self.flow, self.latency = transport.add_flow(source, target)
        transport.lanes.append(self)

    @abstractmethod
    def arrive(self, time: float) -> None:
        """No node runs between now and that time, so the message can count as arrived already."""


class Transport:
    def __init__(self, network: nx.Graph, timelines: Sequence[Timeline]) -> None:
        self.network = Network(network)
        self.flows: FlowScheduler | TcpScheduler
        if (tcp := network.graph.get("tcp")) is None:
            self.flows = FlowScheduler(len(timelines))
        else:
            self.flows = TcpScheduler(len(timelines), tcp, network.graph["seed"])
        self.lanes: list[Lane] = []
        """By their flows' numbers."""
        self.bytes_resent = 0
        self._timelines = timelines
        self.loss: MessageLoss | None = network.graph.get("loss")

    def add_flow(self, source: int, target: int) -> tuple[int, float]:
        """Its number, and how long a message waits before it flows."""
        route = self.network.route(source, target)
        if isinstance(self.flows, TcpScheduler):
            return self.flows.add(source, target, route, self.network.route(target, source)), 0.0
        line = (source, target) if self.network.graph.graph.get("in_order") else None
        return self.flows.add(source, route.resources, line), route.latency

    def carry(self, lane: Lane, size: int, now: float) -> None:
        lane.sent_at = now
        if self.loss is not None:
            lane.size, lane.losses = size, self.loss.times_lost(lane.source)
        self.flows.book(lane.flow, size, now + lane.latency)

    def advance(self, horizon: float) -> None:
        """Go on until messages arrive, but not past the horizon."""
        now, arrived, turned, times = self.flows.advance(horizon)
        for turn, sender in enumerate(turned):
            if sender >= 0:
                self._timelines[sender].count_transfers(1, times[turn])
            else:
                self._timelines[~sender].count_transfers(-1, times[turn])
        for flow in arrived:
            lane = self.lanes[flow]
            if lane.losses and self.loss is not None:
                lane.losses -= 1
                self.bytes_resent += lane.size
                self.flows.book(flow, lane.size, now + self.loss.timeout + lane.latency)
            else:
                lane.transit_s += now - lane.sent_at
                lane.arrivals += 1
                lane.arrive(now)

    def busiest_link(self, bytes_sent_to: Sequence[dict[int, int]], seconds: float) -> LinkLoad | None:
        """Of a run so long, in which each node sent so much to each other."""
        loads: dict[Resource, int] = {}
        for source, sizes in enumerate(bytes_sent_to):
            for target, size in sizes.items():
                for resource in self.network.route(source, target).resources:
                    loads[resource] = loads.get(resource, 0) + size
        if not (loads and seconds):
            return None
        link = max(loads, key=lambda resource: loads[resource] / resource.capacity)
        return LinkLoad(link.name, loads[link], loads[link] / link.capacity / seconds)

    def transit_s(self) -> dict[tuple[int, int], float]:
        sums: dict[tuple[int, int], tuple[float, int]] = {}
        for lane in self.lanes:
            seconds, arrivals = sums.get((lane.source, lane.target), (0, 0))
            sums[lane.source, lane.target] = seconds + lane.transit_s, arrivals + lane.arrivals
        return {pair: seconds / arrivals for pair, (seconds, arrivals) in sums.items() if arrivals}
