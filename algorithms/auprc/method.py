"""The stochastic gradient that all average-precision methods share. Each supplies its estimate of the ranks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, TypeVar, cast

from pydantic import NonNegativeInt, PositiveInt

from algorithms.annotations import Tensor
from algorithms.auprc.objective import SURROGATES, SmoothRanks, Surrogate, exact_gradient
from algorithms.batching import Batcher
from algorithms.descent import Descent, Rate, State
from algorithms.tasks import Batch, BinaryTask, constant, cross_entropy_gradient
from netsim import Communicator

SGD_WARMUP_LR = 0.1


@dataclass(frozen=True)
class ApState(State):
    ranks: Tensor
    """The running estimates U, two to a row."""


S = TypeVar("S", bound=ApState)


class ApMethod(Descent):
    tasks = ("binary",)
    padded_fields: ClassVar = {"ranks"}
    costless_keys: ClassVar = {"warmup_steps", "warmup_lr", "rho", "margin", "beta", "step_share"}

    positives_per_batch: PositiveInt = 8
    """|B|: the number of positive rows in each batch."""
    batch_size: PositiveInt = 56
    """|S|: the number of rows in each batch that are drawn uniformly from all the node's rows."""
    lr: Rate = 1.0
    surrogate: Literal["sigmoid", "squared-hinge", "softplus"] = "sigmoid"
    """The smooth surrogate for the indicator that one row scores at least as high as another."""
    rho: Rate = 1.0
    """The surrogate's steepness."""
    margin: Rate = 1.0
    """The squared hinge's margin, between scores that lie in 0 to 1."""
    warmup_steps: NonNegativeInt = 0
    """The number of initial steps that minimise the cross-entropy instead, on the same batches. They count towards
    `steps`. For a warm-up of the learning rate, see `lr_warmup`."""
    warmup_lr: Rate | None = None
    """The constant learning rate of the warm-up. By default, 0.1, or `lr` with Adam."""

    @abstractmethod
    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        """From the batch's own ranks g: the ranks to remember, and those to use for its positives."""

    def estimate_together(
        self, batcher: Batcher, tasks: Sequence[BinaryTask], states: Sequence[ApState], anchors: Tensor, g: Tensor
    ) -> tuple[Sequence[Tensor], Tensor]:
        """`estimate` for batched nodes. `anchors`, g and the ranks to use have a first axis of nodes."""
        ranks, us = zip(*map(self.estimate, tasks, states, anchors.unbind(), g.unbind()), strict=True)
        return ranks, batcher.cat(list(us)).view(len(tasks), -1, 2)

    def remembered_ranks(self, task: BinaryTask) -> int:
        return task.positives

    def init(self, task: BinaryTask) -> ApState:
        state = super().init(task)
        return ApState(**vars(state), ranks=state.x.new_zeros(self.remembered_ranks(task), 2))

    async def gradient(self, comm: Communicator, task: BinaryTask, state: S, t: int) -> tuple[Tensor, S]:  # type: ignore[override]
        """Step t's gradient v, and the state with its ranks and buffers brought up to date."""
        if groups := task.groups(self.batch_size, self.positives_per_batch):
            return await groups.each(comm, partial(ApMethod.gradient, self, t=t), state)  # type: ignore[no-any-return]
        if t == self.warmup_steps > 0:
            # The two objectives' gradients differ in scale, so the moments start afresh.
            state = replace(state, momentum=0 * state.momentum, second_moment=0 * state.second_moment, updates=0)
        if task.positives == 0:
            return state.x.new_zeros(len(state.x)), state
        sizes = min(self.positives_per_batch, task.positives), min(self.batch_size, task.rows)

        def work(_: object) -> float:
            return task.flops(sum(sizes))

        if task.batcher is None:
            v, state = await comm.compute(self._gradient, task, state, t, work=work)
        else:
            kind, ways = (id(self), sizes, t < self.warmup_steps), (self._gradient, self._gradients)
            v, state = await task.batcher.compute(comm, *ways, task, state, t, kind=kind, work=work)
        return v if self.averages_gradients else self._clipped(v), state

    def learning_rate(self, t: int) -> float:
        if t < self.warmup_steps:
            return self._ramped(self.warmup_lr or (self.lr if self.optimizer == "adam" else SGD_WARMUP_LR), t)
        return super().learning_rate(t)

    def objective_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The exact gradient of a node's objective at the scores of all its rows."""
        return exact_gradient(self.loss, scores, labels)

    @property
    def loss(self) -> Surrogate:
        return SURROGATES[self.surrogate](self.rho, self.margin)

    def _gradient(self, task: BinaryTask, state: S, t: int) -> tuple[Tensor, S]:
        batch = task.sample(t, self.positives_per_batch, self.batch_size)
        scores, backward, buffers = task.forward(state.x, state.buffers, batch)
        if t < self.warmup_steps:
            return backward(cross_entropy_gradient(scores, batch.labels)), replace(state, buffers=buffers)
        ranking = self._rank(scores, batch)
        ranks, u = self.estimate(task, state, batch.anchors, ranking.g)
        return backward(_at_scores(ranking, u)), replace(state, buffers=buffers, ranks=ranks)

    def _gradients(self, tasks: Sequence[BinaryTask], states: Sequence[S], ts: Sequence[int]) -> list[tuple[Tensor, S]]:
        """`_gradient` for several nodes at once."""
        batch = tasks[0].sample_together(tasks, ts, self.positives_per_batch, self.batch_size)
        xs, buffers = zip(*((state.x, state.buffers) for state in states), strict=True)
        scores, backward, new_buffers = tasks[0].forward_together(xs, buffers, batch)
        ranks: Sequence[Tensor]
        if ts[0] < self.warmup_steps:
            ranks, at_scores = [state.ranks for state in states], cross_entropy_gradient(scores, batch.labels)
        else:
            ranking = self._rank(scores, batch)
            ranks, u = self.estimate_together(cast(Batcher, tasks[0].batcher), tasks, states, batch.anchors, ranking.g)
            at_scores = _at_scores(ranking, u)
        found = zip(backward(at_scores).unbind(), states, new_buffers, ranks, strict=True)
        return [(v, replace(state, buffers=buffers, ranks=ranks)) for v, state, buffers, ranks in found]

    def _rank(self, scores: Tensor, batch: Batch) -> SmoothRanks:
        *_, b, s = batch.pair_weights.shape
        positives, rows = scores.split_with_sizes((b, s), -1)
        _, labels = batch.labels.split_with_sizes((b, s), -1)
        return SmoothRanks(self.loss, positives, rows, labels, batch.pair_weights)


def _at_scores(ranking: SmoothRanks, u: Tensor) -> Tensor:
    """The gradient of the mean over B at the scores of B and S."""
    at_positives, at_rows = ranking.gradient(u)
    (*nodes, b), s = at_positives.shape, at_rows.shape[-1]
    gradient = u.new_empty((*nodes, b + s))
    for part, values in zip(gradient.split_with_sizes((b, s), -1), (at_positives, at_rows), strict=True):
        part.copy_(values)
    return gradient / constant(u, b)
