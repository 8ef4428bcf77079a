"""One-versus-all training across nodes and threads: a step solves a chunk of labels, and one gather ends the run."""

from __future__ import annotations

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from algorithms.multilabel import LabelModel, LabelTraining, MultilabelMethod
from algorithms.ppdsparse.schedules import LabelPlan, LabelTask, Schedule, deal, restart_queue, start_schedule
from algorithms.ppdsparse.settings import DiSMECSettings, PPDSparseSettings
from netsim import Communicator, gather

if TYPE_CHECKING:
    from algorithms.ppdsparse.problem import Problem


class LabelState(NamedTuple):
    schedule: Schedule
    results: tuple[tuple[np.ndarray, ...], ...] = ()
    finished: tuple[int, ...] = ()
    """The chunks that the results are of."""
    done: bool = False


class OneVersusAll(MultilabelMethod):
    costless_keys: ClassVar = {"schedule"}

    schedule: Literal["static", "queue"] = "static"
    """Labels are dealt out beforehand by estimated cost, or pulled from a queue on node 0, which works too.
    The model is the same; under the queue, the bytes sent depend on timing."""
    threads: int = Field(1, ge=1, le=1024)
    """The threads on each node."""

    @property
    def asynchronous(self) -> bool:  # type: ignore[override]
        return self.schedule == "queue"

    @abstractmethod
    def problem(self, features: Any, labels: Any, seed: int) -> Problem: ...

    @classmethod
    def model_type(cls) -> type[LabelModel]:
        from algorithms.ppdsparse.model import SparseModel

        return SparseModel

    def prepare(self, features: Any, labels: Any, seed: int, nodes: int) -> LabelTraining:
        problem = self.problem(features, labels, seed)
        problem.warm_up()
        return LabelPlan(problem, seed, nodes, self.threads)

    def for_one_node(self) -> Self:
        return self.model_copy(update={"schedule": "static"})

    def init(self, task: LabelTask) -> LabelState:
        return LabelState(start_schedule(self.schedule, task.plan, task.rank))

    async def step(self, comm: Communicator, task: LabelTask, state: LabelState, t: int) -> LabelState:
        chunk, schedule = await state.schedule.take(comm, task.plan)
        if chunk is None:
            return state._replace(schedule=schedule, done=True)
        solved = await comm.compute(self._solve, task.plan.problem, task.plan.chunks[chunk], work=self._busiest_thread)
        return LabelState(
            schedule, state.results + tuple(tuple(result) for result, _ in solved), (*state.finished, chunk)
        )

    def is_done(self, state: LabelState) -> bool:
        return state.done

    async def restart(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        return state._replace(schedule=await restart_queue(comm, task.plan, state.finished), done=False)

    async def finish(self, comm: Communicator, task: LabelTask, state: LabelState) -> LabelState:
        """Node 0 ends with every node's results, and the others with none."""
        own = tuple(map(np.concatenate, zip(*state.results, strict=True)))
        return state._replace(results=tuple(filter(None, await gather(comm, own) or ())))

    def _solve(self, problem: Problem, blocks: range) -> list[tuple[Any, float]]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(problem.solve, blocks))

    def _busiest_thread(self, solved: list[tuple[Any, float]]) -> float:
        return deal([work for _, work in solved], self.threads)[1]


class PPDSparse(OneVersusAll, PPDSparseSettings):
    """PPDSparse: a sparse linear classifier for each label, by a primal-dual active-set method.

    min  l1 |w|_1 + |w|^2 / 2 + b^2 / 2 + c sum_i loss(1 - y_i (w.x_i + b))
    """

    name = "ppdsparse"

    def problem(self, features: Any, labels: Any, seed: int) -> Problem:
        from algorithms.ppdsparse.solver import PPDSparseProblem

        return PPDSparseProblem(features, labels, self, seed)


class DiSMEC(OneVersusAll, DiSMECSettings):
    """DiSMEC: PPDSparse's objective without the l1 term, solved by LIBLINEAR on all rows."""

    name = "dismec"

    def problem(self, features: Any, labels: Any, seed: int) -> Problem:
        from algorithms.ppdsparse.dismec import DiSMECProblem

        return DiSMECProblem(features, labels, self)
