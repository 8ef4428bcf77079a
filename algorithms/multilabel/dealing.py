"""Independent items across nodes and threads: a step solves a chunk of them, and one gather ends the run."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from algorithms.annotations import csr_matrix
from algorithms.multilabel.base import LabelTraining, MultilabelMethod, Trained
from algorithms.multilabel.items import Items, Result
from algorithms.multilabel.schedules import LabelPlan, LabelTask, Schedule, deal, restart_queue, start_schedule
from netsim import Communicator, gather


class LabelState(NamedTuple):
    schedule: Schedule
    results: tuple[Result, ...] = ()
    finished: tuple[int, ...] = ()
    """The chunks that the results are of."""
    done: bool = False


class DealtMethod(MultilabelMethod):
    """A subclass supplies its options, `items` and `model_type`."""

    costless_keys: ClassVar = {"schedule"}

    schedule: Literal["static", "queue"] = "static"
    """The work is dealt out beforehand by estimated cost, or pulled from a queue on node 0, which works too.
    The model is the same; under the queue, the bytes sent depend on timing."""
    threads: int = Field(1, ge=1, le=1024)
    """The threads on each node."""

    @property
    def asynchronous(self) -> bool:  # type: ignore[override]
        return self.schedule == "queue"

    @abstractmethod
    def items(self, features: csr_matrix, labels: csr_matrix, seed: int) -> Items:
        """Calls `require_memory` before it builds anything large."""

    def prepare(self, features: csr_matrix, labels: csr_matrix, seed: int, nodes: int) -> LabelTraining:
        items = self.items(features, labels, seed)
        items.warm_up()
        return LabelPlan(items, seed, nodes, self.threads)

    def train_alone(self, features: csr_matrix, labels: csr_matrix, seed: int) -> Trained:
        items = self.items(features, labels, seed)
        return items.assemble([result for result, _ in self._solve(items, range(len(items.costs)))])

    def for_one_node(self) -> Self:
        return self.model_copy(update={"schedule": "static"})

    def init(self, task: LabelTask) -> LabelState:
        return LabelState(start_schedule(self.schedule, task.plan, task.rank))

    async def step(self, comm: Communicator, task: LabelTask, state: LabelState, t: int) -> LabelState:
        chunk, schedule = await state.schedule.take(comm, task.plan)
        if chunk is None:
            return state._replace(schedule=schedule, done=True)
        solved = await comm.compute(self._solve, task.plan.items, task.plan.chunks[chunk], work=self._busiest_thread)
        return LabelState(
            schedule, state.results + tuple(tuple(result) for result, _ in solved), (*state.finished, chunk)
        )

    def is_done(self, state: LabelState) -> bool:
        return state.done

    async def restart(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        return state._replace(schedule=await restart_queue(comm, task.plan, state.finished), done=False)

    async def finish(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        """Node 0 ends with every item's result in the items' order, and the others with none."""
        own = np.array([item for chunk in state.finished for item in task.plan.chunks[chunk]], np.int32)
        results: dict[int, Result] = {}
        for items, *arrays in await gather(comm, (own, *(array for each in state.results for array in each))) or ():
            width = len(arrays) // max(len(items), 1)
            results |= {int(item): tuple(arrays[at * width : (at + 1) * width]) for at, item in enumerate(items)}
        return state._replace(results=tuple(results[item] for item in sorted(results)))

    def _solve(self, items: Items, chunk: range) -> list[tuple[Result, float]]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(items.solve, chunk))

    def _busiest_thread(self, solved: list[tuple[Result, float]]) -> float:
        return deal([work for _, work in solved], self.threads)[1]
