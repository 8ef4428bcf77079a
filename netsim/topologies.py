"""Graphs of who averages with whom. Nodes are the ranks 0 to K - 1."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, model_validator

from netsim.options import Choice, by_name

if TYPE_CHECKING:
    import networkx as nx

    from netsim.mixing import Mixing

MAX_NODES = 65_536


class Topology(Choice):
    most_nodes: ClassVar[int] = MAX_NODES

    nodes: int = Field(8, ge=1, le=MAX_NODES)
    """The number of nodes. Under MPI, the number of ranks if left out."""
    weights: Literal["metropolis"] = "metropolis"
    """The rule for the mixing weights. Metropolis gives an edge 1 / (1 + the larger degree)."""

    @abstractmethod
    def graph(self) -> nx.Graph: ...

    def mixing(self, seed: int) -> Mixing:
        from netsim.mixing import Mixing, metropolis_weights

        return Mixing([metropolis_weights(self.graph())])

    def _exists_with(self, nodes: int) -> bool:
        return True

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.nodes > self.most_nodes:
            raise ValueError(f"a {self.name} graph may have at most {self.most_nodes} nodes, not {self.nodes}")
        if not self._exists_with(self.nodes):
            sides = range(self.nodes, 0, -1), range(self.nodes, self.most_nodes + 1)
            nearest = [str(size) for side in sides if (size := next(filter(self._exists_with, side), 0))]
            mend = f"; set nodes to {' or '.join(nearest)}" if nearest else ""
            raise ValueError(f"no such {self.name} has {self.nodes} nodes{mend}")
        return self


class Ring(Topology):
    """Each node is joined to the one before it and the one after it."""

    name = "ring"

    def graph(self) -> nx.Graph:
        return _cycle(self.nodes)


class Path(Topology):
    """A ring without the edge between its last node and its first."""

    name = "path"

    def graph(self) -> nx.Graph:
        import networkx as nx

        return nx.path_graph(self.nodes)


class Star(Topology):
    """Node 0 is joined to all others."""

    name = "star"

    def graph(self) -> nx.Graph:
        import networkx as nx

        return nx.star_graph(self.nodes - 1)


class Torus(Topology):
    """A grid that wraps round at its edges, as square as the node count allows, numbered row by row."""

    name = "torus"

    def graph(self) -> nx.Graph:
        return _product([_cycle(rows := self._rows(self.nodes)), _cycle(self.nodes // rows)])

    def _exists_with(self, nodes: int) -> bool:
        # A prime count would be a ring under another name.
        return nodes <= 3 or self._rows(nodes) > 1

    @staticmethod
    def _rows(nodes: int) -> int:
        return max(rows for rows in range(1, math.isqrt(nodes) + 1) if nodes % rows == 0)


class Hypercube(Topology):
    """Nodes whose ranks differ in one bit are joined. The node count is a power of two."""

    name = "hypercube"

    def graph(self) -> nx.Graph:
        return _product([_cycle(2)] * (self.nodes.bit_length() - 1))

    def _exists_with(self, nodes: int) -> bool:
        return nodes.bit_count() == 1


class Complete(Topology):
    """Every node is joined to every other. At most 1,024 nodes."""

    name = "complete"
    most_nodes = 1024

    def graph(self) -> nx.Graph:
        import networkx as nx

        return nx.complete_graph(self.nodes)


def _cycle(nodes: int) -> nx.Graph:
    import networkx as nx

    # networkx closes a cycle of one node with a self-loop.
    return nx.cycle_graph(nodes) if nodes > 2 else nx.path_graph(nodes)


def _product(factors: list[nx.Graph]) -> nx.Graph:
    import networkx as nx

    graph = nx.empty_graph(1)
    for factor in factors:
        graph = nx.convert_node_labels_to_integers(nx.cartesian_product(graph, factor), ordering="sorted")
    return graph


TOPOLOGIES: dict[str, type[Topology]] = by_name(Ring, Path, Star, Torus, Hypercube, Complete)
