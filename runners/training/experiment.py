"""A scenario made ready to run: its graph built, its data loaded and its model checked."""

import operator
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from algorithms.base import MessageSizes
from algorithms.combinations import Combination, combine
from algorithms.compression import Compressor
from algorithms.compression.choco import estimates_a_node
from netsim.errors import InputError
from netsim.hardware.compute_model import Processor
from netsim.limits import require_memory
from netsim.names import Names, are_numbers
from netsim.payloads import size_of
from netsim.topologies.mixing import Mixing
from runners.common.file_log import note_corrected
from runners.common.user_code import short_name
from runners.scenario.schema import Scenario
from runners.scenario.user_algorithm import unheeded_options
from runners.scenario.user_compressor import try_out
from runners.tasks.base import PLACED_IN_TURN, OnceAHost, OtherRanks
from runners.tasks.devices import DeviceRequest, passed_over

# A node holds at least its model, the copy that it sends and the copy that is observed.
FEWEST_COPIES = 3
# The states, and what a step makes of them before it lets go of the old ones.
COPIES_IN_A_STEP = 12
# Those of 32 partners. Up to here a node keeps no more than on other dense graphs.
MANY_ESTIMATES = 64
MOST_NODES_LISTED = 16
BATCHING_NOTE = (
    "batch_nodes: in simulation, the model's last bits differ from those of a run without this key; "
    "under MPI each node computes alone, and the key changes nothing"
)


class Hardware(NamedTuple):
    """What a Simulation is built from."""

    mixing: Mixing
    network: nx.Graph
    processors: list[Processor]

    @classmethod
    def of(cls, scenario: Scenario, mixing: Mixing, data_names: Names = ()) -> "Hardware":
        namings = [mixing.names, data_names] if scenario.topology.match_names else []
        network = scenario.network.graph(mixing, scenario.seed, namings)
        if "placement" in network.graph and not network.graph["placement"].is_in_turn:
            note_corrected(PLACED_IN_TURN)
        return cls(mixing, network, scenario.compute.processors(mixing.size, scenario.seed, scenario.full_size.overlap))

    @property
    def notes(self) -> list[str]:
        return list(self.network.graph["notes"])

    @property
    def warnings(self) -> list[str]:
        return list(self.network.graph["placement"].warnings) if self.sites else []

    @property
    def sites(self) -> Names:
        return list(self.network.graph.get("sites", ()))


