"""The [target] table of a sweep, and what a run had spent when it first met it."""

import numpy as np

from netsim.options import Options
from runners.common.formatting import VANISHING, metric_label

COSTS_TO_TARGET = "steps_to_target", "time_s_to_target", "bytes_to_target"


class Target(Options):
    """The quality at which a sweep's runs are compared."""

    metric: str
    """A metric that training improves, such as `test_ap`."""
    value: float
    """Met at this value or above; for a distance, a norm, a loss or `suboptimality`, at this value or below."""

    def __str__(self) -> str:
        sign = "\N{LESS-THAN OR EQUAL TO}" if self.metric in VANISHING else "\N{GREATER-THAN OR EQUAL TO}"
        return f"{metric_label(self.metric)} {sign} {self.value:g}"

    def costs(self, table: dict[str, np.ndarray]) -> dict[str, float]:
        """Those of the first row of metrics.csv that meets the target. Empty if none does."""
        values = table.get(self.metric, np.empty(0))
        met = np.flatnonzero(values <= self.value if self.metric in VANISHING else values >= self.value)
        if len(met) == 0:
            return {}
        step, seconds, sent = (table[column][met[0]] for column in ("step", "time_s", "bytes_sent"))
        return dict(zip(COSTS_TO_TARGET, (int(step), float(seconds), int(sent)), strict=True))
