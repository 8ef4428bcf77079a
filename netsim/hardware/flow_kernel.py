"""The compiled core of `FlowScheduler`: max-min fair rates, and a timetable of the flows' starts and ends.

Each resource has a water level, and a flow runs at the lowest level among its resources. The rates are
max-min fair exactly when no resource is overfull and each one with a finite level is full. After a flow
starts or ends, only its resources are levelled again, and the change spreads only while rates change.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import float64, int64, typeof

from netsim.compiling import cached
from netsim.hardware.timetable import BARE, NONE, WAITING, book, book_with, draw_ticket, part, pop, record

# Times and rates closer than this, relatively, are equal: rounding must not split nodes that run in step.
TOLERANCE = 1e-13

# `remaining` held at the time `since`. `due` is the start or the end, and `place` is the flow's in the timetable.
# Flows that take turns name one of them as their `line`, and that knows the `last` to have joined it.
FLOW = record("remaining rate since due ticket next_ticket", "first_hop end_hop sender place line last behind has_turn")
# One flow's use of one resource. Those of a resource's running flows form a list.
HOP = record("", "flow resource next previous")
RESOURCE = record("capacity level", "first_hop flows queued")
# A flow on the resource that is being levelled, and the rate that its other resources allow it.
USER = record("limit", "flow")


class Tables(NamedTuple):
    flows: Any
    hops: Any
    resources: Any
    running: Any
    """For each sender, its flows on the move."""
    timetable: Any
    queue: Any
    """A ring of the resources that are to be levelled."""
    users: Any
    changed: Any
    """The flows whose new rates the timetable has yet to hear of. Only they have a `next_ticket`."""
    booked: Any
    """The new flows, with `remaining` and `due` filled in."""
    arrived: Any
    turned: Any
    """Senders whose first flow has started, or as ~sender, whose last has ended."""
    turned_at: Any
    counts: Any


def compiled_advance(tables: Tables) -> Callable[[Tables, int, float], tuple[float, float, int, int]]:
    """`advance` without Numba's look at the types of its arguments, which takes twenty times as long as a call."""
    return _dispatcher.compile((typeof(tables), int64, float64))  # type: ignore[no-any-return]


def advance(tables: Tables, booked: int, horizon: float) -> tuple[float, float, int, int]:
    """Go on until flows arrive, but not past the horizon.

    Returns the time reached, that of the next change, and how much of `arrived` and of `turned` has been filled.
    """
    flows, hops, resources, running, timetable, queue, _, _, _, arrived, turned, turned_at, counts = tables
    for flow in tables.booked[:booked]:
        book(flows, timetable, counts, flow, flows[flow].due)
    now, arrivals, turns = 0.0, 0, 0
    while counts[WAITING] and flows[timetable[0]].due <= horizon and not arrivals:
        now, queued = flows[timetable[0]].due, 0
        while counts[WAITING] and flows[timetable[0]].due <= now * (1 + TOLERANCE):
            index = pop(flows, timetable, counts)
            flow = flows[index]
            ends = flow.rate > 0
            if ends or flow.remaining == 0:
                arrived[arrivals] = index
                arrivals += 1
                if not ends:
                    continue
            if flow.line != NONE and not _takes_turn(tables, index, ends, now):
                continue
            flow.rate = 0.0
            running[flow.sender] += -1 if ends else 1
            if running[flow.sender] == (0 if ends else 1):
                turned[turns], turned_at[turns] = ~flow.sender if ends else flow.sender, now
                turns += 1
            for hop in range(flow.first_hop, flow.end_hop):
                _leave(hops, resources, hop) if ends else _join(hops, resources, hop)
                if not resources[hops[hop].resource].queued:
                    resources[hops[hop].resource].queued = True
                    queue[queued] = hops[hop].resource
                    queued += 1
        _share(tables, queued, now)
    return now, flows[timetable[0]].due if counts[WAITING] else math.inf, arrivals, turns


