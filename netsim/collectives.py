"""Operations that all nodes call together, written on `send` and `recv`.

Each adds its terms in an order fixed by rank, never by arrival, so every backend gets the same bits.
"""

from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

from netsim.communicator import Communicator
from netsim.payloads import Array, Payload, copy_array, flat_view, scale_and_add, weighted

GOSSIP = "gossip"


def gossip(comm: Communicator, value: Payload, round: int) -> Coroutine[Any, Any, Payload]:
    """This node's row of W x: the weighted mean of its own and its neighbours' floating-point values.

    `round` counts the calls, and picks the matrix of a graph that varies in time. The node's own value stands in for
    one that was erased.
    """
    return (
        gossip_by_messages(comm, value, round) if comm.gossip_override is None else comm.gossip_override(value, round)
    )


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


async def all_reduce(comm: Communicator, value: Array) -> Array:
    """The sum over all nodes, equal to the last bit on each.

    Pieces travel round the ring of ranks twice, first to be summed and then to be shared, so a node
    sends 2 (K - 1) / K times the value's size.
    """
    if comm.all_reduce_override is not None:
        return await comm.all_reduce_override(value)
    return await ring_all_reduce(comm, value)


async def ring_all_reduce(comm: Communicator, value: Array) -> Array:
    total = copy_array(value)
    if (flat := flat_view(total)) is None:
        flat = total.reshape(-1)
    following, preceding = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for hop, (outgoing, incoming) in enumerate(pairwise(ring_pieces(comm, len(flat)))):
        comm.send(flat[outgoing], following, "all-reduce")
        received = await comm.recv(preceding, "all-reduce")
        if hop < comm.size - 1:
            flat[incoming] += received
        else:
            flat[incoming] = received
    return total


def all_reduce_bytes(nodes: int, value_bytes: int) -> int:
    """What the ring sends, summed over the nodes."""
    return 2 * (nodes - 1) * value_bytes


def ring_pieces(comm: Communicator, length: int) -> list[slice]:
    """In each hop a node sends one of these and receives the next."""
    indices = ((comm.rank - hop) % comm.size for hop in range(2 * comm.size - 1))
    return [slice(length * index // comm.size, length * (index + 1) // comm.size) for index in indices]


async def broadcast(comm: Communicator, value: Payload | None, *, root: int = 0) -> Payload:
    """The root's value on every node, sent down a binomial tree. The other nodes' values are ignored."""
    place = (comm.rank - root) % comm.size
    if place:
        parent = place - (1 << (place.bit_length() - 1))
        value = await comm.recv((parent + root) % comm.size, "broadcast")
    children = [place + (1 << level) for level in range(place.bit_length(), comm.size.bit_length())]
    comm.send(value, [(child + root) % comm.size for child in children if child < comm.size], "broadcast")
    return value


async def gather(comm: Communicator, value: Payload, *, root: int = 0) -> list[Payload] | None:
    """All nodes' values in rank order on the root, and None elsewhere."""
    if comm.rank != root:
        comm.send(value, root, "gather")
        return None
    return [value if source == root else await comm.recv(source, "gather") for source in range(comm.size)]
