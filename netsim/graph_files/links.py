"""The latencies and bandwidths of a graph file's edges. They are read only where the file is the network."""

import math
from typing import Any, NamedTuple

import networkx as nx

from netsim.errors import InputError
from netsim.graph_files.attributes import link_attribute
from netsim.graph_files.graphs import GraphFile
from netsim.graph_files.listing import Edge
from netsim.graph_files.quantities import Quantities

EARTH_RADIUS_M = 6_371_000
LIGHT_IN_FIBRE_M_PER_S = 2e8

Link = dict[str, float]
Pair = tuple[int, int]


class LinkKeys(NamedTuple):
    """The keys of [network] that say what a graph file leaves open."""

    directed: bool | None = None
    decimal: str | None = None
    latency_unit: str | None = None
    bandwidth_unit: str | None = None


def with_links(file: GraphFile, keys: LinkKeys) -> nx.Graph:
    """The file's graph, whose edges may have a `latency` and a `bandwidth`. graph.graph["notes"] says what was assumed.

    It is directed only if a link differs by direction, and then has each edge both ways.
    """
    values = (value for edge in file.edges for value in edge.attributes.values())
    quantities = Quantities(values, keys.decimal, file.has_semicolons)
    links = _fastest_each_way(file, keys, quantities)
    uneven = [(a, b) for (a, b), link in links.items() if a < b and links.get((b, a), link) != link]
    directed, notes = keys.directed, [f"{quantities.doubt}. It is read as a point"] * bool(quantities.doubt)
    if directed is None:
        # An edge list does not say. One that has all its edges both ways lists directions, not parallel links.
        directed = all((b, a) in links for a, b in links) if file.directed is None else file.directed
        if uneven and not directed and file.directed is None:
            notes.append(
                f"pairs that are listed both ways with different values: {len(uneven):,}. They count as parallel "
                "links; if each line is one direction, set network.directed = true"
            )
    if merged := len(file.edges) - len(links if directed else file.graph.edges):
        notes.append(f"parallel edges merged, keeping the fastest: {merged:,}")
    graph = file.graph.to_directed() if directed and uneven else file.graph.copy()
    for a, b, link in graph.edges(data=True):
        both_ways = [links[pair] for pair in ((a, b), (b, a)) if pair in links]
        link.update(both_ways[0] if directed else max(both_ways, key=_speed))
    if graph.is_directed():
        notes.append(f"links whose two directions have their own values, and count as two: {len(uneven):,}")
    notes += _add_fibre_latencies(graph, file)
    graph.graph = {"from_file": True, "notes": [f"{file.path.name}: {note}" for note in notes]}
    return graph


def _fastest_each_way(file: GraphFile, keys: LinkKeys, quantities: Quantities) -> dict[Pair, Link]:
    """A message travels on one link, so of parallel ones the fastest counts."""
    links: dict[Any, Link] = {}
    for edge in file.edges:
        link = _read_link(edge, quantities, keys, file)
        if (pair := (edge.source, edge.target)) not in links or _speed(link) > _speed(links[pair]):
            links[pair] = link
    return links


def _read_link(edge: Edge, quantities: Quantities, keys: LinkKeys, file: GraphFile) -> Link:
    link: Link = {}
    for name, written in edge.attributes.items():
        claim = link_attribute(name)
        assert claim is not None
        given = getattr(keys, f"{claim.measure}_unit")
        try:
            value = quantities.parse(written, claim.measure, claim.unit or given)
            if not math.isclose(link.setdefault(claim.measure, value), value):
                raise ValueError(f"the edge has its {claim.measure} twice, with different values; keep one")
        except ValueError as error:
            raise InputError(f"{file.path}, {edge.place}: {name}: {error}") from None
    return link


def _speed(link: Link) -> tuple[float, float]:
    return link.get("bandwidth", 0), -link.get("latency", math.inf)


def _add_fibre_latencies(graph: nx.Graph, file: GraphFile) -> list[str]:
    def position(node: int) -> tuple[float, float]:
        if (degrees := graph.nodes[node].get("position")) is None:
            longitude, latitude = located[node]
            raise InputError(
                f"{file.path}, node {graph.nodes[node]['name']}: longitude {longitude} and latitude {latitude} are "
                "not degrees; mend or rename them, or give its edges a latency"
            )
        return degrees  # type: ignore[no-any-return]

    located = nx.get_node_attributes(graph, "coordinates")
    placed = [(a, b) for a, b, given in graph.edges(data="latency") if given is None and {a, b} <= located.keys()]
    for a, b in placed:
        graph.edges[a, b]["latency"] = fibre_latency(position(a), position(b))
    note = f"{len(placed):,} of {len(graph.edges):,} links take their latency from coordinates, at 200 km a millisecond"
    return [note] if placed else []


def fibre_latency(start: tuple[float, float], end: tuple[float, float]) -> float:
    """Along the great circle. Real fibre takes detours, so this is a lower bound."""
    (lon_a, lat_a), (lon_b, lat_b) = map(math.radians, start), map(math.radians, end)
    haversine = (
        math.sin((lat_b - lat_a) / 2) ** 2 + math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_M * math.asin(min(1, math.sqrt(haversine))) / LIGHT_IN_FIBRE_M_PER_S
