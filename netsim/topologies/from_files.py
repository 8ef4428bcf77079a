"""The user's own graph or matrix. The file decides the node count."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationInfo, model_validator

from netsim.errors import InputError
from netsim.options import Encoding, ExistingPath, known_encoding, locate_in, must_exist
from netsim.topologies.base import MayBeDisconnected

if TYPE_CHECKING:
    from netsim.topologies.mixing import Mixing


class FromFile(MayBeDisconnected):
    resets: ClassVar = {"path": ("nodes",)}

    path: ExistingPath
    """The path of the file, absolute or relative to the scenario's folder."""
    encoding: Encoding | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or UTF-32, such as "cp1250". Guessed by default."""

    @classmethod
    @abstractmethod
    def _facts(cls, path: Path, encoding: str | None) -> dict[str, Any]:
        """The options that the file decides where the scenario does not: `nodes`, at least."""

    @model_validator(mode="before")
    @classmethod
    def _consult_file(cls, table: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "path" not in table:
            raise ValueError(f'kind = "{cls.name}" needs a file: add path = "..."')
        if not isinstance(table["path"], str | Path) or table["path"] == "":
            return table
        path = must_exist(locate_in((info.context or {}).get("path", [Path.cwd()]), table["path"]))
        encoding = table.get("encoding")
        facts = cls._facts(path, None if encoding is None else known_encoding(str(encoding)))
        if table.get("nodes", nodes := facts["nodes"]) != nodes:
            raise ValueError(
                f"{path} has {nodes} nodes, not {table['nodes']!r}. Leave topology.nodes out (--set topology.nodes=), "
                f"and under MPI start {nodes} ranks"
            )
        return facts | table


class GraphFromFile(FromFile):
    """A graph in GraphML or GML, or a list of edges."""

    name = "file"

    directed: bool = False
    """Whether an edge carries values only from its source to its target. By default, the file decides."""

    @classmethod
    def _facts(cls, path: Path, encoding: str | None) -> dict[str, Any]:
        from netsim.graph_files.graphs import read_graph

        file = read_graph(path, encoding)
        return {"nodes": len(file.graph), "directed": bool(file.directed)}

    def _has_own_weights(self) -> bool:
        return self.directed

    def mixing(self, seed: int) -> Mixing:
        import networkx as nx

        from netsim.graph_files.graphs import read_graph
        from netsim.topologies.weights import equal_shares

        file = read_graph(self.path, self.encoding)
        # For a fabric that follows the topology, and so needs the links.
        graph = file.graph.copy()
        graph.graph["file"] = file._replace(directed=True) if self.directed and file.directed is None else file
        if not self.directed:
            return self._weighted(graph, file.notes + self._check_connected(graph, self.path, "Join them"))
        arcs = nx.DiGraph()
        arcs.add_nodes_from(file.graph.nodes(data=True))
        arcs.add_edges_from(edge[:2] for edge in file.edges)
        notes = file.notes + self._check_connected(arcs, self.path, "Join them, set topology.directed = false")
        notes.append(f"{self.path.name}: directed, so a node weighs its own value and all that it receives alike")
        return self._mixing_of([equal_shares(nx.to_scipy_sparse_array(arcs).T)], notes, graph)


class MatrixFromFile(FromFile):
    """A mixing matrix in CSV or .npy. Row i holds the weights with which node i averages, and sums to 1."""

    name = "matrix"

    @classmethod
    def _facts(cls, path: Path, encoding: str | None) -> dict[str, Any]:
        from netsim.graph_files.matrices import read_matrix

        return {"nodes": len(read_matrix(path, encoding)[0])}

    def _has_own_weights(self) -> bool:
        return True

    def mixing(self, seed: int) -> Mixing:
        import networkx as nx

        from netsim.graph_files.matrices import read_matrix

        matrix, names, notes = read_matrix(self.path, self.encoding)
        mixing, pattern = self._mixing_of([matrix], notes), matrix != 0
        mixing.names = names
        graph = nx.from_numpy_array(pattern, create_using=nx.Graph if (pattern == pattern.T).all() else nx.DiGraph)
        disconnected = self._check_connected(graph, self.path, "Join them")
        mixing.notes += disconnected
        if not disconnected and mixing.spectral_gap <= 0:
            raise InputError(
                f"{self.path}: gossip with this matrix never settles, as a second eigenvalue has modulus "
                f"{mixing.modulus:.6g}. Let the nodes keep more of their own values, as topology.laziness = 0.5 does"
            )
        return mixing