class Experiment:
    def __init__(
        self,
        scenario: Scenario,
        device: DeviceRequest,
        ranks: range | None = None,
        once_a_host: OnceAHost = operator.call,
        resumes: bool = False,
        others: OtherRanks = OtherRanks(),  # noqa: B008
    ) -> None:
        """`ranks` are the nodes in this process, unless it has all."""
        self.scenario = scenario
        self.mixing = scenario.topology.mixing(scenario.seed)
        check_fit(scenario, self.mixing)
        *_, note, warning = self.combination
        names = self.mixing.names if scenario.topology.match_names else ()
        settings = scenario.task_settings(device, ranks)._replace(once_a_host=once_a_host, others=others, names=names)
        self.task = scenario.definition(settings)
        self.own_states: dict[int, Any] = {}
        """Under `evaluate_nodes`: by rank, the state that each node in this process was last scored in."""
        self.notes = self.mixing.notes + self.task.notes + [note] * bool(note)
        self.notes += [BATCHING_NOTE] * scenario.batch_nodes
        self.magnifier = scenario.full_size.magnifier(self.task.model_bytes // self.task.itemsize)
        if scenario.full_size.parameters:
            self.notes.append(
                f"time and bytes are charged as for {scenario.full_size.parameters:,} parameters, but the metrics are "
                f"those of the model that trains, which has {self.task.model_bytes // self.task.itemsize:,}"
            )
        self.warnings = self.task.warnings + unheeded_options(scenario.algorithm)
        self.size_of = self.magnifier.size_of if scenario.full_size.parameters else size_of
        self._trial = try_out(scenario.compression, self._parameters, f"f{self.task.itemsize}", self.task.device)
        self.warnings += self._trial.warnings + self._needless_compression() + [warning] * bool(warning)
        if self.task.device == "cpu":
            self.warnings += passed_over() * (device.kind == "auto")
            nodes, size = len(self.task.settings.ranks), self.task.model_bytes
            what = f"{nodes:,} nodes with {size / 1e6:,.0f} MB each"
            require_memory(FEWEST_COPIES * nodes * size, what, "lower topology.nodes or the size of the model")
        if scenario.stop.metric is not None:
            self.check_goal("stop.metric", scenario.stop.metric)
        if isinstance(scenario.compression, Compressor) and "gossip" in scenario.algorithm.compresses:
            self._check_estimates(scenario.compression, resumes)

    @property
    def combination(self) -> Combination:
        return combine(self.scenario.algorithm, self.scenario.compression, self.scenario.faults, self.mixing)

    def check_goal(self, key: str, metric: str) -> None:
        """A metric that the task lacks may be one that the method reports."""
        if metric not in self.task.goals:
            algorithm = self.combination.algorithm
            reported = algorithm.report(algorithm.init(self.task.share(self.task.settings.ranks[0])))
            if metric not in reported:
                raise InputError(
                    f"{key}: this run does not aim at {metric!r}, but at {', '.join([*self.task.goals, *reported])}. "
                    "Other metrics may need a key, such as data.validation"
                )

    def hardware(self) -> Hardware:
        return Hardware.of(self.scenario, self.mixing, self.task.data_names)

    @property
    def names(self) -> Names:
        """The topology's for its nodes, unless those are only numbers and the data have some. May be empty."""
        return (self.task.data_names if are_numbers(self.mixing.names) else ()) or self.mixing.names

    def describe_nodes(self, sites: Names = ()) -> dict[str, str]:
        """Rows for the plan, if the nodes are more than their ranks."""
        nodes, names, shares, rows = self.mixing.size, self.names, self.task.data_names, self.task.node_rows
        if not sites and list(names) == list(map(str, range(len(names)))):
            return {}

        def describe(rank: int) -> str:
            parts = [names[rank]] if names else []
            parts += [f"at {sites[rank]}"] if sites else []
            if rows:
                parts.append(f"{rows[rank]:,} rows" + (f" of {shares[rank]}" if shares and shares != names else ""))
            return ", ".join(parts)

        shown = nodes if nodes <= MOST_NODES_LISTED else MOST_NODES_LISTED // 2
        listed = {f"node {rank}": describe(rank) for rank in range(shown)}
        return listed | (
            {f"node {nodes - 1}": describe(nodes - 1) + f" (the {nodes - shown - 1:,} before it are not shown)"}
            if shown < nodes
            else {}
        )

    @cached_property
    def bytes_per_round(self) -> float | None:
        algorithm, compression = self.scenario.algorithm, self.scenario.compression
        if self.scenario.alone:
            return None
        to_all = "all_reduce" in algorithm.compresses and not compression.additive
        # Of a method that also gossips, nobody can tell which share of its bytes goes to all.
        if not self._trial.has_fixed_size or (to_all and "gossip" in algorithm.compresses):
            return None
        task = cache(partial(self.task.share, self.task.settings.ranks[0]))

        def sent(count: int) -> Any:
            is_lone = count == 1 and "gossip" not in algorithm.compresses
            size = self.size_of(self._zeros(count) if is_lone else compression.message_for(self._zeros(count), task))
            # A ring of K sends 2 (K - 1) codes, and K (K - 1) go from all to all.
            return size * self.mixing.size / 2 if to_all else size

        return algorithm.planned_bytes(self.mixing, MessageSizes(self._parameters, self._whole_bytes, sent, task))

    def _needless_compression(self) -> list[str]:
        compression = self.scenario.compression
        if compression.name == "none" or not (sent := self.bytes_per_round):
            return []
        if not (whole := self.scenario.algorithm.bytes_per_round(self.mixing, self._whole_bytes)) or sent < whole:
            return []
        reason = compression.explain_growth(self.scenario.algorithm.compresses)
        return [f"{short_name(compression.name)} sends {sent / whole:.3g} times the bytes of no compression: {reason}"]

    def _check_estimates(self, compressor: Compressor, resumes: bool) -> None:
        algorithm, mixing, model_bytes = self.scenario.algorithm, self.mixing, self.task.model_bytes
        each = estimates_a_node(mixing, (self.scenario.steps or 0) // algorithm.get_period())
        on_all_links = algorithm.bytes_per_round(mixing, model_bytes)
        link_bytes = on_all_links / mixing.messages_per_round if on_all_links and each else model_bytes
        size = len(self.task.settings.ranks) * each * link_bytes
        what, mend = (
            f"the {each:,.0f} estimates that each node keeps under [compression]",
            "use a graph with fewer links",
        )
        if self.task.device == "cpu":
            require_memory(size, what, mend)
        if not (mixing.repeats or resumes) and each > MANY_ESTIMATES and size > compressor.memory_limit:
            raise InputError(
                f"compression.memory_limit: random matchings join ever new pairs, so {what} would take "
                f"{size / 1e6:,.0f} MB, past the limit of {compressor.memory_limit / 1e6:,.0f} MB; "
                'raise it, or set topology.kind = "base", which also has one partner a round'
            )

    def _zeros(self, count: int) -> np.ndarray:
        return np.zeros(count, f"f{self.task.itemsize}")

    @property
    def _whole_bytes(self) -> int:
        return self.size_of(self._zeros(self._parameters))

    @property
    def _parameters(self) -> int:
        return self.task.model_bytes // self.task.itemsize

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
        conditions = {
            "compression": short_name(scenario.compression.name),
            "faults": ", ".join(scenario.faults.asked()) or "none",
        }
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
    if "gossip" in algorithm.compresses:
        scenario.compression.check_gossip(mixing, scenario.faults)
    for outage in scenario.faults.links_down:
        if mixing.repeats and not mixing.graph.has_edge(*outage.link):
            raise InputError(f"faults.links_down: {outage.link} is no edge of this [topology]")
