"""From a file in any graph format to a simple graph on the numbers 0 to K - 1."""

from pathlib import Path
from typing import NamedTuple

import networkx as nx

from netsim.errors import InputError, first_few
from netsim.graph_files.edge_lists import read_edge_list
from netsim.graph_files.links import fibre_latency, is_expected, read_link, read_position
from netsim.graph_files.listing import Listing, check_counts
from netsim.graph_files.markup import GML_START, read_gml, read_graphml
from netsim.graph_files.text import decode, read_bytes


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


def read_graph(path: Path) -> GraphFile:
    listing = _read_listing(path)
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
    return GraphFile(graph, arcs, listing.directed, [f"{path.name}: {note}" for note in notes])


def _read_listing(path: Path) -> Listing:
    raw = read_bytes(path)
    if raw.startswith(b"\x93NUMPY"):
        raise InputError(f'{path}: a NumPy array, not a graph. For a mixing matrix, set topology.kind = "matrix"')
    text = decode(raw, path)
    if text.lstrip().startswith("<"):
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
