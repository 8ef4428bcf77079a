"""The physical network: which resources a message uses, and how long it waits before it flows."""

import itertools
from collections.abc import Sequence
from functools import cache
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
    A directed graph has an edge back for each of its edges.
    Vertices may have an `uplink` and a `downlink`, which limit what they send and receive themselves,
    and a `name`. The graph's `pair_latency`, by source and target, holds in place of a route's own sum.
    """

    def __init__(self, graph: nx.Graph) -> None:
        self.graph = graph
        # Plain dictionaries, since networkx's views cost ten times as much to look into.
        self._links: dict[int, dict[int, dict[str, float]]] = dict(graph.adjacency())
        self._routes: dict[tuple[int, int], Route] = {}
        self._link, self._limit, self._exits = cache(self._new_link), cache(self._new_limit), cache(self._find_exits)

    def route(self, source: int, target: int) -> Route:
        if (source, target) not in self._routes:
            self._routes[source, target] = self.route_along(self.path(source, target))
        return self._routes[source, target]

    def route_along(self, path: Sequence[int]) -> Route:
        hops = list(itertools.pairwise(path))
        on_the_way = tuple(itertools.starmap(self._link, hops))
        uplink, downlink = self._limit(path[0], "uplink"), self._limit(path[-1], "downlink")
        pairs = self.graph.graph.get("pair_latency")
        latency = sum([self._links[a][b]["latency"] for a, b in hops]) if pairs is None else pairs[path[0]][path[-1]]
        return Route(latency, on_the_way + uplink + downlink, uplink + on_the_way + downlink)

    def path(self, source: int, target: int) -> list[int]:
        """The path with the fewest hops, then the lowest latency, then the lowest ranks from the source on."""
        if target in self._links[source]:
            return [source, target]
        layers = self._layers(source, target)
        if all(len(layer) == 1 for layer in layers):
            return [vertex for (vertex,) in layers]
        # For each vertex, the latency to the target and the next hop. The latency is in whole picoseconds,
        # so that equal sums tie whatever their order.
        onward = {target: (0, target)}
        for later, layer in itertools.pairwise(reversed(layers)):
            for vertex in layer:
                links = self._links[vertex]
                onward[vertex] = min(
                    (onward[hop][0] + round(links[hop]["latency"] * 1e12), hop) for hop in links.keys() & later
                )
        path = [source]
        while path[-1] != target:
            path.append(onward[path[-1]][1])
        return path

    def _layers(self, source: int, target: int) -> list[set[int]]:
        """The vertices on the paths with the fewest hops between two that are not adjacent, hop by hop.

        The search goes out from both ends, and on where it costs less. So it does not fan out at a hub, such as the
        core of racks, and its cost does not grow with the hub's degree.
        """
        exits = self._exits
        outward, inward = [{source}, exits(source)], [{target}, exits(target)]
        while not (middle := outward[-1] & inward[-1]):
            cheaper = sum(map(len, map(exits, outward[-1]))) <= sum(map(len, map(exits, inward[-1])))
            side = outward if cheaper else inward
            side.append(set().union(*map(exits, side[-1])).difference(*side[-2:]))
            if not side[-1]:
                raise InputError(f"the network has no path from node {source} to node {target}")
        outward[-1] = inward[-1] = middle
        for side in outward, inward:
            for depth in range(len(side) - 2, 0, -1):
                side[depth] = {vertex for vertex in side[depth] if not exits(vertex).isdisjoint(side[depth + 1])}
        return outward + inward[-2::-1]

    def _find_exits(self, vertex: int) -> set[int]:
        """Its neighbours but for dead ends, which lie on no path. A backbone has thousands."""
        return {neighbour for neighbour in self._links[vertex] if len(self._links[neighbour]) > 1}

    def _new_link(self, near: int, far: int) -> Resource:
        return Resource(self._links[near][far]["bandwidth"], f"{self._name(near)} to {self._name(far)}")

    def _new_limit(self, vertex: int, limit: str) -> tuple[Resource, ...]:
        capacity = self.graph.nodes[vertex].get(limit)
        return () if capacity is None else (Resource(capacity, f"{self._name(vertex)}'s {limit}"),)

    def _name(self, vertex: int) -> str:
        name: str = self.graph.nodes[vertex].get("name", f"node {vertex}")
        return name
