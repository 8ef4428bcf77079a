"""What all topologies share: a node count that is checked, and a rule for the weights."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, model_validator

from netsim.errors import InputError, first_few
from netsim.limits import MAX_EDGES, MAX_NODES, MAX_OPTIMAL_NODES
from netsim.options import Choice
from netsim.topologies.weights import WEIGHT_RULES, weigh

if TYPE_CHECKING:
    import networkx as nx
    from scipy import sparse

    from netsim.topologies.mixing import Mixing

DEFAULT_WEIGHTS = "metropolis"


class Topology(Choice):
    most_nodes: ClassVar[int] = MAX_NODES
    as_before: ClassVar = {"match_names": False}

    nodes: int = Field(8, ge=1, le=MAX_NODES)
    """The number of nodes. Under MPI, the number of ranks by default."""
    weights: Literal[tuple(WEIGHT_RULES)] = DEFAULT_WEIGHTS  # type: ignore[valid-type]
    """The rule that gives an undirected graph its mixing weights. Metropolis gives an edge the weight 1 / (1 + the
    larger degree of its ends)."""
    laziness: float = Field(0.0, ge=0, lt=1)
    """Extra weight on a node's own value: each round's W becomes laziness I + (1 - laziness) W. This narrows the
    spectral gap without changing the messages."""
    match_names: bool = True
    """Whether a named node is assigned the network site and the data with the same name. If false, they are assigned in
    rank order."""

    @abstractmethod
    def mixing(self, seed: int) -> Mixing:
        """The same in every process that has the same seed."""

    def _has_own_weights(self) -> bool:
        return False

    def _exists_with(self, nodes: int) -> bool:
        return True

    def _expected_edges(self) -> float:
        """Only for graphs whose options can take them past the limit."""
        return 0

    def _weighted(self, graph: nx.Graph, notes: Sequence[str] = ()) -> Mixing:
        import networkx as nx

        adjacency = nx.to_scipy_sparse_array(graph, nodelist=range(len(graph)), weight=None)
        return self._mixing_of([weigh(adjacency, self.weights)], notes, graph)

    def _mixing_of(
        self, matrices: Sequence[sparse.sparray], notes: Sequence[str] = (), graph: nx.Graph | None = None
    ) -> Mixing:
        from netsim.topologies.mixing import Mixing

        return Mixing(matrices, notes, graph, self.laziness)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.nodes > self.most_nodes:
            raise ValueError(f"a {self.name} graph may have at most {self.most_nodes:,} nodes, not {self.nodes}")
        if not self._exists_with(self.nodes):
            sides = range(self.nodes, 0, -1), range(self.nodes, self.most_nodes + 1)
            nearest = [str(size) for side in sides if (size := next(filter(self._exists_with, side), 0))]
            mend = f"; set nodes to {' or '.join(nearest)}" if nearest else ""
            raise ValueError(f"no such {self.name} has {self.nodes} nodes{mend}")
        if (edges := self._expected_edges()) > MAX_EDGES:
            raise ValueError(
                f"this {self.name} graph would have about {edges:,.0f} edges, and the limit is {MAX_EDGES:,}; "
                "make it smaller or sparser"
            )
        return self

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.weights != DEFAULT_WEIGHTS and self._has_own_weights():
            raise ValueError(
                f"weights = {self.weights!r} is for static, undirected graphs, and this {self.name} topology "
                "has its own weights; remove the key"
            )
        if self.weights == "optimal":
            if self.nodes > MAX_OPTIMAL_NODES:
                raise ValueError(
                    f"optimal weights are solved for at most {MAX_OPTIMAL_NODES} nodes, not {self.nodes}; "
                    'try weights = "best-constant"'
                )
            if find_spec("cvxpy") is None:
                raise ValueError("optimal weights need cvxpy: pip install cvxpy")
        return self


class MayBeDisconnected(Topology):
    allow_disconnected: bool = False
    """Run even if the graph is disconnected."""

    def _check_connected(self, graph: nx.Graph, subject: object, mend: str) -> list[str]:
        """The notes on a graph that may run."""
        if (problem := describe_components(graph)) is None:
            return []
        if self.allow_disconnected:
            return [f"{subject} is {problem}"]
        raise InputError(f"{subject} is {problem}. {mend}, or set topology.allow_disconnected = true")


def describe_components(graph: nx.Graph) -> str | None:
    """None if every node reaches every other."""
    import networkx as nx

    if graph.is_directed():
        parts, kind = list(nx.strongly_connected_components(graph)), "strongly connected components"
    else:
        parts, kind = list(nx.connected_components(graph)), "components"
    if len(parts) == 1:
        return None
    described = [
        f"{len(part):,} node{'s' * (len(part) > 1)} ({first_few(graph.nodes[n].get('name', n) for n in sorted(part))})"
        for part in sorted(parts, key=lambda part: (-len(part), min(part)))
    ]
    return f"disconnected, with {len(parts):,} {kind}: {first_few(described, '; ')}"
