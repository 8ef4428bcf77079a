"""What ends a run before its last step: a budget of time or of bytes, or a metric that is good enough."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from netsim.options import Options
from netsim.units import Bytes, Seconds
from runners.common.metrics import BUSIEST, Metrics
from runners.tasks.base import TaskDefinition, is_paid_for


class Budget(Options):
    time: Seconds | None = None
    """End the run after this much simulated time, such as "90 s". Under MPI it is wall time."""
    bytes: Bytes | None = None
    """End the run when all nodes together have sent this much, such as "50 MB"."""
    busiest_bytes: Bytes | None = None
    """End the run when any one node has sent this much."""

    @property
    def limits(self) -> dict[str, float]:
        """By the names that these costs have in results."""
        costs = {"time_s": self.time, "bytes_sent": self.bytes, BUSIEST: self.busiest_bytes}
        return {name: float(limit) for name, limit in costs.items() if limit is not None}


class Stop(Budget):
    """A run ends at the first evaluation that reaches any of these, and at the latest after its `steps`."""

    metric: str | None = None
    """End the run when this metric, such as `val_loss`, reaches `value`."""
    value: float | None = None
    """The target for `metric`. It is reached at or above this value, or at or below it for a metric that should
    fall."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (self.metric is None) != (self.value is None):
            raise ValueError('needs both a metric and its value, such as metric = "val_loss" and value = 0.1')
        return self

    @property
    def is_set(self) -> bool:
        return bool(self.limits) or self.metric is not None

    def reached_by(self, row: Mapping[str, Any], metrics: Metrics, task: type[TaskDefinition]) -> str | None:
        """The cost or the metric of an evaluation that ends the run, if one does."""
        if self.metric is not None and self.value is not None and row.get(self.metric) is not None:
            is_unpaid = task.is_of_mean(self.metric) and not is_paid_for(row)
            if metrics[self.metric].meets(row[self.metric], self.value) and not is_unpaid:
                return self.metric
        return next((name for name, limit in self.limits.items() if row.get(name, 0) >= limit), None)
