"""How a node comes by its next chunk of labels. Each schedule is a node's immutable place in the work."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from algorithms.ppdsparse.plan import Plan
from netsim import Communicator, gather

ASK, GRANT = "ask for labels", "grant labels"
NONE_LEFT = -1


class StaticSchedule(NamedTuple):
    """Chunks dealt out beforehand by their estimated costs."""

    chunks: list[int]
    taken: int = 0
    passed: int = 0
    """How many of all chunks are done or under way, as far as this node can tell."""

    async def take(self, comm: Communicator, plan: Plan) -> tuple[int | None, StaticSchedule]:
        if self.taken == len(self.chunks):
            return None, self
        chunk = self.chunks[self.taken]
        return chunk, StaticSchedule(self.chunks, self.taken + 1, chunk)


class Keeper(NamedTuple):
    """Node 0 under the queue. It grants the dearest chunks and takes the cheapest, so it is never away long."""

    chunks: list[int]
    """Those that were left to do when the queue began. It now holds those from `front` to before `back`."""
    front: int
    back: int
    dismissed: int = 0
    passed: int = 0

    async def take(self, comm: Communicator, plan: Plan) -> tuple[int | None, Keeper]:
        chunks, front, back, dismissed, _ = self
        while dismissed < comm.size - 1:
            request = comm.poll(ASK) if front < back else await comm.recv_any(ASK)
            if request is None:
                break
            comm.send(np.int32(chunks[front] if front < back else NONE_LEFT), request[0], GRANT)
            front, dismissed = (front + 1, dismissed) if front < back else (front, dismissed + 1)
        if front == back:
            return None, Keeper(chunks, front, back, dismissed, len(plan.chunks))
        return chunks[back - 1], Keeper(chunks, front, back - 1, dismissed, front + len(plan.chunks) - back)


class Puller(NamedTuple):
    """Any other node under the queue. While much is left, it asks for its next chunk before it starts on one."""

    first: int | None
    asked: bool = False
    passed: int = 0

    async def take(self, comm: Communicator, plan: Plan) -> tuple[int | None, Puller]:
        chunk = self.first
        if chunk is None:
            if not self.asked:
                comm.send((), 0, ASK)
            chunk = int(await comm.recv(0, GRANT))
        if chunk == NONE_LEFT:
            return None, self
        if ahead := plan.leaves_plenty(chunk):
            comm.send((), 0, ASK)
        return chunk, Puller(None, ahead, chunk)


Schedule: TypeAlias = StaticSchedule | Keeper | Puller


def start_schedule(name: str, plan: Plan, rank: int) -> Schedule:
    if name == "static":
        return StaticSchedule(plan.shares[rank])
    # Each node's first chunk needs no message.
    dealt = min(plan.nodes - 1, len(plan.chunks))
    if rank == 0:
        return Keeper(list(range(len(plan.chunks))), dealt, len(plan.chunks))
    return Puller(rank - 1 if rank <= dealt else None)


async def restart_queue(comm: Communicator, plan: Plan, finished: tuple[int, ...]) -> Schedule:
    """A new queue of the chunks that no node has finished, including those that were granted or under way."""
    by_node = await gather(comm, np.array(finished, np.int32))
    if by_node is None:
        return Puller(None)
    left = np.setdiff1d(np.arange(len(plan.chunks)), np.concatenate(by_node)).tolist()
    return Keeper(left, 0, len(left))
