"""The physical network: which resources a message uses, and how long it waits before it flows."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import networkx as nx

from netsim.errors import InputError
from netsim.flows import Resource


class Route(NamedTuple):
    latency: float
    resources: tuple[Resource, ...]


class Network:
    """Routes over a graph whose first vertices are the ranks; any further ones only forward.

    Edges have `latency` in seconds and `bandwidth` in bytes a second, the latter for each direction.
    Vertices may have an `uplink` and a `downlink`, which limit what they send and receive themselves.
    """

    def __init__(self, graph: nx.Graph) -> None:
        self.graph = graph
        self._resources: dict[Hashable, Resource] = {}
        self._routes: dict[tuple[int, int], Route] = {}

    def route(self, source: int, target: int) -> Route:
        if (source, target) not in self._routes:
            self._routes[source, target] = self.route_along(self.path(source, target))
        return self._routes[source, target]

    def route_along(self, path: Sequence[int]) -> Route:
        links = {hop: self.graph.edges[hop] for hop in itertools.pairwise(path)}
        capacities: dict[Hashable, float | None] = {hop: link["bandwidth"] for hop, link in links.items()}
        for vertex, limit in (path[0], "uplink"), (path[-1], "downlink"):
            capacities[vertex, limit] = self.graph.nodes[vertex].get(limit)
        resources = tuple(
            self._resources.setdefault(key, Resource(capacity))
            for key, capacity in capacities.items()
            if capacity is not None
        )
        return Route(sum(link["latency"] for link in links.values()), resources)

    def path(self, source: int, target: int) -> list[int]:
        """The path with the fewest hops, then the lowest latency, then the lowest ranks from the source on."""
        adjacent = self.graph.adj
        # For each vertex, the latency to the target and the next hop. The latency is in whole picoseconds,
        # so that equal sums tie whatever their order.
        onward = {target: (0, target)}
        frontier = {target}

        def best_hop(vertex: int, candidates: set[int]) -> tuple[int, int]:
            return min((onward[hop][0] + round(adjacent[vertex][hop]["latency"] * 1e12), hop) for hop in candidates)

        while not (first_hops := {vertex for vertex in frontier if vertex in adjacent[source]}):
            reached: dict[int, set[int]] = {}
            for vertex in frontier:
                for neighbour in adjacent[vertex]:
                    if neighbour not in onward:
                        reached.setdefault(neighbour, set()).add(vertex)
            if not reached:
                raise InputError(f"the network has no path from node {source} to node {target}")
            onward |= {vertex: best_hop(vertex, hops) for vertex, hops in reached.items()}
            frontier = set(reached)
        path = [source, best_hop(source, first_hops)[1]]
        while path[-1] != target:
            path.append(onward[path[-1]][1])
        return path
