"""Describes one topology on a scenario's network, or ranks all of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from netsim.topologies import TOPOLOGIES, Topology
from netsim.topologies.from_files import FromFile, GraphFromFile
from netsim.topologies.scheduled import Scheduled
from runners.cli import console
from runners.common.formatting import format_bytes, format_seconds
from runners.scenario.schema import Scenario
from runners.storage.saving import with_its_folder

if TYPE_CHECKING:
    from netsim.topologies.mixing import Mixing
    from runners.forecasting.forecast import Forecast

# Timing a graph takes one simulated period at least, and a ranking should not wait minutes for one.
MOST_MESSAGES_RANKED = 300_000


class TopologyStudy:
    def __init__(self, scenario: Scenario, message_bytes: int, tolerance: float) -> None:
        self._scenario = scenario
        self._message_bytes = message_bytes
        self._tolerance = tolerance
        self._notes: list[str] = []

    def describe(self, figure: Path) -> None:
        from runners.forecasting.tables import graph_rows
        from runners.plotting.topology import draw_graph

        topology = self._scenario.topology
        result = self._forecast(topology, topology.mixing(self._scenario.seed))
        self._notes[:0] = result.mixing.notes
        console.show_rows({"topology": result.name, **self._setting(), **graph_rows(result)})
        self._show_notes()
        title = f"{result.name}, K = {topology.nodes:,}: spectral gap {result.mixing.spectral_gap:.4g}"
        if result.mixing.period > 1:
            title += f" over {result.mixing.period} rounds"
        if math.isfinite(result.seconds):
            title += f", consensus in {'at most ' * result.decay.is_upper_bound}{format_seconds(result.seconds)}"
        draw_graph(with_its_folder(figure), title, result, self._tolerance)

    def rank(self, figure: Path) -> None:
        from runners.cli.progress import Progress
        from runners.forecasting.tables import ranking_table
        from runners.plotting.topology import draw_ranking

        results, candidates, progress = [], list(self._candidates()), Progress()
        with progress:
            for done, topology in enumerate(candidates):
                progress.status = topology.name
                progress.show(done, len(candidates))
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
        console.show_rows(setting := self._setting())
        print(ranking_table(results), flush=True)
        self._show_notes()
        title = f"K = {setting['nodes']}, messages of {setting['message']}\n{setting['network']}"
        draw_ranking(with_its_folder(figure), title, results)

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

    def _setting(self) -> dict[str, str]:
        network = self._scenario.network.model_dump(mode="json", exclude_none=True)
        fabric = "a link for each edge" if network["fabric"] == "topology" else Path(network["fabric"]).name
        limits = [f"{key} {network[key]}" for key in ("uplink", "downlink") if key in network]
        preset = f"{network['preset']}: " if "preset" in network else ""
        links = [network["latency"], network["bandwidth"]]
        is_own_fabric = network["fabric"] == "topology" and isinstance(self._scenario.topology, GraphFromFile)
        if is_own_fabric or isinstance(self._scenario.network.fabric, Path):
            links = [f"{' and '.join(links)} unless the file says otherwise"]
        return {
            "nodes": f"{self._scenario.topology.nodes:,}",
            "network": preset + ", ".join([fabric, *links, *limits]),
            "message": format_bytes(self._message_bytes),
            "consensus": f"{self._tolerance:g} of the first distance from the mean",
        }

    def _show_notes(self) -> None:
        console.show_remarks(list(dict.fromkeys(self._notes)), [])
