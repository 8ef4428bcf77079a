"""From a file in any graph format to a simple graph on the numbers 0 to K - 1, with latencies and bandwidths."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from netsim.errors import InputError, first_few
from netsim.graph_files.edge_lists import read_edge_list
from netsim.graph_files.listing import Listing, check_counts, decode_text, read_bytes
from netsim.graph_files.markup import GML_START, read_gml, read_graphml
from netsim.units import BANDWIDTH, TIME

EARTH_RADIUS_M = 6_371_000
LIGHT_IN_FIBRE_M_PER_S = 2e8
DIMENSIONS = {"latency": TIME, "bandwidth": BANDWIDTH}
# The Internet Topology Zoo's attribute, in bit/s.
ZOO_SPEED = "LinkSpeedRaw"
_EXPECTED = "", "id", "key", "label", ZOO_SPEED, "LinkSpeed", "LinkSpeedUnits", "LinkLabel", "LinkNote", "LinkType"
_NAME_AND_UNIT = re.compile(r"(latency|bandwidth)(?:[\s_(\[]+([^\s)\]]+)[)\]]?)?", re.IGNORECASE)
# Before three digits, it may mark thousands.
_DECIMAL_COMMA = re.compile(r"^(0|\d+(?!,\d{3}(?!\d))),(?=\d)")


class GraphFile(NamedTuple):
    graph: nx.Graph
    """Undirected. Nodes have a `name` and may have a `position`; edges may have a `latency` and a `bandwidth`.

    graph.graph["notes"] says what was assumed about those links.
    """
    arcs: list[tuple[int, int]]
    """The edges the way that the file points them."""
    directed: bool
    notes: list[str]
    """What was assumed about the nodes and edges."""


def read_graph(path: Path, encoding: str | None = None) -> GraphFile:
    guessed: list[str] = []
    listing = _read_listing(path, encoding, guessed)
    if not listing.nodes:
        raise InputError(f"{path}: holds no node. Expected GraphML, GML, or a line such as `0 1` for each edge")
    check_counts(path, len(listing.nodes), len(listing.edges))
    ids = list(listing.nodes)
    if all(isinstance(node, int) for node in ids):
        ids.sort()
    ranks = {node: rank for rank, node in enumerate(ids)}
    graph = _nodes(listing, ranks, path)
    arcs = _add_edges(graph, listing, ranks, path)
    graph.graph["notes"] = [f"{path.name}: {note}" for note in _add_fibre_latencies(graph)]
    notes = listing.notes + _describe_changes(listing, ids, arcs)
    return GraphFile(graph, arcs, listing.directed, guessed + [f"{path.name}: {note}" for note in notes])


def _read_listing(path: Path, encoding: str | None, notes: list[str]) -> Listing:
    raw = read_bytes(path)
    if raw.startswith(b"\x93NUMPY"):
        raise InputError(f'{path}: a NumPy array, not a graph. For a mixing matrix, set topology.kind = "matrix"')
    text = decode_text(path, raw, encoding, notes)
    if text.lstrip().startswith("<"):
        notes.clear()  # XML declares its own encoding
        return read_graphml(raw.lstrip(), path)
    if GML_START.search(text) or path.suffix.lower() == ".gml":
        return read_gml(text, path)
    if text.lstrip().startswith(("%%MatrixMarket", "{", "[", "*", "graph ", "digraph ", "strict ")):
        raise InputError(f"{path}: not GraphML, GML or an edge list. Convert it, as with networkx.write_graphml")
    return read_edge_list(text, path)


def _nodes(listing: Listing, ranks: dict[int | str, int], path: Path) -> nx.Graph:
    graph = nx.Graph(from_file=True)
    for node, rank in ranks.items():
        attributes = listing.nodes[node]
        try:
            position = read_position(attributes)
        except ValueError as error:
            raise InputError(f"{path}, node {node}: {error}") from None
        # The Topology Zoo labels its junctions "None".
        label = " ".join(str(attributes.get("label", "None")).split())
        graph.add_node(rank, name=str(node) if label == "None" else label, **{"position": position} if position else {})
    return graph


def _add_edges(graph: nx.Graph, listing: Listing, ranks: dict[int | str, int], path: Path) -> list[tuple[int, int]]:
    arcs = []
    for edge in listing.edges:
        try:
            link = read_link(edge.attributes)
        except ValueError as error:
            raise InputError(f"{path}, {edge.place}: {error}") from None
        if edge.source != edge.target:
            arcs.append(ends := (ranks[edge.source], ranks[edge.target]))
            # A message travels on one link, so of parallel ones the fastest counts.
            if not graph.has_edge(*ends) or _speed(link) > _speed(graph.edges[ends]):
                graph.add_edge(*ends)
                graph.edges[ends].clear()
                graph.edges[ends].update(link)
    return arcs


def _speed(link: dict[str, float]) -> tuple[float, float]:
    return link.get("bandwidth", 0), -link.get("latency", float("inf"))


def _add_fibre_latencies(graph: nx.Graph) -> list[str]:
    positions = nx.get_node_attributes(graph, "position")
    placed = [(a, b) for a, b, given in graph.edges(data="latency") if given is None and {a, b} <= positions.keys()]
    for a, b in placed:
        graph.edges[a, b]["latency"] = fibre_latency(positions[a], positions[b])
    note = f"{len(placed):,} of {len(graph.edges):,} links take their latency from coordinates, at 200 km a millisecond"
    return [note] if placed else []


def _describe_changes(listing: Listing, ids: list[int | str], arcs: list[tuple[int, int]]) -> list[str]:
    distinct = {arc if listing.directed else frozenset(arc) for arc in arcs}
    counts = {
        "parallel edges merged, keeping the fastest": len(arcs) - len(distinct),
        "self-loops dropped": len(listing.edges) - len(arcs),
        "junctions (hyperedge) counted as nodes": sum(bool(node.get("hyperedge")) for node in listing.nodes.values()),
    }
    notes = [f"{change}: {count:,}" for change, count in counts.items() if count]
    if ids != list(range(len(ids))):
        notes.append(f"nodes 0, 1, ... are the file's {first_few(ids)}")
    names = {str(name) for edge in listing.edges for name in edge.attributes}
    if unread := sorted(name for name in names if not is_expected(name)):
        notes.append(f"edge attributes that are not read: {', '.join(unread)}")
    return notes


def is_expected(name: str) -> bool:
    """Whether an edge attribute is read, or is bookkeeping that nobody would expect to count."""
    return name in _EXPECTED or _NAME_AND_UNIT.fullmatch(name) is not None


def read_link(attributes: dict[str, Any]) -> dict[str, float]:
    """Those of `latency` and `bandwidth` that an edge has. The unit is in the value, or in the name: latency_ms."""
    link = {}
    for name, value in attributes.items():
        if match := _NAME_AND_UNIT.fullmatch(str(name)):
            if (key := match[1].lower()) in link:
                raise ValueError(f"has its {key} twice")
            link[key] = _quantity(name, key, value, match[2])
    if "bandwidth" not in link and attributes.get(ZOO_SPEED):
        link["bandwidth"] = _quantity(ZOO_SPEED, "bandwidth", attributes[ZOO_SPEED], "bit/s")
    return link


def _quantity(name: str, key: str, value: object, unit: str | None) -> float:
    text = _DECIMAL_COMMA.sub(r"\1.", str(value).strip())
    bare = text[-1:].isdigit()
    if unit and bare:
        # Headers come in any case. That leaves a time clear, but not bits and bytes.
        text += " " + (unit.lower() if key == "latency" else {"mbps": "Mbps", "gbps": "Gbps"}.get(unit, unit))
    try:
        return float(DIMENSIONS[key].parse(text))
    except ValueError as error:
        other_mend = "; or put the unit in the name, as in latency_ms or bandwidth_Mbps" if bare and not unit else ""
        raise ValueError(f"{name}: {error}{other_mend}") from None


def read_position(attributes: dict[str, Any]) -> tuple[float, float] | None:
    """A node's longitude and latitude in degrees, if it has both."""
    by_name = {str(name).lower(): value for name, value in attributes.items()}
    written = [by_name.get(name, by_name.get(name[:3])) for name in ("longitude", "latitude")]
    if None in written:
        return None
    try:
        longitude, latitude = (float(str(value)) for value in written)
    except ValueError:
        longitude = latitude = math.nan
    if not (abs(longitude) <= 360 and abs(latitude) <= 90):
        raise ValueError(f"longitude {written[0]} and latitude {written[1]} are not degrees")
    return longitude, latitude


def fibre_latency(start: tuple[float, float], end: tuple[float, float]) -> float:
    """Along the great circle. Real fibre takes detours, so this is a lower bound."""
    (lon_a, lat_a), (lon_b, lat_b) = map(math.radians, start), map(math.radians, end)
    haversine = (
        math.sin((lat_b - lat_a) / 2) ** 2 + math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_M * math.asin(min(1, math.sqrt(haversine))) / LIGHT_IN_FIBRE_M_PER_S
