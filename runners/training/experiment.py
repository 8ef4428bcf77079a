"""A scenario made ready to run: its graph built, its data loaded and its model checked."""

import pkgutil

from netsim.errors import InputError
from netsim.memory import require_memory
from netsim.topologies.mixing import Mixing
from runners.scenario.schema import Scenario
from runners.scenario.user_algorithm import unheeded_options
from runners.tasks.base import Workload
from runners.tasks.devices import DeviceRequest
from runners.tasks.kinds import TASK_KINDS

# A node holds at least its model, the copy that it sends and the copy that is observed.
FEWEST_COPIES = 3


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


class Experiment:
    def __init__(self, scenario: Scenario, device: DeviceRequest, nodes_here: int) -> None:
        self.scenario = scenario
        self.mixing = scenario.topology.mixing(scenario.seed)
        check_fit(scenario, self.mixing)
        workload = pkgutil.resolve_name(TASK_KINDS[scenario.task].workload)
        self.workload: Workload = workload(scenario, device)
        self.notes = self.mixing.notes + self.workload.notes
        self.warnings = self.workload.warnings + unheeded_options(scenario.algorithm)
        self._check_memory(nodes_here)

    @property
    def bytes_per_round(self) -> float | None:
        itemsize = self.workload.itemsize
        message_bytes = self.scenario.compression.message_bytes(self.workload.model_bytes // itemsize, itemsize)
        return self.scenario.algorithm.bytes_per_round(self.mixing, message_bytes)

    def _check_memory(self, nodes: int) -> None:
        if self.workload.device == "cpu":
            require_memory(
                FEWEST_COPIES * nodes * self.workload.model_bytes,
                f"{nodes:,} nodes with {self.workload.model_bytes / 1e6:,.0f} MB each",
                "lower topology.nodes or the size of the model",
            )
