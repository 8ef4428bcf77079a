"""The tasks that a scenario can name."""

from typing import NamedTuple

from algorithms.consensus import Averaging
from algorithms.descent import Descent
from algorithms.ppdsparse.method import OneVersusAll
from netsim.options import Options
from runners.tasks.classification.options import BinaryData, LabelledData
from runners.tasks.convex.options import ConvexData, LogisticData
from runners.tasks.multilabel.options import MultilabelData


class TaskKind(NamedTuple):
    workload: str
    """Where its Workload class is. Importing that takes seconds, so it waits until the scenario is checked."""
    data: type[Options] | None = None
    """What checks its [data] table."""
    has_model: bool = False
    predictor: str | None = None
    """Where the function is that scores new data with a run's model."""
    algorithm: type = Descent
    """What its algorithms derive from. The workload relies on that class's options and state."""


TASK_KINDS = {
    "binary": TaskKind(
        "runners.tasks.binary.workload:BinaryWorkload",
        BinaryData,
        has_model=True,
        predictor="runners.tasks.binary.prediction:predict",
    ),
    "multiclass": TaskKind(
        "runners.tasks.multiclass.workload:MulticlassWorkload",
        LabelledData,
        has_model=True,
        predictor="runners.tasks.multiclass.prediction:predict",
    ),
    "least-squares": TaskKind("runners.tasks.convex.workload:LeastSquaresWorkload", ConvexData),
    "logistic": TaskKind("runners.tasks.convex.workload:LogisticWorkload", LogisticData),
    "multilabel": TaskKind(
        "runners.tasks.multilabel.workload:MultilabelWorkload",
        MultilabelData,
        predictor="runners.tasks.multilabel.prediction:predict",
        algorithm=OneVersusAll,
    ),
    "vector": TaskKind("runners.tasks.vector:VectorWorkload", algorithm=Averaging),
}


def tasks_with_key(key: str) -> list[str]:
    """Those whose [data] table has it."""
    return [task for task, kind in TASK_KINDS.items() if kind.data and key in kind.data.model_fields]
