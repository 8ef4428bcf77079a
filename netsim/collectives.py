"""Operations that all nodes, or all of a group, call together.

Each adds its terms in an order fixed by rank, never by arrival, so every backend gets the same bits.
"""

import operator
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from netsim.communicator import Communicator, Neighbours, Pending
from netsim.mailbox import Tag
from netsim.payloads import Payload, scale_and_add, snapshot, weighted

GOSSIP = "gossip"
WITHIN = "gossip within a group"
"""Its tag, so that it takes no message of a gossip that was started in the same round."""
Ranks: TypeAlias = Iterable[int] | None
"""The ranks that call a collective, in any order. None is all."""


def gossip(comm: Communicator, value: Payload, round: int, *, group: Ranks = None) -> Coroutine[Any, Any, Payload]:
    """This node's row of W x: the weighted mean of its own and its neighbours' floating-point values.

    `round` counts the calls, and picks the matrix of a graph that varies in time. The node's own value stands in for
    one that was erased, or lies outside the group.
    """
    if group is not None:
        return _gossip_within(comm, value, round, group)
    return (
        gossip_by_messages(comm, value, round) if comm.gossip_override is None else comm.gossip_override(value, round)
    )


async def _gossip_within(comm: Communicator, value: Payload, round: int, group: Ranks) -> Payload:
    return await (await _start_gossip(comm, value, round, group, WITHIN)).wait(comm)


async def gossip_by_messages(
    comm: Communicator, value: Payload, round: int, summing: Callable[..., Payload] = scale_and_add
) -> Payload:
    weights, targets = comm.neighbours(round)
    # A target that is also a source is in this round for as long as this node waits for it.
    if not (lends := weights.keys() >= set(targets)):
        comm.send(value, targets, GOSSIP)
    sources = list(weights)
    if sources[0] == comm.rank:
        # a + b is b + a to the last bit, and this way the sum grows in the first array that is received.
        sources[:2] = sources[1::-1]
    with comm.lend(value, targets, GOSSIP) if lends else nullcontext():
        total, scale = None, 1.0
        for source in sources:
            received = None if source == comm.rank else await comm.recv(source, GOSSIP)
            if total is not None:
                total, scale = summing(total, scale, value if received is None else received, weights[source]), 1.0
            elif received is not None:
                total, scale = received, weights[source]
            else:
                total = weighted(value, weights[source], in_place=False)
        return total if scale == 1 else weighted(total, scale, in_place=True)


async def start_gossip(comm: Communicator, value: Payload, round: int, *, group: Ranks = None, tag: Tag = 0) -> Pending:
    """`gossip` of the value as it is now, while the node goes on. Two of one round need different tags."""
    comm.refuse_crashes()
    return await _start_gossip(comm, value, round, group, tag)


async def _start_gossip(comm: Communicator, value: Payload, round: int, group: Ranks, tag: Tag) -> Pending:
    neighbours = neighbours_within(comm, round, group)
    if comm.start_gossip_override is not None:
        return await comm.start_gossip_override(value, neighbours, round, tag)
    return start_gossip_by_messages(comm, value, neighbours, round, tag)


def start_gossip_by_messages(
    comm: Communicator, value: Payload, neighbours: Neighbours, round: int, tag: Tag
) -> Pending:
    pending = PendingGossip(snapshot(value), neighbours.weights, background_gossip_tag(round, tag))
    comm.send(value, neighbours.targets, pending.tag)
    return pending


def background_gossip_tag(round: int, tag: Tag) -> str:
    return f"{GOSSIP} {round} {tag}"


@dataclass(frozen=True)
class PendingGossip(Pending):
    value: Payload
    weights: dict[int, float]
    tag: Tag

    async def wait(self, comm: Communicator) -> Payload:
        total = None
        for source, weight in self.weights.items():
            received = None if source == comm.rank else await comm.collect(source, self.tag)
            term = self.value if received is None else received
            total = weighted(term, weight, in_place=False) if total is None else scale_and_add(total, 1, term, weight)
        return total


async def all_reduce(comm: Communicator, value: Payload, *, group: Ranks = None) -> Payload:
    """The sum over the nodes that are up, equal to the last bit on each."""
    return await comm.sum(value, comm.taking_part(_ranks(comm, group)))


async def start_all_reduce(comm: Communicator, value: Payload, *, group: Ranks = None, tag: Tag = 0) -> Pending:
    """`all_reduce` of the value as it is now, while the node goes on. Two under way at once need different tags."""
    return await comm.start_sum(value, _ranks(comm, group), tag)


def all_reduce_bytes(nodes: int, value_bytes: int) -> int:
    """What the ring sends, summed over the nodes."""
    return 2 * (nodes - 1) * value_bytes


async def broadcast(comm: Communicator, value: Payload | None, *, root: int = 0, group: Ranks = None) -> Payload:
    """The root's value on every node, sent down a binomial tree. The other nodes' values are ignored.

    It is None where the root, or the node itself, is down.
    """
    members, comm = comm.taking_part(_ranks(comm, group, root)), comm.reliable
    if root not in members:
        return None
    size, first = len(members), members.index(root)
    place = (members.index(comm.rank) - first) % size
    if place:
        parent = place - (1 << (place.bit_length() - 1))
        value = await comm.recv(members[(parent + first) % size], "broadcast")
    children = [place + (1 << level) for level in range(place.bit_length(), size.bit_length())]
    comm.send(value, [members[(child + first) % size] for child in children if child < size], "broadcast")
    return value


async def gather(comm: Communicator, value: Payload, *, root: int = 0, group: Ranks = None) -> list[Payload] | None:
    """All nodes' values in rank order on the root, and None elsewhere. A value that a fault kept away is None."""
    sources = _ranks(comm, group, root)
    if comm.rank != root:
        comm.send(value, root, "gather")
        return None
    return [value if source == root else await comm.recv(source, "gather") for source in sources]


def neighbours_within(comm: Communicator, round: int, group: Ranks) -> Neighbours:
    neighbours = comm.neighbours(round)
    return neighbours if group is None else neighbours.among(set(_ranks(comm, group)).__contains__, comm.rank)


def _ranks(comm: Communicator, group: Ranks, *needed: int) -> Sequence[int]:
    everyone = range(comm.size)
    if group is None and not needed:
        return everyone
    ranks = everyone if group is None else tuple(sorted(set(map(operator.index, group))))
    for rank in comm.rank, *needed:
        if rank not in ranks:
            raise ValueError(f"node {rank} is not in the group; only a group's members call a collective, or are root")
    if ranks[0] < 0 or ranks[-1] >= comm.size:
        raise ValueError(f"a group holds ranks from 0 to {comm.size - 1}, not {ranks[0 if ranks[0] < 0 else -1]}")
    return everyone if len(ranks) == comm.size else ranks
