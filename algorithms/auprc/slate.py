"""SLATE as its authors' program (github.com/xidongwu/D-AUPRC) steps and mixes, without gradient tracking."""

from dataclasses import replace
from typing import ClassVar

from algorithms.annotations import Mixing, Tensor
from algorithms.auprc.method import ApMethod, ApState
from algorithms.descent import Share
from algorithms.tasks import BinaryTask
from netsim import Communicator, InputError, gossip


class BatchRanks(ApMethod):
    def remembered_ranks(self, task: BinaryTask) -> int:
        return 0

    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        return state.ranks, g


class Slate(BatchRanks):
    """SLATE, which stores no rank estimates and uses the ranks within the current batch.

    v = mean over i in B of grad(g_i)^T grad f(g_i)
    x <- W (x - eta v)
    """

    name = "slate"
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        v, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, v)
        return replace(state, x=await gossip(comm, self.descend(state, t), round=t))


class SlateM(BatchRanks):
    """SLATE-M, which gossips a momentum and then the model.

    momentum <- W ((1 - gamma) momentum + gamma v)
    x <- W (x - eta momentum)
    """

    name = "slate-m"
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}

    gamma: Share = 0.1

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        v, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, v)
        # Adam's second moment goes along, or a node would scale its neighbours' gradients by its own.
        momentum, second_moment = await gossip(comm, (state.momentum, state.second_moment), round=t)
        state = replace(state, momentum=momentum, second_moment=second_moment)
        return replace(state, x=await gossip(comm, self.descend(state, t), round=t))

    def check_compression(self, kind: str) -> None:
        if self.optimizer == "adam":
            raise InputError(
                f"{self.name} gossips Adam's second moment, which [compression] would make negative; "
                'remove that table, or set algorithm.optimizer = "sgd"'
            )

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return (3 if self.optimizer == "adam" else 2) * mixing.messages_per_round * model_bytes
