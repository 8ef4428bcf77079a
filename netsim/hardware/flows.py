"""Transfers that share bandwidth by max-min fairness. Knows neither graphs nor SimPy."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsim.hardware.flow_kernel import FLOW, HOP, RESOURCE, USER, Tables, compiled_advance
from netsim.hardware.timetable import NONE, grown


@dataclass(slots=True, eq=False)
class Resource:
    """One direction of a link, or a node's uplink or downlink. Capacity is in bytes a second."""

    capacity: float
    name: str = ""


class FlowScheduler:
    """A flow is a number that stands for a sender and its resources. It can be booked again once it has arrived."""

    def __init__(self, senders: int) -> None:
        self.next_change = math.inf
        """When a flow next starts or ends."""
        self._places: dict[Resource, int] = {}
        self._lines: dict[Hashable, int] = {}
        self._flows = self._hops = self._booked = 0
        self._running, self._counts = np.zeros(senders, np.int32), np.zeros(2, np.int64)
        self._allocate(room=64, old=None)
        self._advance = compiled_advance(self.tables)

    def add(self, sender: int, resources: Sequence[Resource], line: Hashable = None) -> int:
        """Flows of one `line` take turns, in the order in which they start."""
        flow, first_hop = self._flows, self._hops
        self._flows, self._hops = flow + 1, first_hop + len(resources)
        if self._hops > len(self.tables.hops):
            self._allocate(2 * self._hops, self.tables)
        tables = self.tables
        first = NONE if line is None else self._lines.setdefault(line, flow)
        tables.flows[flow] = 0, 0, 0, 0, 0, 0, first_hop, self._hops, sender, NONE, first, NONE, NONE, False
        for hop, resource in enumerate(resources, first_hop):
            if resource not in self._places:
                tables.resources[len(self._places)] = resource.capacity, math.inf, NONE, 0, False
                self._places[resource] = len(self._places)
            tables.hops[hop] = flow, self._places[resource], NONE, NONE
        return flow

    def check_size(self, size: float) -> None:
        """A flow may have any."""

    def book(self, flow: int, size: float, start: float) -> None:
        self._sizes[flow], self._starts[flow], self._new[self._booked] = size, start, flow
        self._booked += 1
        if start < self.next_change:
            self.next_change = start

    def advance(self, horizon: float) -> tuple[float, Sequence[int], Sequence[int], Sequence[float]]:
        """Go on until flows arrive, but not past the horizon.

        Returns the time reached, the flows that arrive then, and the turns on the way there: the senders whose first
        flow has started, or as ~sender whose last has ended, and in the same order their times.
        """
        now, self.next_change, arrivals, turns = self._advance(self.tables, self._booked, horizon)
        self._booked = 0
        return now, self._arrived[:arrivals], self._turned[:turns], self._turned_at

    def _allocate(self, room: int, old: Tables | None) -> None:
        """Room for so many hops is also enough for their flows and resources."""

        def table(name: str, dtype: Any, length: int = room) -> np.ndarray:
            return np.zeros(length, dtype) if old is None else grown(getattr(old, name), length)

        tables = self.tables = Tables(
            table("flows", FLOW),
            table("hops", HOP),
            table("resources", RESOURCE),
            self._running,
            timetable=table("timetable", np.int32),
            queue=np.zeros(room, np.int32),
            users=np.zeros(room, USER),
            changed=np.zeros(room, np.int32),
            booked=table("booked", np.int32),
            arrived=np.zeros(room, np.int32),
            turned=np.zeros(2 * room, np.int32),
            turned_at=np.zeros(2 * room),
            counts=self._counts,
        )
        # Memory views, as NumPy takes several times as long over a single item.
        self._sizes: Any = tables.flows["remaining"].data
        self._starts: Any = tables.flows["due"].data
        self._new, self._arrived = tables.booked.data, tables.arrived.data
        self._turned, self._turned_at = tables.turned.data, tables.turned_at.data
