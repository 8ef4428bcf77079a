"""The ring all-reduce: which pieces go where, and in which order they are added.

Pieces travel round the ring of members twice, first to be summed and then to be shared, so each of K members sends
2 (K - 1) / K times the value's size.
"""

import math
from collections.abc import Iterable, Sequence

from netsim.communicator import Communicator
from netsim.mailbox import Tag
from netsim.payloads import Array, Payload, flat_view, join_parts, parts_of, snapshot

ALL_REDUCE = "all-reduce"


def background_tag(tag: Tag) -> str:
    return f"{ALL_REDUCE} {tag!r}"


class Seat:
    """A member's place in the ring."""

    def __init__(self, members: Sequence[int], rank: int) -> None:
        self.size, self.place = len(members), members.index(rank)
        self.hops = 2 * (self.size - 1)
        self.following, self.preceding = members[(self.place + 1) % self.size], members[self.place - 1]

    def piece(self, hop: int, length: int) -> slice:
        """What it sends in a hop. It receives the piece of the next."""
        return _piece((self.place - hop) % self.size, self.size, length)

    def bytes_sent(self, parts: Iterable[Sequence[float]]) -> list[int]:
        """In each hop, for parts that are given as their count of numbers and the bytes of each."""
        sizes = [0] * self.hops
        for length, itemsize in parts:
            for hop in range(self.hops):
                piece = self.piece(hop, int(length))
                sizes[hop] += math.ceil((piece.stop - piece.start) * itemsize)
        return sizes


class RingSum(Seat):
    """One member's way through an all-reduce. Whoever drives it sends `outgoing`, and hands it what arrives."""

    def __init__(self, value: Payload, members: Sequence[int], rank: int) -> None:
        super().__init__(members, rank)
        self.total, self._hop = snapshot(value), 0
        self._flats = _flats(self.total)

    @property
    def is_done(self) -> bool:
        return self._hop == self.hops

    def outgoing(self) -> Payload:
        pieces = [flat[self.piece(self._hop, len(flat))] for flat in self._flats]
        return join_parts(pieces, isinstance(self.total, tuple))

    def absorb(self, received: Payload) -> None:
        self._hop += 1
        for flat, part in zip(self._flats, parts_of(received), strict=True):
            if self._hop < self.size:
                flat[self.piece(self._hop, len(flat))] += part
            else:
                flat[self.piece(self._hop, len(flat))] = part


async def ring_all_reduce(comm: Communicator, value: Payload, members: Sequence[int]) -> Payload:
    ring = RingSum(value, members, comm.rank)
    while not ring.is_done:
        comm.send(ring.outgoing(), ring.following, ALL_REDUCE)
        ring.absorb(await comm.recv(ring.preceding, ALL_REDUCE))
    return ring.total


def sum_in_ring_order(values: Sequence[Payload]) -> Payload:
    """What the ring gives its members, to the last bit, computed in one place."""
    total, size = snapshot(values[0]), len(values)
    for sums, *terms in zip(_flats(total), *map(_flats, values), strict=True):
        for start in range(size):
            piece = _piece(start, size, len(sums))
            if len(block := sums[piece]):
                block[:] = terms[start][piece]
                for term in terms[start + 1 :] + terms[:start]:
                    block += term[piece]
    return total


def _piece(index: int, pieces: int, length: int) -> slice:
    return slice(length * index // pieces, length * (index + 1) // pieces)


def _flats(payload: Payload) -> list[Array]:
    """Views of contiguous parts."""
    return [part.reshape(-1) if (flat := flat_view(part)) is None else flat for part in parts_of(payload)]
