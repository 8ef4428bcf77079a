"""The compiled core of `TcpScheduler`: packets and their acknowledgements, through first-in, first-out queues.

Each ordered pair of nodes has one connection, which carries its messages in order. A packet's head goes on as soon as
a link takes it, so it costs the time of the slowest link, and not of each. The first link is the sender's own, where
a connection waits its turn and nothing is dropped. A packet that is dropped later travels on empty, and so tells the
sender of the loss when its neighbours' acknowledgements would.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import float64, int64, typeof

from netsim.compiling import cached
from netsim.hardware import cubic
from netsim.hardware.timetable import BARE, NONE, WAITING, book, part, pop, record

SEGMENT_BYTES, ACKNOWLEDGEMENT_BYTES = 1448, 64
# What announces a message under MPI, with the protocols' headers. It has a packet of its own.
ENVELOPE_BYTES = 256
# As in Linux, a packet is a batch of segments: about a millisecond's worth.
BATCH_S, FEWEST_SEGMENTS, MOST_SEGMENTS = 0.001, 2, 44

MESSAGE = record("size start unsent missing", "connection next is_flowing")
# `back` is the connection of the other direction, whose links carry this one's acknowledgements.
CONNECTION = record(f"latency ready_at {cubic.WINDOW}", "sender back first_hop end_hop first last is_woken")
LINK = record("capacity free_at", "")
# `tail` is when a packet's last byte will have come as far as its head has.
EVENT = record("due ticket size segments number sent_at tail", "place kind connection message hop is_lost")
SETTINGS = record("queue most restart", "")
START, WAKE, DATA, ACKNOWLEDGEMENT, PROBE = range(5)
# More places in `counts`.
FREE, ARRIVALS, TURNS = range(2, 5)
# No event makes more new ones than this.
SPARE_EVENTS = 8
# So that Python gets to see a signal.
EVENTS_A_CALL = 10**6


class PacketTables(NamedTuple):
    messages: Any
    connections: Any
    hops: Any
    """The links of each connection in turn."""
    links: Any
    events: Any
    free: Any
    """A stack of the events that are not in use."""
    timetable: Any
    settings: Any
    running: Any
    booked: Any
    arrived: Any
    turned: Any
    turned_at: Any
    counts: Any


def compiled_advance(tables: PacketTables) -> Callable[[PacketTables, int, float], tuple[float, float]]:
    return _dispatcher.compile((typeof(tables), int64, float64))  # type: ignore[no-any-return]


def advance(tables: PacketTables, booked: int, horizon: float) -> tuple[float, float]:
    """Go on until messages arrive or it has to pause, but not past the horizon. Returns the time, and the next."""
    events, timetable, counts = tables.events, tables.timetable, tables.counts
    for number in tables.booked[:booked]:
        message = tables.messages[number]
        events[_add_event(tables, START, message.connection, message.start)].message = number
    now, counts[ARRIVALS], counts[TURNS] = 0.0, 0, 0
    for _ in range(EVENTS_A_CALL):
        if not counts[WAITING] or events[timetable[0]].due > horizon or counts[FREE] < SPARE_EVENTS or counts[ARRIVALS]:
            break
        index = pop(events, timetable, counts)
        now = events[index].due
        if not _handle(tables, index, now):
            tables.free[counts[FREE]] = index
            counts[FREE] += 1
    return now, events[timetable[0]].due if counts[WAITING] else math.inf


@part
def _handle(tables: PacketTables, index: int, now: float) -> bool:
    """Returns whether the event is booked again."""
    event, settings = tables.events[index], tables.settings[0]
    connection = tables.connections[event.connection]
    if event.kind == DATA:
        if _travel(tables, index, connection, now):
            return True
        if not event.is_lost:
            _deliver(tables, event, now)
        event.kind, event.hop, event.tail = ACKNOWLEDGEMENT, 0, now
    if event.kind == ACKNOWLEDGEMENT:
        if _travel(tables, index, tables.connections[connection.back], now):
            return True
        if not event.is_lost:
            cubic.note_acknowledged(connection, event.segments, event.number, now - event.sent_at, now, settings.most)
        elif event.number == connection.sent_number:
            # No later packet reveals the loss, so the sender probes after a second round trip.
            event.kind = PROBE
            book(tables.events, tables.timetable, tables.counts, index, now + connection.rtt)
            return True
    if event.kind == START:
        _enqueue(tables, event.message, now)
    elif event.kind == WAKE:
        connection.is_woken = False
    elif event.is_lost:
        cubic.note_lost(connection, event.segments, event.number)
        tables.messages[event.message].unsent += event.size
    _send(tables, event.connection, now)
    return False


@part
def _enqueue(tables: PacketTables, number: int, now: float) -> None:
    message = tables.messages[number]
    connection = tables.connections[message.connection]
    message.unsent = message.missing = message.size + ENVELOPE_BYTES
    message.next, message.is_flowing = NONE, False
    if connection.first == NONE:
        connection.first = number
    else:
        tables.messages[connection.last].next = number
    connection.last = number
    cubic.end_silence(connection, now, tables.settings[0].restart)


@part
def _send(tables: PacketTables, index: int, now: float) -> None:
    """The connection's next packet, if its window has room and its last one has reached the wire."""
    connection = tables.connections[index]
    number, room = connection.first, math.floor(connection.size - connection.in_flight)
    while number != NONE and tables.messages[number].unsent == 0:
        number = tables.messages[number].next
    if number == NONE or room < 1 or connection.is_woken:
        return
    if connection.ready_at <= now:
        message, link = tables.messages[number], tables.links[tables.hops[connection.first_hop]]
        batch = min(connection.size / connection.rtt, link.capacity / SEGMENT_BYTES) * BATCH_S
        size = min(message.unsent, min(max(math.floor(batch), FEWEST_SEGMENTS), MOST_SEGMENTS, room) * SEGMENT_BYTES)
        if message.unsent == message.size + ENVELOPE_BYTES:
            size = ENVELOPE_BYTES
        message.unsent -= size
        packet = tables.events[_add_event(tables, DATA, index, now)]
        packet.message, packet.size, packet.segments = number, size, math.ceil(size / SEGMENT_BYTES)
        cubic.note_sent(connection, packet.segments, now)
        connection.ready_at = max(link.free_at, now)
        packet.number, packet.sent_at = connection.sent_number, connection.ready_at
    connection.is_woken = True
    _add_event(tables, WAKE, index, max(connection.ready_at, now))


