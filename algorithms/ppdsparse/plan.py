"""How the blocks of labels are cut into steps and dealt out. It decides who works when, never the model."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from algorithms.multilabel import LabelTraining, Trained
from algorithms.tasks import Task

if TYPE_CHECKING:
    from algorithms.ppdsparse.problem import Problem

# Threads wait for each other at the end of a chunk, so a node should have few; balance asks for many.
CHUNKS_A_THREADED_NODE = 16


class Plan(LabelTraining):
    def __init__(self, problem: Problem, seed: int, nodes: int, threads: int) -> None:
        self.problem, self.nodes, self._seed = problem, nodes, seed
        block_costs = [block.cost for block in problem.blocks]
        self.chunks = _cut(block_costs, nodes, threads)
        self.costs = np.array([sum(block_costs[block] for block in chunk) for chunk in self.chunks])
        self.shares, _ = deal(self.costs.tolist(), nodes)
        """Each node's chunks under the static schedule."""
        sizes = [sum(len(problem.blocks[block].labels) for block in chunk) for chunk in self.chunks]
        self._labels_before = np.cumsum([0, *sizes])
        self._cost_after = self.costs.sum() - self.costs.cumsum()
        self.rows, self.notes = problem.describe(), []
        if (idle := nodes - len(self.chunks)) > 0:
            self.notes.append(f"the labels make {len(self.chunks):,} pieces of work, so {idle:,} nodes get none")

    def task(self, rank: int) -> LabelTask:
        return LabelTask(self._seed, rank, self)

    def progress(self, state: Any) -> tuple[int, int]:
        return int(self._labels_before[-1 if state.done else state.schedule.passed]), int(self._labels_before[-1])

    def snapshot(self, state: Any) -> tuple[np.ndarray, ...]:
        return tuple(array for result in state.results for array in result)

    def assemble(self, snapshots: Sequence[tuple[np.ndarray, ...]]) -> Trained:
        return self.problem.assemble(snapshots[0])

    def leaves_plenty(self, chunk: int) -> bool:
        """Whether the later chunks will keep all nodes busy for longer than this one takes."""
        return bool(self._cost_after[chunk] > self.nodes * self.costs[chunk])


class LabelTask(Task):
    def __init__(self, seed: int, rank: int, plan: Plan) -> None:
        super().__init__(seed, rank)
        self.plan = plan


def deal(costs: Sequence[float], workers: int) -> tuple[list[list[int]], float]:
    """Give each item in turn to the worker with the least so far. Returns their items, and the largest load."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [(0.0, worker) for worker in range(workers)]
    for item, cost in enumerate(costs):
        load, worker = loads[0]
        shares[worker].append(item)
        heapq.heapreplace(loads, (load + cost, worker))
    return shares, max(loads)[0]


def _cut(costs: list[float], nodes: int, threads: int) -> list[range]:
    fewest_blocks = min(threads, math.ceil(len(costs) / nodes))
    least_cost = sum(costs) / (nodes * CHUNKS_A_THREADED_NODE) if threads > 1 else 0
    chunks, start, cost = [], 0, 0.0
    for end, block_cost in enumerate(costs, 1):
        cost += block_cost
        if end == len(costs) or ((end - start) % fewest_blocks == 0 and cost >= least_cost):
            chunks.append(range(start, end))
            start, cost = end, 0.0
    return chunks
