"""SLEEC as a method: its clusters are dealt to nodes and threads."""

from typing import TYPE_CHECKING, cast

from algorithms.annotations import csr_matrix
from algorithms.multilabel.base import LabelModel
from algorithms.multilabel.dealing import DealtMethod, LabelState
from algorithms.multilabel.items import WorkItems
from algorithms.multilabel.schedules import LabelTask
from algorithms.sleec.settings import SleecSettings
from netsim import Communicator

if TYPE_CHECKING:
    from algorithms.sleec.learners import Learners


class Sleec(DealtMethod, SleecSettings):
    """SLEEC: a row takes the labels of its nearest training rows, in an embedding that is learnt for each cluster."""

    name = "sleec"

    @classmethod
    def model_type(cls) -> type[LabelModel]:
        from algorithms.sleec.model import SleecModel

        return SleecModel

    def items(self, features: csr_matrix, labels: csr_matrix, seed: int) -> WorkItems:
        from algorithms.sleec.learners import Learners

        return Learners(features, labels, self, seed, self.threads)

    async def step(self, comm: Communicator, task: LabelTask, state: LabelState, t: int) -> LabelState:
        """Each node pays for the clustering of every learner that it meets, though simulated nodes share them."""
        after, items = await super().step(comm, task, state, t), cast("Learners", task.plan.items)
        met_before, met = (
            {item % items.learners for chunk in each.finished for item in task.plan.chunks[chunk]}
            for each in (state, after)
        )
        if new := len(met - met_before):
            await comm.compute(lambda: None, work=-(-new // self.threads) * items.clustering_work)
        return after
