"""The physical network: which resources a message uses, and how long it waits before it flows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx

from netsim.errors import InputError
from netsim.hardware.flows import Resource


class Route(NamedTuple):
    latency: float
    resources: tuple[Resource, ...]
    in_order: tuple[Resource, ...]
    """The same, as a packet meets them."""


class Network:
    """Routes over a graph whose first vertices are the ranks; any further ones only forward.

    Edges have `latency` in seconds and `bandwidth` in bytes a second, the latter for each direction.
    A directed graph has an edge each way between any two vertices.
    Vertices may have an `uplink` and a `downlink`, which limit what they send and receive themselves,
    and a `name`. The graph's `pair_latency`, by source and target, holds in place of a route's own sum.
    """

    def __init__(self, graph: nx.Graph) -> None:
        self.graph = graph
        self._resources: dict[tuple[int, int | str], Resource] = {}
        self._routes: dict[tuple[int, int], Route] = {}

    def route(self, source: int, target: int) -> Route:
        if (source, target) not in self._routes:
            self._routes[source, target] = self.route_along(self.path(source, target))
        return self._routes[source, target]

    def route_along(self, path: Sequence[int]) -> Route:
        links = {hop: self.graph.edges[hop] for hop in itertools.pairwise(path)}
        on_the_way = [self._resource(hop, link["bandwidth"]) for hop, link in links.items()]
        uplink, downlink = self._limit(path[0], "uplink"), self._limit(path[-1], "downlink")
        pairs = self.graph.graph.get("pair_latency")
        latency = sum(link["latency"] for link in links.values()) if pairs is None else pairs[path[0]][path[-1]]
        return Route(latency, (*on_the_way, *uplink, *downlink), (*uplink, *on_the_way, *downlink))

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
                    # A dead end lies on no path, and a backbone has thousands.
                    if neighbour not in onward and len(adjacent[neighbour]) > 1:
                        reached.setdefault(neighbour, set()).add(vertex)
            if not reached:
                raise InputError(f"the network has no path from node {source} to node {target}")
            onward |= {vertex: best_hop(vertex, hops) for vertex, hops in reached.items()}
            frontier = set(reached)
        path = [source, best_hop(source, first_hops)[1]]
        while path[-1] != target:
            path.append(onward[path[-1]][1])
        return path

    def _limit(self, vertex: int, limit: str) -> list[Resource]:
        capacity = self.graph.nodes[vertex].get(limit)
        return [] if capacity is None else [self._resource((vertex, limit), capacity)]

    def _resource(self, key: tuple[int, int | str], capacity: float) -> Resource:
        """The key is a vertex, and either the next vertex or which of its own limits."""
        if key not in self._resources:
            near, far = (self.graph.nodes[end].get("name", f"node {end}") if end in self.graph else end for end in key)
            self._resources[key] = Resource(capacity, f"{near} to {far}" if key[1] in self.graph else f"{near}'s {far}")
        return self._resources[key]