@part
def _takes_turn(tables: Tables, index: int, ends: bool, now: float) -> bool:
    """False if it has to wait for an earlier flow of its line. One that ends starts the next."""
    flow = tables.flows[index]
    line = tables.flows[flow.line]
    if ends:
        if flow.behind == NONE:
            line.last = NONE
        else:
            tables.flows[flow.behind].has_turn = True
            book(tables.flows, tables.timetable, tables.counts, flow.behind, now)
        flow.behind, flow.has_turn = NONE, False
    elif not flow.has_turn:
        ahead, line.last = line.last, index
        if ahead != NONE:
            tables.flows[ahead].behind = index
            return False
    return True


@part
def _share(tables: Tables, queued: int, now: float) -> None:
    """Level the queued resources, and those that this touches, until the rates are fair again."""
    flows, hops, resources, queue, users = tables.flows, tables.hops, tables.resources, tables.queue, tables.users
    done = changed = 0
    while done < queued:
        resource = resources[queue[done % len(queue)]]
        done += 1
        resource.level, hop = math.inf, resource.first_hop
        for user in users[: resource.flows]:
            user.flow, hop = hops[hop].flow, hops[hop].next
            user.limit = _lowest_level(hops, resources, flows[user.flow])
        resource.level = _water_level(users[: resource.flows], resource.capacity)
        for user in users[: resource.flows]:
            flow, rate = flows[user.flow], min(user.limit, resource.level)
            if abs(rate - flow.rate) > TOLERANCE * rate:
                slower = rate < flow.rate
                flow.remaining -= flow.rate * (now - flow.since)
                flow.rate, flow.since = rate, now
                if not flow.next_ticket:
                    tables.changed[changed] = user.flow
                    changed += 1
                flow.next_ticket = draw_ticket(tables.counts)
                for use in range(flow.first_hop, flow.end_hop):
                    other = resources[hops[use].resource]
                    has_room = other.level == math.inf and (slower or (other.flows == 1 and rate <= other.capacity))
                    if not (other.queued or has_room):
                        other.queued = True
                        queue[queued % len(queue)] = hops[use].resource
                        queued += 1
        resource.queued = False
    # A rate may change many times before it settles, and the timetable needs only the last.
    for index in tables.changed[:changed]:
        flow = flows[index]
        book_with(flows, tables.timetable, tables.counts, index, now + flow.remaining / flow.rate, flow.next_ticket)
        flow.next_ticket = 0


@part
def _water_level(users: Any, whole: float) -> float:
    """The level L at which the sum of min(a flow's limit elsewhere, L) fills the capacity; infinite if none does."""
    level, sharing = 0.0, len(users) + 1
    while True:
        capacity, above = whole, 0
        for user in users:
            if user.limit <= level:
                capacity -= user.limit
            else:
                above += 1
        if above == 0:
            return math.inf
        if above >= sharing:
            return level
        level, sharing = capacity / above, above


@part
def _lowest_level(hops: Any, resources: Any, flow: Any) -> float:
    level = math.inf
    for hop in range(flow.first_hop, flow.end_hop):
        level = min(level, resources[hops[hop].resource].level)
    return level


@part
def _join(hops: Any, resources: Any, hop: int) -> None:
    resource = resources[hops[hop].resource]
    hops[hop].previous, hops[hop].next = NONE, resource.first_hop
    if resource.first_hop != NONE:
        hops[resource.first_hop].previous = hop
    resource.first_hop = hop
    resource.flows += 1


@part
def _leave(hops: Any, resources: Any, hop: int) -> None:
    resource, previous, following = resources[hops[hop].resource], hops[hop].previous, hops[hop].next
    if previous == NONE:
        resource.first_hop = following
    else:
        hops[previous].next = following
    if following != NONE:
        hops[following].previous = previous
    resource.flows -= 1


_dispatcher: Any = cached(**BARE)(advance)
