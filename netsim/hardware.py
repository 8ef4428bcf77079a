"""The simulated hardware: what carries the messages, and how fast a node computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from pydantic import model_validator

from netsim.options import Options
from netsim.units import BANDWIDTH, TIME, BytesPerSecond, FlopsPerSecond, Seconds

if TYPE_CHECKING:
    import networkx as nx

    from netsim.mixing import Mixing

T = TypeVar("T")


class NetworkModel(Options):
    """What carries the messages in simulation."""

    fabric: Literal["topology", "switch"] = "topology"
    """A link for each edge of the topology, or one link from each node to a switch that never limits."""
    latency: Seconds = TIME.parse("1 ms")
    """The one-way delay of a link. Through a switch, from node to node."""
    bandwidth: BytesPerSecond = BANDWIDTH.parse("1 Gbit/s")
    """What a link carries in each direction."""
    uplink: BytesPerSecond | None = None
    """The most that a node sends over all its links together. No limit if left out."""
    downlink: BytesPerSecond | None = None
    """The most that a node receives over all its links together. No limit if left out."""

    def graph(self, mixing: Mixing, seed: int) -> nx.Graph:
        """The physical graph under a topology, with the attributes that `Network` reads."""
        import networkx as nx

        topology, graph = mixing.graph, nx.Graph(notes=[])
        graph.add_nodes_from(range(len(topology)), uplink=self.uplink, downlink=self.downlink)
        if self.fabric == "switch":
            links, latency = [(node, len(topology)) for node in topology], self.latency / 2
        else:
            links, latency = topology.edges, self.latency
        graph.add_edges_from(links, latency=latency, bandwidth=self.bandwidth)
        return graph


class ComputeModel(Options):
    """How long a node computes in simulation. The wall clock never enters."""

    alternatives = ("step_time", "speed")

    step_time: Seconds | None = None
    """A fixed time for each computation, such as one gradient."""
    speed: FlopsPerSecond | None = None
    """A computation takes its floating-point operations over this speed. 10 GFLOP/s if neither is set."""

    @model_validator(mode="before")
    @classmethod
    def _one_model(cls, table: dict[str, Any]) -> dict[str, Any]:
        given = [key for key in cls.alternatives if table.get(key) is not None]
        if len(given) > 1:
            raise ValueError("set step_time or speed, not both")
        return table if given else table | {"speed": "10 GFLOP/s"}

    def processors(self, nodes: int, seed: int) -> list[Processor]:
        return [Processor(self.step_time, self.speed)] * nodes


class Processor(NamedTuple):
    """One node's compute model."""

    step_time: float | None
    speed: float | None

    def duration(self, work: float | Callable[[T], float], result: T) -> float:
        if self.speed is None:
            return self.step_time or 0.0
        return (work(result) if callable(work) else work) / self.speed
