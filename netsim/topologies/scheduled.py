"""Directed and time-varying graphs. They bring their own weights, all doubly stochastic."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import Field

from netsim.topologies.base import Topology

if TYPE_CHECKING:
    from netsim.topologies.mixing import Mixing


class Scheduled(Topology):
    def _has_own_weights(self) -> bool:
        return True


class Exponential(Scheduled):
    """Directed: node i sends to i + 1, i + 2, i + 4, ... in every round, and all weights are equal."""

    name = "exponential"

    def mixing(self, seed: int) -> Mixing:
        from netsim.topologies.scheduled_matrices import equal_shifts, powers_of_two_below

        return self._mixing_of([equal_shifts(self.nodes, powers_of_two_below(self.nodes))])

    def _expected_edges(self) -> float:
        return self.nodes * (self.nodes - 1).bit_length()


class OnePeerExponential(Exponential):
    """Node i sends to i + 1 in one round, to i + 2 in the next, then to i + 4, and so on. It averages exactly if K is a
    power of two."""

    name = "one-peer-exponential"

    def mixing(self, seed: int) -> Mixing:
        from netsim.topologies.scheduled_matrices import equal_shifts, powers_of_two_below

        return self._mixing_of([equal_shifts(self.nodes, [hop]) for hop in powers_of_two_below(self.nodes) or [0]])


class BaseGraph(Scheduled):
    """The Base-(k+1) graph of Takezawa et al. (2023), which averages exactly within its period for any K."""

    name = "base"

    degree: int = Field(1, ge=1, le=100)
    """k, the maximum number of neighbours that a node has in one round."""

    def mixing(self, seed: int) -> Mixing:
        from netsim.topologies.scheduled_matrices import base_graph

        return self._mixing_of(base_graph(self.nodes, self.degree))

    def _expected_edges(self) -> float:
        return self.nodes * self.degree / 2 * math.log(self.nodes, self.degree + 1)


class RandomMatching(Scheduled):
    """In every round, the nodes form new random pairs and each pair averages. With an odd K, one node is idle."""

    name = "random-matching"

    def mixing(self, seed: int) -> Mixing:
        from netsim.topologies.mixing import RandomMatchings

        return RandomMatchings(self.nodes, seed, self.laziness)
