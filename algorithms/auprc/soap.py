"""The single-machine methods, parallelised by averaging all nodes' gradients. They ignore the mixing weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from algorithms.annotations import Mixing, Tensor
from algorithms.auprc.dscgdm import DecayingRanks
from algorithms.auprc.method import ApMethod, ApState
from algorithms.descent import Share
from algorithms.tasks import BinaryTask
from netsim import Communicator, all_reduce
from netsim.collectives import all_reduce_bytes


class Centralized(ApMethod):
    needs_doubly_stochastic = False
    compresses: ClassVar = {"all_reduce"}
    averages_gradients = True

    async def step(self, comm: Communicator, task: BinaryTask, state: ApState, t: int) -> ApState:
        v, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, await all_reduce(comm, v) / comm.size)
        return replace(state, x=self.descend(state, t))

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        return all_reduce_bytes(mixing.size, model_bytes)


class Soap(Centralized):
    """SOAP, with SGD or Adam. Only the rank estimates of the sampled positives are updated.

    U_i <- (1 - beta) U_i + beta g_i for i in B
    x <- x - eta (mean of v over the nodes)
    """

    name = "soap"

    beta: Share = 0.9
    """The weight of the new rank in a positive's estimate."""

    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        u = state.ranks.index_select(0, anchors).lerp(g, self.beta)
        return state.ranks.index_copy(0, anchors, u), u


class MoapV2(Centralized, DecayingRanks):
    """MOAP-V2: SE-DSCGDM's rank estimates and momentum, with the estimates clipped to the range that a rank can take.

    U <- U clipped to [0, m max l] x [l_ii, n max l]
    momentum <- (1 - gamma) momentum + gamma (mean of v over the nodes)
    x <- x - eta momentum
    """

    name = "moap-v2"

    # pydantic would take the default of the first base, which has no momentum.
    gamma: Share = DecayingRanks.model_fields["gamma"].default

    def estimate(self, task: BinaryTask, state: ApState, anchors: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        ranks, _ = super().estimate(task, state, anchors, g)
        most = task.constant(g, task.positives * self.loss.largest, task.rows * self.loss.largest)
        ranks = ranks.maximum(task.constant(g, 0, self.loss.at_tie)).minimum(most)
        return ranks, ranks.index_select(0, anchors)

    def estimate_together(self, *args: Any) -> tuple[Sequence[Tensor], Tensor]:
        """Node by node, since each has its own bounds."""
        return ApMethod.estimate_together(self, *args)
