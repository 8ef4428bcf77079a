"""How the items are cut into steps, and how a node comes by its next. It never changes the model.

Each schedule is a node's immutable place in the work.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from algorithms.multilabel.items import WorkItems
from algorithms.tasks import Task
from netsim import Communicator, gather

# Threads wait for each other at the end of a chunk, so a node should have few; balance asks for many.
CHUNKS_A_THREADED_NODE = 16
ASK, GRANT = "ask for labels", "grant labels"
NONE_LEFT = -1


class LabelPlan:
    def __init__(self, items: WorkItems, nodes: int, threads: int) -> None:
        self.items, self.nodes = items, nodes
        self.chunks = _cut(items.costs, nodes, threads)
        self.costs = np.array([sum(items.costs[item] for item in chunk) for chunk in self.chunks])
        self.shares, _ = deal(self.costs.tolist(), nodes)
        """Each node's chunks under the static schedule."""
        sizes = [sum(map(items.size, chunk)) for chunk in self.chunks]
        self._size_before = np.cumsum([0, *sizes])
        self._cost_after = self.costs.sum() - self.costs.cumsum()

    def progress(self, state: Any) -> tuple[int, int]:
        return int(self._size_before[-1 if state.done else state.schedule.passed]), int(self._size_before[-1])

    def leaves_plenty(self, chunk: int) -> bool:
        """Whether the later chunks will keep all nodes busy for longer than this one takes."""
        return bool(self._cost_after[chunk] > self.nodes * self.costs[chunk])


class LabelTask(Task):
    def __init__(self, seed: int, rank: int, plan: LabelPlan, undivided: LabelPlan) -> None:
        super().__init__(seed, rank)
        self.plan, self._undivided = plan, undivided

    def plan_of(self, state: Any) -> LabelPlan:
        return self.plan if state.divided else self._undivided


def deal(costs: Sequence[float], workers: int) -> tuple[list[list[int]], float]:
    """Give each item in turn to the worker with the least so far. Returns their items, and the largest load."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [(0.0, worker) for worker in range(workers)]
    for item, cost in enumerate(costs):
        load, worker = loads[0]
        shares[worker].append(item)
        heapq.heapreplace(loads, (load + cost, worker))
    return shares, max(loads)[0]


def _cut(costs: Sequence[float], nodes: int, threads: int) -> list[range]:
    fewest_items = min(threads, math.ceil(len(costs) / nodes))
    least_cost = sum(costs) / (nodes * CHUNKS_A_THREADED_NODE) if threads > 1 else 0
    chunks, start, cost = [], 0, 0.0
    for end, item_cost in enumerate(costs, 1):
        cost += item_cost
        if end == len(costs) or ((end - start) % fewest_items == 0 and cost >= least_cost):
            chunks.append(range(start, end))
            start, cost = end, 0.0
    return chunks


class StaticSchedule(NamedTuple):
    """Chunks dealt out beforehand by their estimated costs."""

    chunks: list[int]
    taken: int = 0
    passed: int = 0
    """How many of all chunks are done or under way, as far as this node can tell."""

    async def take(self, comm: Communicator, plan: LabelPlan) -> tuple[int | None, StaticSchedule]:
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

    async def take(self, comm: Communicator, plan: LabelPlan) -> tuple[int | None, Keeper]:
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

    async def take(self, comm: Communicator, plan: LabelPlan) -> tuple[int | None, Puller]:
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


def start_schedule(name: str, plan: LabelPlan, rank: int) -> Schedule:
    if name == "static":
        return StaticSchedule(plan.shares[rank])
    # Each node's first chunk needs no message.
    dealt = min(plan.nodes - 1, len(plan.chunks))
    if rank == 0:
        return Keeper(list(range(len(plan.chunks))), dealt, len(plan.chunks))
    return Puller(rank - 1 if rank <= dealt else None)


async def restart_queue(comm: Communicator, plan: LabelPlan, finished: tuple[int, ...]) -> Schedule:
    """A new queue of the chunks that no node has finished, including those that were granted or under way."""
    by_node = await gather(comm, np.array(finished, np.int32))
    if by_node is None:
        return Puller(None)
    left = np.setdiff1d(np.arange(len(plan.chunks)), np.concatenate(by_node)).tolist()
    return Keeper(left, 0, len(left))
