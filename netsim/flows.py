"""Transfers that share bandwidth by max-min fairness. Knows neither graphs nor SimPy.

Each resource has a water level, and a flow runs at the lowest level among its resources. The rates are
max-min fair exactly when no resource is overfull and each one with a finite level is full. After a flow
starts or ends, only its resources are levelled again, and the change spreads only while rates change.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

# Times and rates closer than this, relatively, are equal: rounding must not split nodes that run in step.
TOLERANCE = 1e-13


@dataclass(slots=True, eq=False)
class Resource:
    """One direction of a link, or a node's uplink or downlink. Capacity is in bytes a second."""

    capacity: float
    name: str = ""
    level: float = math.inf
    flows: dict["Flow", None] = field(default_factory=dict)  # a set with a repeatable order
    queued: bool = False


@dataclass(slots=True, eq=False)
class Flow:
    resources: Sequence[Resource]
    remaining: float
    on_start: Callable[[], None]
    on_arrival: Callable[[], None]
    rate: float = 0.0
    since: float = 0.0
    """The time at which `remaining` held."""
    ticket: int = 0
    """Which of its entries in the timetable is current."""


class FlowScheduler:
    def __init__(self) -> None:
        self._timetable: list[tuple[float, int, Flow]] = []
        self._tickets = itertools.count()

    def book(self, flow: Flow, time: float) -> None:
        """Set when a new flow starts, or when a running one ends."""
        flow.ticket = next(self._tickets)
        heapq.heappush(self._timetable, (time, flow.ticket, flow))

    def next_change(self) -> float:
        """When a flow next starts or ends; infinite if none is left."""
        timetable = self._timetable
        while timetable and timetable[0][1] != timetable[0][2].ticket:
            heapq.heappop(timetable)
        return timetable[0][0] if timetable else math.inf

    def advance(self, now: float) -> None:
        """Start and end all flows that are due, then share the bandwidth anew, once."""
        changed: list[Resource] = []
        horizon = now * (1 + TOLERANCE)
        while self.next_change() <= horizon:
            flow = heapq.heappop(self._timetable)[2]
            if flow.rate:
                for resource in flow.resources:
                    del resource.flows[flow]
                flow.on_arrival()
            elif flow.remaining:
                for resource in flow.resources:
                    resource.flows[flow] = None
                flow.on_start()
            else:
                flow.on_start()
                flow.on_arrival()
            changed += flow.resources
        for flow in _share(changed, now):
            self.book(flow, now + flow.remaining / flow.rate)


def _share(changed: Iterable[Resource], now: float) -> Iterable[Flow]:
    """Level resources until the rates are fair again. Returns the flows whose rates changed."""
    crowded = []
    for resource in changed:
        if not resource.flows:
            resource.level = math.inf
        elif not resource.queued:
            resource.queued = True
            crowded.append(resource)
    # The tightest first, as their levels depend least on the others'.
    queue = deque(sorted(crowded, key=lambda resource: resource.capacity / len(resource.flows)))
    rerated: dict[Flow, None] = {}
    while queue:
        resource = queue.popleft()
        resource.level = math.inf
        limits = [min([other.level for other in flow.resources]) for flow in resource.flows]
        level = resource.level = _water_level(resource.capacity, limits)
        for flow, limit in zip(resource.flows, limits, strict=True):
            rate = limit if limit < level else level
            if abs(rate - flow.rate) > TOLERANCE * rate:
                slower = rate < flow.rate
                flow.remaining -= flow.rate * (now - flow.since)
                flow.rate, flow.since = rate, now
                rerated[flow] = None
                for other in flow.resources:
                    has_room = other.level == math.inf and (
                        slower or (len(other.flows) == 1 and rate <= other.capacity)
                    )
                    if not (other.queued or has_room):
                        other.queued = True
                        queue.append(other)
        resource.queued = False
    return rerated


def _water_level(capacity: float, limits: list[float]) -> float:
    """The level L at which the sum of min(limit, L) fills the capacity; infinite if it never does."""
    sharing = len(limits)
    for limit in sorted(limits):
        if limit * sharing > capacity:
            return capacity / sharing
        capacity -= limit
        sharing -= 1
    return math.inf
