"""GraphML and GML, through networkx, with checks for what it would pass over in silence."""

import io
import re
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ElementTree, ParseError
from xml.parsers import expat

import networkx as nx
from networkx.readwrite.graphml import GraphMLReader

from netsim.errors import InputError
from netsim.graph_files.attributes import link_attribute
from netsim.graph_files.listing import Edge, Listing, check_counts, node_id, plain_scalars
from netsim.limits import MAX_XML_DEPTH

GML_START = re.compile(r"^[^#\n\"]*?\bgraph\s*\[", re.MULTILINE)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# networkx lets many kinds of error through on a damaged file.
_DAMAGE = nx.NetworkXError, ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError


class _LenientReader(GraphMLReader):  # type: ignore[misc]
    """networkx's own stops at any attribute that has no name, an unknown type, or a value of another type."""

    def __init__(self) -> None:
        # Edges get no key from their ids, or parallel ones with one id would overwrite each other.
        super().__init__(edge_key_type=lambda _: None, force_multigraph=True)
        self.python_type: dict[str, Any] = defaultdict(lambda: _as_written, string=str, yfiles=str)

    def find_graphml_keys(self, root: ElementTree) -> Any:
        for key in root.findall("{*}key"):
            key.attrib.setdefault("attr.name", key.get("id", ""))
            if key.get("for", "all") == "all":
                key.set("for", "edge")  # so that its default applies
        return super().find_graphml_keys(root)


def _as_written(text: Any) -> Any:
    """A number or a truth value if it is one, and otherwise the text."""
    for kind in int, float:
        with suppress(ValueError, TypeError):
            return kind(text)
    return {"true": True, "false": False}.get(str(text).lower(), text)


def read_graphml(raw: bytes, path: Path) -> Listing:
    elements = _count_elements(raw, path)
    if elements["graph"] != 1:
        raise InputError(f"{path}: expected GraphML with one <graph>, found {elements['graph']}; export a single graph")
    try:
        with warnings.catch_warnings(action="ignore"):
            namespaced = raw.replace(b"<graphml>", f'<graphml xmlns="{GraphMLReader.NS_GRAPHML}">'.encode(), 1)
            graph = next(_LenientReader()(io.BytesIO(namespaced)), None)
    except _DAMAGE as error:
        raise InputError(f"{path}: broken GraphML ({error})") from None
    if graph is None:
        raise InputError(f'{path}: its <graph> is not inside <graphml xmlns="{GraphMLReader.NS_GRAPHML}">')
    if len(graph) != elements["node"]:
        raise InputError(
            f"{path}: declares {elements['node']} nodes but names {len(graph)}. "
            "Give each <node> its own id, and let edges join only declared nodes"
        )
    return _listing(graph, {node: node_id(node) for node in graph}, path)


def _count_elements(raw: bytes, path: Path) -> Counter[str]:
    def refuse_entity(name: str, *_: object) -> None:
        raise InputError(f"{path}: declares the XML entity {name!r}. Entities can grow without bound; write it out")

    def start(name: str, _: object) -> None:
        elements[name.rpartition(":")[2]] += 1
        check_counts(path, elements["node"], elements["edge"])
        unclosed.append(name)
        if len(unclosed) > MAX_XML_DEPTH:
            raise InputError(f"{path}, line {parser.CurrentLineNumber}: nested past the limit of {MAX_XML_DEPTH} tags")

    elements: Counter[str] = Counter()
    unclosed: list[str] = []
    parser = expat.ParserCreate()
    parser.EntityDeclHandler = refuse_entity
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: unclosed.pop()
    try:
        parser.Parse(raw, True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"{path}: broken XML ({error})") from None
    return elements


def read_gml(text: str, path: Path) -> Listing:
    check_counts(path, *(len(re.findall(rf"{word}\s*\[", text)) for word in ("node", "edge")))
    # Files with parallel edges seldom say so, and labels often repeat.
    text = GML_START.sub(r"\g<0> multigraph 1 ", plain_scalars(text), count=1)
    try:
        graph = nx.parse_gml(text, label="id")
    except _DAMAGE as error:
        raise InputError(f"{path}: broken GML ({error})") from None
    # networkx writes a node's own number as its label, and its place in the file as its id.
    labels = {node: node_id(label) for node, label in graph.nodes(data="label")}
    numbered = len({label for label in labels.values() if isinstance(label, int)}) == len(graph)
    return _listing(graph, labels if numbered else {node: node_id(node) for node in graph}, path)


def _listing(graph: nx.MultiGraph, ids: dict[Any, int | str], path: Path) -> Listing:
    if len(set(ids.values())) < len(ids):
        raise InputError(f"{path}: two nodes have ids that are the same number, such as 7 and 07; rename one")
    node_default, edge_default = (graph.graph.get(key, {}) for key in ("node_default", "edge_default"))
    return Listing(
        {ids[node]: node_default | attributes for node, attributes in graph.nodes(data=True)},
        [Edge(ids[a], ids[b], edge_default | given, f"edge {a} - {b}") for a, b, given in graph.edges(data=True)],
        graph.is_directed(),
    )


def as_graphml(graph: nx.Graph) -> bytes:
    """So that a graph from Python is read by the same rules as one from a file.

    Attributes that are neither numbers nor text, such as positions for drawing, are left out unless a link needs them.
    """

    def text(value: object) -> str:
        return _NOT_IN_XML.sub(" ", str(value))

    def number_or_text(value: object) -> str | float:
        with suppress(OverflowError):
            if isinstance(value, Real):
                return float(value)
        return text(value)

    def plain(attributes: dict[Any, Any]) -> dict[str, str | float]:
        return {
            text(key): number_or_text(value)
            for key, value in attributes.items()
            if isinstance(value, str | Real) or link_attribute(str(key))
        }

    copy = nx.MultiDiGraph() if graph.is_directed() else nx.MultiGraph()
    copy.add_nodes_from((str(node), plain(attributes)) for node, attributes in graph.nodes(data=True))
    if len(copy) < len(graph):
        raise InputError("two of the graph's nodes read alike as text, such as 1 and '1'; rename one")
    copy.add_edges_from((str(a), str(b), plain(attributes)) for a, b, attributes in graph.edges(data=True))
    file = io.BytesIO()
    nx.write_graphml_xml(copy, file)
    return file.getvalue()
