from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from algorithms.descent import Descent, Rate, State, cross_entropy_gradient
from algorithms.tasks import Batch, BinaryTask
from netsim import Communicator, gossip

if TYPE_CHECKING:
    from torch import Tensor


class Dsgd(Descent):
    """Decentralized SGD on the cross-entropy. With `positives_per_batch`, its batches are rebalanced.

    x <- W (x - eta v)
    """

    name = "dsgd"

    lr: Rate = 0.1
    batch_size: int = Field(64, ge=2)

    async def step(self, comm: Communicator, task: BinaryTask, state: State, t: int) -> State:
        # BatchNorm cannot take a batch of one row, so a node with less than two only relays.
        if task.rows >= 2:
            batch = task.sample(t, self.positives_per_batch, self.batch_size)
            v, state = await comm.compute(self._gradient, task, state, batch, work=task.work(batch))
        else:
            v = state.x.new_zeros(len(state.x))
        state = self.accumulate(state, v)
        return replace(state, x=await gossip(comm, self.descend(state, t), round=t))

    def objective_gradient(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy_gradient(scores, labels)

    def _gradient(self, task: BinaryTask, state: State, batch: Batch) -> tuple[Tensor, State]:
        scores, backward, buffers = task.forward(state.x, state.buffers, batch)
        return backward(cross_entropy_gradient(scores, batch.labels)), replace(state, buffers=buffers)
