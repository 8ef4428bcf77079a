"""Undirected graphs that are drawn once, from the scenario's seed."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from netsim.seeding import random_stream
from netsim.topologies.base import MayBeDisconnected

if TYPE_CHECKING:
    import networkx as nx

    from netsim.topologies.mixing import Mixing

USUAL_DEGREE = 4
MOST_DRAWS = 100
# Large graphs get fewer draws, so that one which is never connected is refused within seconds.
MOST_NODES_DRAWN = 200_000


class Drawn(MayBeDisconnected):
    density_key: ClassVar[str]
    """The option to raise for a graph that is more often connected."""

    @abstractmethod
    def draw(self, seed: int) -> nx.Graph: ...

    def mixing(self, seed: int) -> Mixing:
        import networkx as nx

        most_draws = 1 if self.allow_disconnected else min(MOST_DRAWS, MOST_NODES_DRAWN // self.nodes)
        for attempt in range(most_draws):
            graph = self.draw(int(random_stream(seed, "topology", step=attempt).integers(2**32)))
            if nx.is_connected(graph):
                redrawn = f"the {self.name} graph is draw {attempt + 1}: the earlier ones were disconnected"
                return self._weighted(graph, [redrawn] if attempt else [])
        subject = f"the {self.name} graph" + (f", at the last of {most_draws} draws," if most_draws > 1 else "")
        return self._weighted(graph, self._check_connected(graph, subject, f"Raise topology.{self.density_key}"))


class RandomRegular(Drawn):
    """A random graph in which all nodes have the same degree: an expander, almost always."""

    name = "random-regular"
    density_key = "degree"

    degree: int | None = Field(None, ge=1, le=100)
    """The number of neighbours of each node. By default 4, or all other nodes if there are fewer."""

    def draw(self, seed: int) -> nx.Graph:
        import networkx as nx

        degree = self.degree or min(USUAL_DEGREE, self.nodes - 1)
        # networkx retries almost for ever on dense graphs.
        if 2 * degree > self.nodes:
            return nx.complement(nx.random_regular_graph(self.nodes - 1 - degree, self.nodes, seed))
        return nx.random_regular_graph(degree, self.nodes, seed)

    def _exists_with(self, nodes: int) -> bool:
        return self.degree is None or (nodes > self.degree and nodes * self.degree % 2 == 0)

    def _expected_edges(self) -> float:
        return self.nodes * (self.degree or USUAL_DEGREE) / 2


class ErdosRenyi(Drawn):
    """Each pair of nodes is joined with the same probability."""

    name = "erdos-renyi"
    density_key = "probability"

    probability: float | None = Field(None, ge=1e-9, le=1)
    """The probability of each edge. By default 2 ln(K) / K, which is twice the threshold for a connected graph."""

    def draw(self, seed: int) -> nx.Graph:
        import networkx as nx

        return nx.fast_gnp_random_graph(self.nodes, self._probability(), seed)

    def _probability(self) -> float:
        return self.probability or 2 * math.log(self.nodes) / self.nodes

    def _expected_edges(self) -> float:
        return self._probability() * math.comb(self.nodes, 2)


class SmallWorld(Drawn):
    """Watts and Strogatz's graph: a ring of near neighbours, with some edges moved to random nodes."""

    name = "small-world"
    density_key = "degree"

    degree: int | None = Field(None, ge=2, le=100, multiple_of=2)
    """The number of neighbours before rewiring, which must be even. By default 4, or all other nodes if there are
    fewer."""
    rewiring: float = Field(0.2, ge=0, le=1)
    """The probability that an edge is moved."""

    def draw(self, seed: int) -> nx.Graph:
        import networkx as nx

        return nx.watts_strogatz_graph(self.nodes, self.degree or min(USUAL_DEGREE, self.nodes), self.rewiring, seed)

    def _exists_with(self, nodes: int) -> bool:
        return self.degree is None or nodes > self.degree

    def _expected_edges(self) -> float:
        return self.nodes * (self.degree or USUAL_DEGREE) / 2


class RandomGeometric(Drawn):
    """Nodes lie at random in the unit square, and those within a radius of each other are joined."""

    name = "random-geometric"
    density_key = "radius"

    radius: float | None = Field(None, gt=0, le=2)
    """The distance within which nodes are joined. By default sqrt(2 ln(K) / (pi K)), at which most such graphs are
    connected."""

    def draw(self, seed: int) -> nx.Graph:
        import networkx as nx

        return nx.random_geometric_graph(self.nodes, self._radius(), seed=seed, pos_name="position")

    def _radius(self) -> float:
        return self.radius or math.sqrt(2 * math.log(self.nodes) / (math.pi * self.nodes))

    def _expected_edges(self) -> float:
        return min(1, math.pi * self._radius() ** 2) * math.comb(self.nodes, 2)
