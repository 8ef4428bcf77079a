"""What gossip on a graph is predicted to cost."""

import math
from typing import NamedTuple

from netsim.topologies.mixing import Mixing


class Decay(NamedTuple):
    distances: list[float]
    """After 0, 1, 2, ... rounds from random values, as shares of the first. It may end above the tolerance."""
    rounds: float
    """To the tolerance; infinite if that is never reached."""
    is_upper_bound: bool


class Forecast(NamedTuple):
    name: str
    mixing: Mixing
    decay: Decay
    bytes_a_round: float
    seconds_a_round: float
    rounds_timed: int

    @property
    def seconds(self) -> float:
        return self._total(self.seconds_a_round)

    @property
    def bytes(self) -> float:
        return self._total(self.bytes_a_round)

    def _total(self, each_round: float) -> float:
        return math.inf if math.isinf(self.decay.rounds) else self.decay.rounds * each_round