@part
def _travel(tables: PacketTables, index: int, way: Any, now: float) -> bool:
    """Take a packet along a connection's links. Returns whether it has to wait, or else it is at the end."""
    packet, head = tables.events[index], now
    while head == now and way.first_hop + packet.hop < way.end_hop:
        link = tables.links[tables.hops[way.first_hop + packet.hop]]
        head, size = max(now, link.free_at), packet.size if packet.kind == DATA else ACKNOWLEDGEMENT_BYTES
        overflows = head > now and head + size / link.capacity - now > tables.settings[0].queue
        if overflows and packet.kind == DATA and packet.hop:
            packet.is_lost = True
        if not packet.is_lost:
            link.free_at = head + size / link.capacity
        packet.tail = max(packet.tail, head if packet.is_lost else link.free_at)
        if packet.hop == 0:
            head, packet.tail = head + way.latency, packet.tail + way.latency
        packet.hop += 1
    due = packet.tail if way.first_hop + packet.hop == way.end_hop else head
    if due > now:
        book(tables.events, tables.timetable, tables.counts, index, due)
    waits: bool = due > now
    return waits


@part
def _deliver(tables: PacketTables, packet: Any, now: float) -> None:
    message, connection = tables.messages[packet.message], tables.connections[packet.connection]
    message.missing -= packet.size
    if not message.is_flowing:
        message.is_flowing = True
        _turn(tables, connection.sender, 1, now)
    while connection.first != NONE and tables.messages[connection.first].missing == 0:
        tables.arrived[tables.counts[ARRIVALS]] = connection.first
        tables.counts[ARRIVALS] += 1
        connection.first = tables.messages[connection.first].next
        _turn(tables, connection.sender, -1, now)
        # MPI's receipt is data on the way back.
        cubic.end_silence(tables.connections[connection.back], now, tables.settings[0].restart)


@part
def _turn(tables: PacketTables, sender: int, change: int, now: float) -> None:
    tables.running[sender] += change
    if tables.running[sender] == (change > 0):
        turn = tables.counts[TURNS]
        tables.turned[turn], tables.turned_at[turn] = sender if change > 0 else ~sender, now
        tables.counts[TURNS] += 1


@part
def _add_event(tables: PacketTables, kind: int, connection: int, due: float) -> int:
    tables.counts[FREE] -= 1
    index: int = tables.free[tables.counts[FREE]]
    event = tables.events[index]
    event.kind, event.connection, event.hop, event.is_lost, event.tail, event.place = kind, connection, 0, 0, due, NONE
    book(tables.events, tables.timetable, tables.counts, index, due)
    return index


_dispatcher: Any = cached(**BARE)(advance)
