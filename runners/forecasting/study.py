"""Describes one topology on a scenario's network, or ranks all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from netsim.topologies import TOPOLOGIES, Topology
from netsim.topologies.from_files import FromFile, GraphFromFile
from netsim.topologies.scheduled import Scheduled
from runners.common.formatting import format_bytes
from runners.scenario.schema import Scenario

if TYPE_CHECKING:
    from netsim.topologies.mixing import Mixing
    from runners.studies.forecasts import Forecast

# Timing a graph takes one simulated period at least, and a ranking should not wait minutes for one.
MOST_MESSAGES_RANKED = 300_000


class TopologyStudy:
    def __init__(self, scenario: Scenario, message_bytes: int, tolerance: float) -> None:
        self._scenario = scenario
        self._message_bytes = message_bytes
        self._tolerance = tolerance
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def forecast(self) -> Forecast:
        topology = self._scenario.topology
        mixing = topology.mixing(self._scenario.seed)
        self._notes += mixing.notes
        return self._forecast(topology, mixing)

    def rank(self, advance: Callable[[int, int, str], None]) -> list[Forecast]:
        """`advance` hears how many of how many are done, and which is next."""
        results, candidates = [], list(self._candidates())
        for done, topology in enumerate(candidates):
            advance(done, len(candidates), topology.name)
            mixing = topology.mixing(self._scenario.seed)
            if mixing.messages_per_round * mixing.period > MOST_MESSAGES_RANKED:
                self._notes.append(f"{topology.name} is left out, being slow to time; try --kind {topology.name}")
            else:
                results.append(self._forecast(topology, mixing))
        # Times that differ only by rounding tie, and the cheaper graph goes first.
        results.sort(key=lambda result: (float(f"{result.seconds:.9g}"), result.bytes))
        network = self._scenario.network
        if network.fabric == "topology" and network.uplink is None:
            self._notes.append("each edge has a link of its own, which favours dense graphs; set network.uplink")
        return results

    def _candidates(self) -> Iterator[Topology]:
        """The scenario's own topology, and every other kind with its defaults and the scenario's weights."""
        own = self._scenario.topology
        for kind in TOPOLOGIES.values():
            if kind is type(own):
                yield own
            elif not issubclass(kind, FromFile):
                weights = {} if issubclass(kind, Scheduled) else {"weights": own.weights}
                try:
                    yield kind(nodes=own.nodes, **weights)
                except ValidationError as error:
                    self._notes.append(
                        f"{kind.name} is left out: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
                    )

    def _forecast(self, topology: Topology, mixing: Mixing) -> Forecast:
        from runners.forecasting.forecast import forecast

        seed = self._scenario.seed
        network = self._scenario.network.graph(mixing, seed)
        self._notes += network.graph["notes"]
        processors = self._scenario.compute.processors(mixing.size, seed)
        name = topology.path.name if isinstance(topology, FromFile) else topology.name
        return forecast(name, mixing, network, processors, self._message_bytes, self._tolerance)

    def setting(self) -> dict[str, str]:
        network = self._scenario.network.model_dump(mode="json", exclude_none=True)
        fabric = "a link for each edge" if network["fabric"] == "topology" else Path(network["fabric"]).name
        limits = [f"{key} {network[key]}" for key in ("uplink", "downlink") if key in network]
        preset = f"{network['preset']}: " if "preset" in network else ""
        links = [network["latency"], network["bandwidth"]]
        if "pair_latency" in network:
            links[0] = "a latency for each pair"
        if network["protocol"] == "tcp":
            limits.append("tcp")
        is_own_fabric = network["fabric"] == "topology" and isinstance(self._scenario.topology, GraphFromFile)
        if is_own_fabric or isinstance(self._scenario.network.fabric, Path):
            links = [f"{' and '.join(links)} unless the file says otherwise"]
        return {
            "nodes": f"{self._scenario.topology.nodes:,}",
            "network": preset + ", ".join([fabric, *links, *limits]),
            "message": format_bytes(self._message_bytes),
            "consensus": f"{self._tolerance:g} of the first distance from the mean",
        }
