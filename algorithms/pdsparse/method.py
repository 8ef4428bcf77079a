"""PD-Sparse as a method: a step is an epoch on node 0."""

from operator import itemgetter

from pydantic import Field

from algorithms.annotations import csr_matrix
from algorithms.multilabel.base import LabelModel, LabelTraining, MultilabelMethod, Trained
from algorithms.pdsparse.settings import PDSparseSettings
from algorithms.pdsparse.state import EpochState, EpochTask
from netsim import Communicator


class PDSparse(MultilabelMethod, PDSparseSettings):
    """PD-Sparse: one sparse linear model that ranks each row's labels above all others. It is serial.

    min  l1 |W|_1 + |W|^2 / 2 + c sum_i max(0, 1 + max_{k not in P_i} w_k.x_i - min_{k in P_i} w_k.x_i)
    """

    name = "pd-sparse"

    threads: int = Field(1, ge=1, le=1024)
    """Has no effect, because every step depends on the weights from the step before."""

    @classmethod
    def model_type(cls) -> type[LabelModel]:
        from algorithms.ppdsparse.model import SparseModel

        return SparseModel

    def prepare(self, features: csr_matrix, labels: csr_matrix, seed: int, nodes: int) -> LabelTraining:
        from algorithms.pdsparse.solver import PDSparseTraining

        training = PDSparseTraining(features, labels, self, seed)
        if nodes * self.threads > 1:
            training.notes.append(f"{self.name} is serial: one thread on node 0 does all the work")
        return training

    def train_alone(self, features: csr_matrix, labels: csr_matrix, seed: int) -> Trained:
        from algorithms.pdsparse.solver import PDSparseTraining

        training, state = PDSparseTraining(features, labels, self, seed), EpochState()
        while not state.done:
            state, _ = training.epoch(state)
        return training.assemble([training.snapshot(state)])

    def init(self, task: EpochTask) -> EpochState:
        return EpochState()

    async def step(self, comm: Communicator, task: EpochTask, state: EpochState, t: int) -> EpochState:
        if comm.rank > 0:
            return EpochState(done=True)
        state, _ = await comm.compute(task.epoch, state, work=itemgetter(1))
        return state

    def is_done(self, state: EpochState) -> bool:
        return state.done
