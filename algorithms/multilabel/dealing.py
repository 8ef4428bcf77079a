"""Independent items across nodes and threads: a step solves a chunk of them, and one gather ends the run."""

from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from algorithms.annotations import csr_matrix
from algorithms.multilabel.base import LabelTraining, MultilabelMethod, Trained
from algorithms.multilabel.items import Result, WorkItems
from algorithms.multilabel.schedules import LabelPlan, LabelTask, Schedule, deal, restart_queue, start_schedule
from netsim import Communicator, gather


class LabelState(NamedTuple):
    schedule: Schedule
    results: tuple[Result, ...] = ()
    finished: tuple[int, ...] = ()
    """The chunks that the results are of."""
    done: bool = False
    divided: bool = False
    """Whether the chunks are of the divided items. Only in an older checkpoint are they of the whole ones."""


class Dealing(LabelTraining):
    def __init__(self, items: WorkItems, seed: int, nodes: int, threads: int) -> None:
        self._items, self._seed = items, seed
        self._plan = LabelPlan(items.divided(nodes * threads), nodes, threads)
        self._undivided = LabelPlan(items, nodes, threads)
        self.rows, self.notes = items.describe(), []
        if nodes > (pieces := len(self._plan.chunks)):
            self.notes.append(f"the {items.unit} make {pieces:,} pieces of work, so {nodes - pieces:,} nodes get none")

    def warm_up(self) -> None:
        self._items.warm_up()

    def task(self, rank: int) -> LabelTask:
        return LabelTask(self._seed, rank, self._plan, self._undivided)

    def progress(self, state: LabelState) -> tuple[int, int]:
        return self.task(0).plan_of(state).progress(state)

    def snapshot(self, state: LabelState) -> tuple[np.ndarray, ...]:
        return np.array(len(state.results)), *_flatten(state.results)

    def assemble(self, snapshots: Sequence[tuple[np.ndarray, ...]]) -> Trained:
        return self._items.assemble(_unflatten(snapshots[0][1:], int(snapshots[0][0])))


def _flatten(results: Sequence[Result]) -> list[np.ndarray]:
    return [array for result in results for array in result]


def _unflatten(arrays: Sequence[np.ndarray], count: int) -> list[Result]:
    width = len(arrays) // max(count, 1)
    return [tuple(arrays[at * width : (at + 1) * width]) for at in range(count)]


class DealtMethod(MultilabelMethod):
    """A subclass supplies its options, `items` and `model_type`."""

    costless_keys: ClassVar = {"schedule"}

    schedule: Literal["static", "queue"] = "static"
    """`static` assigns the work in advance by estimated cost. With `queue`, the nodes fetch work from node 0, which
    also works itself. The model is the same, but the queue's traffic depends on timing."""
    threads: int = Field(1, ge=1, le=1024)
    """The number of threads on each node."""

    @property
    def asynchronous(self) -> bool:  # type: ignore[override]
        return self.schedule == "queue"

    @abstractmethod
    def items(self, features: csr_matrix, labels: csr_matrix, seed: int) -> WorkItems:
        """Calls `require_memory` before it builds anything large."""

    def prepare(self, features: csr_matrix, labels: csr_matrix, seed: int, nodes: int) -> LabelTraining:
        return Dealing(self.items(features, labels, seed), seed, nodes, self.threads)

    def train_alone(self, features: csr_matrix, labels: csr_matrix, seed: int) -> Trained:
        items = self.items(features, labels, seed).divided(self.threads)
        return items.assemble([result for result, _ in self._solve(items, range(len(items.costs)))])

    def for_one_node(self) -> Self:
        return self.model_copy(update={"schedule": "static"})

    def init(self, task: LabelTask) -> LabelState:
        return LabelState(start_schedule(self.schedule, task.plan, task.rank), divided=True)

    async def step(self, comm: Communicator, task: LabelTask, state: LabelState, t: int) -> LabelState:
        plan = task.plan_of(state)
        chunk, schedule = await state.schedule.take(comm, plan)
        if chunk is None:
            return state._replace(schedule=schedule, done=True)
        solved = await comm.compute(self._solve, plan.items, plan.chunks[chunk], work=self._busiest_thread)
        results = state.results + tuple(tuple(result) for result, _ in solved)
        return state._replace(schedule=schedule, results=results, finished=(*state.finished, chunk))

    def is_done(self, state: LabelState) -> bool:
        return state.done

    async def restart(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        return state._replace(schedule=await restart_queue(comm, task.plan_of(state), state.finished), done=False)

    async def finish(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        """Node 0 ends with every item's result in the items' order, and the others with none."""
        chunks, results = task.plan_of(state).chunks, dict[int, Result]()
        own = np.array([item for chunk in state.finished for item in chunks[chunk]], np.int32)
        for items, *arrays in await gather(comm, (own, *_flatten(state.results))) or ():
            results.update(zip(items.tolist(), _unflatten(arrays, len(items)), strict=True))
        return state._replace(results=tuple(results[item] for item in sorted(results)))

    def _solve(self, items: WorkItems, chunk: range) -> list[tuple[Result, float]]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(items.solve, chunk))

    def _busiest_thread(self, solved: list[tuple[Result, float]]) -> float:
        return deal([work for _, work in solved], self.threads)[1]
