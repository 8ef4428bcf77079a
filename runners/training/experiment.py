"""A scenario made ready to run: its graph built, its data loaded and its model checked."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from netsim.errors import InputError
from netsim.hardware.compute_model import Processor
from netsim.limits import require_memory
from netsim.payloads import size_of
from netsim.topologies.mixing import Mixing
from runners.common.user_code import short_name
from runners.scenario.schema import Scenario
from runners.scenario.user_algorithm import unheeded_options
from runners.tasks.devices import DeviceRequest

# A node holds at least its model, the copy that it sends and the copy that is observed.
FEWEST_COPIES = 3


class Hardware(NamedTuple):
    """What a Simulation is built from."""

    mixing: Mixing
    network: nx.Graph
    processors: list[Processor]

    @classmethod
    def of(cls, scenario: Scenario, mixing: Mixing) -> "Hardware":
        network = scenario.network.graph(mixing, scenario.seed)
        return cls(mixing, network, scenario.compute.processors(mixing.size, scenario.seed, scenario.full_size.overlap))

    @property
    def notes(self) -> list[str]:
        return list(self.network.graph["notes"])


class Experiment:
    def __init__(self, scenario: Scenario, device: DeviceRequest, ranks: range | None = None) -> None:
        """`ranks` are the nodes in this process, unless it has all."""
        self.scenario = scenario
        self.mixing = scenario.topology.mixing(scenario.seed)
        check_fit(scenario, self.mixing)
        self.task = scenario.definition(scenario.task_settings(device, ranks))
        self.notes = self.mixing.notes + self.task.notes
        self.magnifier = scenario.full_size.magnifier(self.task.model_bytes // self.task.itemsize)
        if self.magnifier is not None:
            self.notes.append(
                f"time and bytes are charged as for {scenario.full_size.parameters:,} parameters, but the metrics are "
                f"those of the model that trains, which has {self.task.model_bytes // self.task.itemsize:,}"
            )
        self.warnings = self.task.warnings + unheeded_options(scenario.algorithm)
        if self.task.device == "cpu":
            nodes, size = len(self.task.settings.ranks), self.task.model_bytes
            what = f"{nodes:,} nodes with {size / 1e6:,.0f} MB each"
            require_memory(FEWEST_COPIES * nodes * size, what, "lower topology.nodes or the size of the model")

    def hardware(self) -> Hardware:
        return Hardware.of(self.scenario, self.mixing)

    @property
    def bytes_per_round(self) -> float | None:
        itemsize = self.task.itemsize
        message = self.scenario.compression.message_for(np.zeros(self.task.model_bytes // itemsize, f"f{itemsize}"))
        message_bytes = size_of(message) if self.magnifier is None else self.magnifier.size_of(message)
        return self.scenario.algorithm.bytes_per_round(self.mixing, message_bytes)

    def describe(self) -> dict[str, str]:
        """Rows for the plan."""
        scenario = self.scenario
        steps = f", {scenario.steps:,} steps" if scenario.steps else ""
        rows = {
            "algorithm": short_name(scenario.algorithm.name) + steps,
            "nodes": f"{scenario.topology.nodes:,} ({scenario.topology.name})",
        }
        if (round_bytes := self.bytes_per_round) is not None:
            rows |= {"spectral gap": f"{self.mixing.spectral_gap:.5g}", "bytes a round": f"{round_bytes:,.0f}"}
        conditions = {"compression": scenario.compression.name, "faults": ", ".join(scenario.faults.asked()) or "none"}
        return rows | {label: text for label, text in conditions.items() if text != "none"} | self.task.describe()


def check_fit(scenario: Scenario, mixing: Mixing) -> None:
    algorithm = scenario.algorithm
    algorithm.check(mixing)
    if algorithm.needs_doubly_stochastic:
        mixing.require_doubly_stochastic(algorithm.name)
        cutting = [key for key, fault in scenario.faults.asked().items() if fault != "erasure"]
        if cutting and not mixing.symmetric:
            raise InputError(
                f"faults.{cutting[0]}: once a link of a directed graph is gone, gossip drifts from the nodes' mean, "
                f"on which {algorithm.name} relies; use an undirected [topology], or a push-sum method such as sgp"
            )
    scenario.compression.check(mixing, scenario.faults)
    for outage in scenario.faults.links_down:
        if mixing.repeats and not mixing.graph.has_edge(*outage.link):
            raise InputError(f"faults.links_down: {outage.link} is no edge of this [topology]")
