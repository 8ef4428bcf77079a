"""Runs any node program on either backend, with no scenario, training loop or result folder."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from netsim.communicator import Communicator
from netsim.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

    from netsim.backends import Backend, Observation
    from netsim.backends.endpoint import Endpoint
    from netsim.topologies.mixing import Mixing

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[T]):
    results: dict[int, T]
    """What the nodes returned, by rank. Under MPI, each process holds that of its own node."""
    time_s: float
    """When the last node ended: simulated seconds, or wall time."""
    bytes_sent: int
    messages_sent: int


def run(
    program: Callable[[Communicator], Coroutine[Any, Any, T]],
    graph: nx.Graph,
    *,
    backend: Literal["sim", "mpi"] = "sim",
    network: Mapping[str, Any] | None = None,
    compute: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Outcome[T]:
    """Run `async def program(comm)` on every node of the graph.

    `network` and `compute` hold the keys of a scenario's tables of those names, and MPI ignores them.
    """
    if backend == "sim":
        from netsim.backends.simulated import Simulation
        from netsim.hardware.compute_model import ComputeModel
        from netsim.hardware.network_model import NetworkModel

        links, nodes = NetworkModel.checked("network", network), ComputeModel.checked("compute", compute)
        mixing = _mixing_of(graph)
        simulation = Simulation(mixing, links.graph(mixing, seed), nodes.processors(mixing.size, seed))
        results, costs = _run_and_observe(program, simulation)
        return _outcome(results, costs[0])
    if backend != "mpi":
        raise InputError(f'backend: expected "sim" or "mpi", got {backend!r}')
    from netsim.backends.mpi.launch import join

    world = join()
    from netsim.backends.mpi.backend import MpiBackend
    from netsim.backends.mpi.wire import Wire

    with world.agreeing_on_input():
        mixing = _mixing_of(graph)
        if mixing.size != world.size:
            raise InputError(f"the graph has {mixing.size} nodes; start the script with `mpirun -n {mixing.size}`")
    with world.aborting_on_failure():
        results, costs = _run_and_observe(program, MpiBackend(world, mixing, Wire()))
    return _outcome(results, world.comm.bcast(costs and costs[0]))


def _outcome(results: dict[int, T], end: Observation) -> Outcome[T]:
    return Outcome(
        results=results, time_s=float(end.time_s), bytes_sent=end.bytes_sent, messages_sent=end.messages_sent
    )


def _run_and_observe(
    program: Callable[[Communicator], Coroutine[Any, Any, T]], backend: Backend
) -> tuple[dict[int, T], list[Observation]]:
    """The process of node 0 gets one observation, of the nodes' ends."""
    from netsim.backends import Snapshot

    observations: list[Observation] = []

    def review(observation: Observation) -> bool:
        observations.append(observation)
        return True

    async def run_node(comm: Endpoint) -> T:
        result = await program(comm)
        backend.observe(comm, Snapshot(), review)
        return result

    return backend.run(run_node), observations


def _mixing_of(graph: nx.Graph) -> Mixing:
    from netsim.graph_files.markup import as_graphml
    from netsim.topologies.from_files import GraphFromFile

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph")
        path.write_bytes(as_graphml(graph))
        try:
            return GraphFromFile.checked("graph", {"path": path, "allow_disconnected": True}).mixing(seed=0)
        except InputError as error:
            raise InputError(str(error).replace(f"graph: {path}", "the graph")) from None
