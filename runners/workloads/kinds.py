"""The kinds of task that an algorithm can ask for."""

from typing import NamedTuple

from netsim.options import Options
from runners.workloads.binary.options import BinaryData
from runners.workloads.multilabel.options import MultilabelData


class TaskKind(NamedTuple):
    workload: str
    """Where its Workload class is. Importing that takes seconds, so it waits until the scenario is checked."""
    data: type[Options] | None = None
    """What checks its [data] table."""
    has_model: bool = False
    predictor: str | None = None
    """Where the function is that scores new data with a run's model."""


TASK_KINDS = {
    "vector": TaskKind("runners.workloads.vector:VectorWorkload"),
    "binary": TaskKind(
        "runners.workloads.binary.workload:BinaryWorkload",
        BinaryData,
        has_model=True,
        predictor="runners.workloads.binary.prediction:predict",
    ),
    "multilabel": TaskKind(
        "runners.workloads.multilabel.workload:MultilabelWorkload",
        MultilabelData,
        predictor="runners.workloads.multilabel.prediction:predict",
    ),
}
