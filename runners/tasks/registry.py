"""Every task that a scenario can name."""

from typing import Any

from algorithms.base import Algorithm
from algorithms.registry import ALGORITHMS
from runners.common.metrics import Metric, Metrics
from runners.storage.results import RunFolder
from runners.tasks.base import TaskDefinition
from runners.tasks.classification.binary import Binary
from runners.tasks.classification.multiclass import Multiclass
from runners.tasks.convex.definition import LeastSquares, Logistic
from runners.tasks.multilabel.definition import Multilabel
from runners.tasks.vector import Vector

TASKS: dict[str, type[TaskDefinition]] = {
    task.name: task for task in (Binary, Multiclass, LeastSquares, Logistic, Multilabel, Vector)
}


def tasks_with_key(key: str) -> list[str]:
    """Those whose [data] table has it."""
    return [name for name, task in TASKS.items() if task.data_options and key in task.data_options.model_fields]


def define_metrics(task: type[TaskDefinition], algorithm: type[Algorithm], names: list[str]) -> Metrics:
    """Those that the task does not declare are the method's."""
    return Metrics(
        {name: task.metrics.get(name) or Metric(name.replace("_", " "), algorithm.direction_of(name)) for name in names}
    )


def task_of(run: RunFolder, summary: dict[str, Any]) -> type[TaskDefinition]:
    # The first release's summaries name neither their task nor their metrics' directions.
    return TASKS.get(summary.get("task") or str(run.read_scenario().get("task")), TaskDefinition)


def metrics_of(run: RunFolder, summary: dict[str, Any]) -> Metrics:
    if "definitions" in summary:
        return Metrics({name: Metric(*map(each.get, Metric._fields)) for name, each in summary["definitions"].items()})
    algorithm = ALGORITHMS.get(summary["algorithm"], Algorithm)
    return define_metrics(task_of(run, summary), algorithm, [*summary["metrics"], *summary["extras"]])
