"""What one node has computed, sent and received, so that it can be timed again without its arithmetic.

A program that only uses `recv` does the same things in the same order on any network. Playing all nodes' tapes
makes the very events of a full run: on other hardware for a sweep, or on the same for a resumed run's clock.

A stored tape is a series of blocks, each a length and then zlib-compressed text: a JSON list of distinct
operations, a line break, and a byte for each operation that was done, which is its place in that list.
"""

import itertools
import json
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from netsim.backends import Usage
from netsim.backends.endpoint import InFlight
from netsim.backends.timeline import ACTIVITIES
from netsim.errors import InputError
from netsim.limits import MAX_NODES

COMPUTE, SEND, RECV, OBSERVE, SKIP, ROUND, START, WAIT, HOLD, RING = range(10)
# Steps repeat themselves, so a block shrinks to about a hundred bytes.
OPERATIONS_A_BLOCK, DISTINCT_A_BLOCK = 4096, 256
LENGTH = struct.Struct("<I")
# The most that a block's operation unpacks to, beside the ranks that it names.
BYTES_AN_OPERATION, BYTES_A_RANK = 4096, 16


class Tape:
    def __init__(self) -> None:
        self._blocks = bytearray()
        self._in_blocks = 0
        self._places: dict[tuple[Any, ...], int] = {}
        self._recent = bytearray()

    def __len__(self) -> int:
        return self._in_blocks + len(self._recent)

    def __bytes__(self) -> bytes:
        return bytes(self._blocks) + self._recent_block()

    def record(self, operation: tuple[Any, ...]) -> None:
        place = self._places.setdefault(operation, len(self._places))
        self._recent.append(place)
        if place == DISTINCT_A_BLOCK - 1 or len(self._recent) == OPERATIONS_A_BLOCK:
            self._blocks += self._recent_block()
            self._in_blocks, self._places, self._recent = len(self), {}, bytearray()

    def _recent_block(self) -> bytes:
        # Work, ranks and tags may be NumPy's numbers.
        distinct = json.dumps(list(self._places), separators=(",", ":"), default=lambda number: number.item())
        block = zlib.compress(distinct.encode() + b"\n" + self._recent)
        return LENGTH.pack(len(block)) + block


def blocks_on(stored: bytes) -> Iterator[tuple[list[Any], bytes]]:
    """Each one's distinct operations, and the places among them of those that were done."""
    try:
        yield from _blocks_of(stored, MAX_NODES)
    except ValueError:
        raise InputError("a tape is damaged") from None


def operations_on(stored: bytes) -> Iterator[list[Any]]:
    for operations, places in blocks_on(stored):
        yield from map(operations.__getitem__, places)


def operations_until(rank: int, usage: Usage, in_flight: InFlight) -> Iterator[tuple[Any, ...]]:
    """What takes a node to a checkpoint: its tape, or if it has none a leap there, holding what was on its way."""
    if usage.tape is not None:
        yield from map(_frozen, itertools.islice(operations_on(bytes(usage.tape)), usage.operations))
        return
    yield from ((HOLD, source, tag) for source, tag, _ in in_flight.messages)
    yield from ((START, (rank,), tag, ()) for tag in in_flight.sums)
    yield SKIP, json.dumps(usage[:4])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def check_tape(stored: bytes, rank: int, nodes: int) -> int:
    """Returns its number of operations. Raises ValueError or TypeError unless that node can play them all."""
    count = 0
    for operations, places in _blocks_of(stored, nodes):
        if not all(_is_playable(rank, nodes, *operation) for operation in operations):
            raise ValueError("not an operation")
        count += len(places)
    return count


def check_counts(rank: int, nodes: int, time_s: Any, seconds: Any, bytes_sent_to: Any, messages_sent: Any) -> None:
    """The same for what a node has spent."""
    times = time_s, *(seconds[activity] for activity in ACTIVITIES)
    sent = all(_is_peer(target, rank, nodes) and _is_count(size) for target, size in bytes_sent_to)
    if not (sent and _is_count(messages_sent) and len(seconds) == len(ACTIVITIES) and all(map(_is_amount, times))):
        raise ValueError("not a node's counts")


def messages_among(stored: bytes, operations: int, nodes: int) -> int:
    """How many a node has sent after so many of its tape's operations."""
    sent = 0
    for kind, *details in itertools.islice(operations_on(stored), operations):
        if kind == SKIP:
            sent = json.loads(details[0])[-1]
        elif kind in (SEND, ROUND):
            sent += len(details[0])
        elif kind in (START, RING):
            sent += 2 * (len(details[0] or range(nodes)) - 1)
    return sent


def _blocks_of(stored: bytes, nodes: int) -> Iterator[tuple[list[Any], bytes]]:
    most, start = DISTINCT_A_BLOCK * (BYTES_AN_OPERATION + BYTES_A_RANK * nodes), 0
    while start < len(stored):
        try:
            end, unpacker = start + LENGTH.size + LENGTH.unpack_from(stored, start)[0], zlib.decompressobj()
            distinct, _, places = unpacker.decompress(stored[start + LENGTH.size : end], most).partition(b"\n")
        except (struct.error, zlib.error) as error:
            raise ValueError from error
        operations = json.loads(distinct) if unpacker.eof and end <= len(stored) else None
        if not isinstance(operations, list) or len(places) > OPERATIONS_A_BLOCK:
            raise ValueError("not a block")
        if places and max(places) >= len(operations):
            raise ValueError("no such operation")
        yield operations, places
        start = end


def _is_playable(rank: int, nodes: int, kind: Any, *details: Any) -> bool:
    match details:
        case [_] | [_, _] | [_, _, _] if kind == COMPUTE:
            return all(map(_is_amount, details))
        case [list(targets), int() | str(), size] if kind == SEND:
            return _is_count(size) and all(_is_peer(target, rank, nodes) for target in targets)
        case [source, int() | str()] if kind in (RECV, HOLD):
            return _is_peer(source, rank, nodes)
        case [list(targets), list(sources), size] if kind == ROUND:
            are_peers = all(_is_peer(other, rank, nodes) for other in targets + sources)
            return _is_count(size) and are_peers and len(set(sources)) == len(sources)
        case [list() | None as members, int() | str(), list(parts)] if kind == START:
            others = [rank] if members is None else sorted(set(members))
            is_group = rank in others and all(other == rank or _is_peer(other, rank, nodes) for other in others)
            is_sized = all(_is_count(count) and _is_amount(each) and count * each < 2**63 for count, each in parts)
            return members in (None, others) and is_group and is_sized
        case [members, parts] if kind == RING:
            return _is_playable(rank, nodes, START, members, 0, parts)
        case [int() | str()] if kind == WAIT:
            return True
        case [str(counts)] if kind == SKIP:
            check_counts(rank, nodes, *json.loads(counts))
            return True
    return kind == OBSERVE and not details


def _is_peer(other: Any, rank: int, nodes: int) -> bool:
    return _is_count(other) and other < nodes and other != rank


def _is_count(number: Any) -> bool:
    return type(number) is int and 0 <= number < 2**63


def _is_amount(number: Any) -> bool:
    return type(number) in (int, float) and math.isfinite(number) and number >= 0
