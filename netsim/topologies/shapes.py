"""Undirected graphs that their node count decides."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from netsim.limits import MAX_DENSE_NODES
from netsim.topologies.base import Topology

if TYPE_CHECKING:
    import networkx as nx

    from netsim.topologies.mixing import Mixing


class Shape(Topology):
    @abstractmethod
    def graph(self) -> nx.Graph: ...

    def mixing(self, seed: int) -> Mixing:
        return self._weighted(self.graph())


class Ring(Shape):
    """Each node is joined to the one before it and the one after it."""

    name = "ring"

    def graph(self) -> nx.Graph:
        return _line(self.nodes, closed=True)


class Path(Shape):
    """A ring without the edge between its last node and its first."""

    name = "path"

    def graph(self) -> nx.Graph:
        return _line(self.nodes, closed=False)


class Star(Shape):
    """Node 0 is joined to all others."""

    name = "star"

    def graph(self) -> nx.Graph:
        import networkx as nx

        return nx.star_graph(self.nodes - 1)


class Grid(Shape):
    """Rows and columns, as square as the node count allows, numbered row by row."""

    name = "grid"

    def graph(self) -> nx.Graph:
        return self._lattice(closed=False)

    def _lattice(self, closed: bool) -> nx.Graph:
        import networkx as nx

        columns = self.nodes // (rows := self._rows(self.nodes))
        product = nx.cartesian_product(_line(rows, closed), _line(columns, closed))
        return nx.convert_node_labels_to_integers(product, ordering="sorted")

    def _exists_with(self, nodes: int) -> bool:
        # A prime count would be a path or a ring under another name.
        return nodes <= 3 or self._rows(nodes) > 1

    @staticmethod
    def _rows(nodes: int) -> int:
        return max(rows for rows in range(1, math.isqrt(nodes) + 1) if nodes % rows == 0)


class Torus(Grid):
    """A grid that wraps round at its edges, as square as the node count allows, numbered row by row."""

    name = "torus"

    def graph(self) -> nx.Graph:
        return self._lattice(closed=True)


class Hypercube(Shape):
    """Nodes whose ranks differ in one bit are joined. The node count is a power of two."""

    name = "hypercube"

    def graph(self) -> nx.Graph:
        import networkx as nx

        graph = nx.empty_graph(self.nodes)
        bits = [1 << place for place in range(self.nodes.bit_length() - 1)]
        graph.add_edges_from((node, node | bit) for node in range(self.nodes) for bit in bits if not node & bit)
        return graph

    def _exists_with(self, nodes: int) -> bool:
        return nodes.bit_count() == 1


class BalancedTree(Shape):
    """A tree with node 0 at its root, filled level by level."""

    name = "tree"

    children: PositiveInt = 2
    """The maximum number of children of a node."""

    def graph(self) -> nx.Graph:
        import networkx as nx

        graph = nx.empty_graph(self.nodes)
        graph.add_edges_from(((node - 1) // self.children, node) for node in range(1, self.nodes))
        return graph


class Barbell(Shape):
    """Two complete graphs, of half the nodes each, joined by one edge. At most 1,024 nodes."""

    name = "barbell"
    most_nodes = MAX_DENSE_NODES

    def graph(self) -> nx.Graph:
        import networkx as nx

        half = self.nodes // 2
        graph = nx.union(nx.complete_graph(half), nx.complete_graph(range(half, self.nodes)))
        if half:
            graph.add_edge(half - 1, half)
        return graph


class Complete(Shape):
    """Every node is joined to every other. At most 1,024 nodes."""

    name = "complete"
    most_nodes = MAX_DENSE_NODES

    def graph(self) -> nx.Graph:
        import networkx as nx

        return nx.complete_graph(self.nodes)


def _line(nodes: int, closed: bool) -> nx.Graph:
    import networkx as nx

    # networkx closes a cycle of one node with a self-loop.
    return nx.cycle_graph(nodes) if closed and nodes > 2 else nx.path_graph(nodes)
