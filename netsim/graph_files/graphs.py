"""From a file in any graph format to a simple graph on the numbers 0 to K - 1."""

from pathlib import Path
from typing import NamedTuple

import networkx as nx

from netsim.errors import InputError, first_few
from netsim.graph_files.attributes import coordinates, in_degrees, link_values, unread_names
from netsim.graph_files.edge_lists import read_edge_list
from netsim.graph_files.listing import Edge, Listing, check_counts, decode_text, read_bytes
from netsim.graph_files.markup import GML_START, read_gml, read_graphml


class GraphFile(NamedTuple):
    path: Path
    graph: nx.Graph
    """Undirected. Nodes have a `name`, and may have `coordinates` as written and a `position` if those are degrees."""
    edges: list[Edge]
    """Between ranks, the way that the file points them. Their latencies and bandwidths are still as written."""
    directed: bool | None
    """None for an edge list, which does not say."""
    has_semicolons: bool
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
    graph, edges, unread = _nodes(listing, ranks), [], set()
    for source, target, attributes, place in listing.edges:
        if source != target:
            values = link_values(attributes) if attributes else attributes
            edges.append(Edge(ranks[source], ranks[target], values, place))
            if len(values) < len(attributes):
                unread |= unread_names(attributes, values)
    graph.add_edges_from(edge[:2] for edge in edges)
    notes = listing.notes + _describe_changes(listing, ids, len(edges), unread)
    notes = guessed + [f"{path.name}: {note}" for note in notes]
    return GraphFile(path, graph, edges, listing.directed, listing.has_semicolons, notes)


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


def _nodes(listing: Listing, ranks: dict[int | str, int]) -> nx.Graph:
    graph = nx.Graph()
    for node, rank in ranks.items():
        attributes = listing.nodes[node]
        # The Topology Zoo labels its junctions "None".
        label = " ".join(str(attributes.get("label", "None")).split())
        graph.add_node(rank, name=str(node) if label == "None" else label)
        if written := coordinates(attributes):
            graph.add_node(rank, coordinates=written)
            if position := in_degrees(written):
                graph.add_node(rank, position=position)
    return graph


def _describe_changes(listing: Listing, ids: list[int | str], edges: int, unread: set[str]) -> list[str]:
    counts = {
        "self-loops dropped": len(listing.edges) - edges,
        "junctions (hyperedge) counted as nodes": sum(bool(node.get("hyperedge")) for node in listing.nodes.values()),
    }
    notes = [f"{change}: {count:,}" for change, count in counts.items() if count]
    if ids != list(range(len(ids))):
        notes.append(f"nodes 0, 1, ... are the file's {first_few(ids)}")
    if unread:
        notes.append(f"edge attributes that are not read: {', '.join(sorted(unread))}")
    return notes
