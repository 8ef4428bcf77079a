"""What gossip costs on one graph or on all, without running it at full size, and the tables that say so.

Consensus is reached when the distance from the mean has shrunk to a share, the tolerance, of what it was.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

from netsim.backends import Observation
from netsim.backends.simulated.player import Player, round_of
from netsim.backends.tape import COMPUTE, OBSERVE
from netsim.errors import InputError, first_few
from netsim.hardware.compute_model import Processor
from netsim.hardware.network_model import BUNDLED_TABLES
from netsim.names import Names, are_numbers
from netsim.seeding import random_stream
from netsim.topologies import TOPOLOGIES, Topology
from netsim.topologies.from_files import FromFile, GraphFromFile
from netsim.topologies.mixing import Mixing
from netsim.topologies.scheduled import Scheduled
from netsim.topologies.spectrum import ROUNDING
from runners.common.formatting import format_bytes, format_seconds
from runners.scenario.schema import Scenario
from runners.studies.forecasts import Decay, Forecast
from runners.studies.tables import ResultsTable, as_text

# Timing a graph takes one simulated period at least, and a ranking should not wait minutes for one.
MOST_MESSAGES_RANKED = 300_000
# Budgets that keep a forecast short on large graphs.
MOST_MULTIPLICATIONS = 10**9
MOST_MESSAGES = 200_000
MOST_BYTES_IN_PACKETS = 10**9
MOST_ROUNDS_TIMED, FEW_ROUNDS = 64, 16
MOST_NODES_FOR_DIAMETER = 2048
PROBES = 128
# The decay has settled when its rate is this near to the spectrum's, relatively.
SETTLED = 0.002


class TopologyStudy:
    """Graphs on a scenario's hardware. Each is put on the sites of the scenario's own."""

    def __init__(
        self, scenario: Scenario, own: Mixing, data_names: Names, message_bytes: int, tolerance: float
    ) -> None:
        self.scenario, self.own, self.message_bytes, self.tolerance = scenario, own, message_bytes, tolerance
        self.namings = [own.names, data_names] if scenario.topology.match_names else []
        self.warnings: list[str] = []
        self._notes = ["full_size.overlap is left out of the times"] * bool(scenario.full_size.overlap)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def remark(self, note: str) -> None:
        self._notes.append(note)

    def forecast(self) -> Forecast:
        self._notes += self.own.notes
        return self._forecast(self.scenario.topology, self.own)

    def rank(self, advance: Callable[[int, int, str], None]) -> list[Forecast]:
        """`advance` hears how many of how many are done, and which is next."""
        results, candidates = [], list(self._candidates())
        for done, topology in enumerate(candidates):
            advance(done, len(candidates), topology.name)
            mixing = self._mixing(topology)
            if mixing.messages_per_round * mixing.period > MOST_MESSAGES_RANKED:
                self.remark(f"{topology.name} is left out, being slow to time; try --kind {topology.name}")
            else:
                results.append(self._forecast(topology, mixing))
        network = self.scenario.network
        if network.fabric == "topology" and network.uplink is None:
            self.remark("each edge has a link of its own, which favours dense graphs; set network.uplink")
        return in_order_of_time(results)

    def within_degree(self, degree: int) -> list[tuple[Topology, Forecast]]:
        """The graphs in which no node has more peers in a round."""
        mixings = ((topology, self._mixing(topology)) for topology in self._candidates(degree))
        return [
            (each, self._forecast(each, mixing)) for each, mixing in mixings if peers_a_round(mixing).max() <= degree
        ]

    def network(self, mixing: Mixing) -> nx.Graph:
        network = self.scenario.network.graph(mixing, self.scenario.seed, self.namings)
        self._notes += network.graph["notes"]
        if "placement" in network.graph:
            self.warnings = network.graph["placement"].warnings
        return network

    def forecast_on(self, name: str, mixing: Mixing, network: nx.Graph) -> Forecast:
        processors = self.scenario.compute.processors(mixing.size, self.scenario.seed)
        result = forecast(name, mixing, network, processors, self.message_bytes, self.tolerance)
        rounds_vary = network.graph["tcp"] or network.graph["loss"] or processors[0].delays or not mixing.repeats
        if rounds_vary and result.rounds_timed < min(result.decay.rounds, FEW_ROUNDS):
            self.remark("some times are scaled up from a few rounds, and may be too long; check by running `consensus`")
        return result

    def _candidates(self, degree: int | None = None) -> Iterator[Topology]:
        """The scenario's own topology, and every other kind with the same weights and laziness.

        Those have their defaults, but for a `degree` that is given.
        """
        own = self.scenario.topology
        if self.namings and not are_numbers(self.own.names) and self.scenario.network.fabric_file:
            self.remark(
                f"the built-in graphs have their nodes where {first_few(self.own.names)} are, in that order; "
                "a run of one follows the data's order, or else network.sites"
            )
        dense = {} if degree is None else {"degree": min(degree, own.nodes - 1), "children": degree - 1}
        for kind in TOPOLOGIES.values():
            if kind is type(own):
                yield own
            elif not issubclass(kind, FromFile):
                options: dict[str, Any] = {key: value for key, value in dense.items() if key in kind.model_fields}
                options |= {} if issubclass(kind, Scheduled) else {"weights": own.weights}
                try:
                    yield kind(nodes=own.nodes, laziness=own.laziness, **options)
                except InputError as error:
                    self._notes += [f"{kind.name} is left out: {str(error).partition(': ')[2]}"] * (degree is None)

    def _mixing(self, topology: Topology) -> Mixing:
        return self.own if topology is self.scenario.topology else topology.mixing(self.scenario.seed)

    def _forecast(self, topology: Topology, mixing: Mixing) -> Forecast:
        name = topology.path.name if isinstance(topology, FromFile) else topology.name
        return self.forecast_on(name, mixing, self.network(mixing))

    def setting(self) -> dict[str, str]:
        network = self.scenario.network.model_dump(mode="json", exclude_none=True)
        fabric = "a link for each edge" if network["fabric"] == "topology" else Path(network["fabric"]).name
        limits = [f"{key} {network[key]}" for key in ("uplink", "downlink") if key in network]
        preset = f"{network['preset']}: " if network.get("preset") not in (None, fabric) else ""
        links = [network["latency"], network["bandwidth"]]
        if "pair_latency" in network:
            links[0] = "a latency for each pair"
        if network["protocol"] == "tcp":
            limits.append("tcp")
        is_own_fabric = network["fabric"] == "topology" and isinstance(self.scenario.topology, GraphFromFile)
        if is_own_fabric or isinstance(self.scenario.network.fabric, Path):
            links = [f"{' and '.join(links)} unless the file says otherwise"]
        elif network["fabric"] in BUNDLED_TABLES:
            links = [f"{' and '.join(links)} within a region"]
        return {
            "nodes": f"{self.scenario.topology.nodes:,}",
            "network": preset + ", ".join([fabric, *links, *limits]),
            "message": format_bytes(self.message_bytes),
            "consensus": f"{self.tolerance:g} of the first distance from the mean",
        }


def in_order_of_time(results: list[Forecast]) -> list[Forecast]:
    """Times that differ only by rounding tie, and the cheaper graph goes first."""
    return sorted(results, key=lambda result: (float(f"{result.seconds:.9g}"), result.bytes))


def forecast(
    name: str, mixing: Mixing, network: nx.Graph, processors: list[Processor], message_bytes: int, tolerance: float
) -> Forecast:
    decay = follow_decay(mixing, tolerance)
    rounds, end = time_rounds(mixing, decay.rounds, network, processors, message_bytes)
    return Forecast(name, mixing, decay, end.bytes_sent / rounds, end.time_s / rounds, rounds)


def rounds_timed(needed: float, messages_a_round: float, period: int, network: nx.Graph, message_bytes: int) -> int:
    messages = min(MOST_MESSAGES, MOST_BYTES_IN_PACKETS / message_bytes if network.graph["tcp"] else math.inf)
    periods = max(1, int(min(MOST_ROUNDS_TIMED, messages / max(messages_a_round, 1)) // period))
    return max(1, int(min(needed, periods * period)))


def time_rounds(
    mixing: Mixing, needed: float, network: nx.Graph, processors: list[Processor], message_bytes: int
) -> tuple[int, Observation]:
    """Simulates the first of the `needed` rounds. Returns how many, and their cost."""
    rounds = rounds_timed(needed, mixing.messages_per_round, mixing.period, network, message_bytes)
    if loss := network.graph["loss"]:
        loss.rewind()
    player = Player(network, processors)
    nodes = range(mixing.size)
    # The events of the consensus algorithm.
    step = player.define((COMPUTE, 0) for _ in nodes)
    gossips = [
        player.define(round_of(mixing, rank, round, message_bytes) for rank in nodes)
        for round in range(min(rounds, mixing.period) if mixing.repeats else rounds)
    ]
    player.add([each for round in range(rounds) for each in (step, gossips[round % len(gossips)])])
    player.add([player.define((OBSERVE,) for _ in nodes)])
    (end,) = player.play()
    return rounds, end


def follow_decay(mixing: Mixing, tolerance: float) -> Decay:
    """Multiplies random values by the matrices until they agree, or until lambda alone decides the rest.

    Counting by lambda from the start would overestimate: random values lie mostly in modes that die faster.
    """
    if mixing.size == 1:
        return Decay([0.0], 0, False)
    # The identity gives the expectation over random values exactly, where it is small enough.
    small = mixing.size <= PROBES
    values = np.eye(mixing.size) if small else random_stream(0, "probes").standard_normal((mixing.size, PROBES))
    start, distances = _spread(values), [1.0]
    most_rounds = MOST_MULTIPLICATIONS / PROBES / (mixing.messages_per_round + 8 * mixing.size + 200)
    for round in itertools.count():
        values = mixing.matrix(round) @ values
        distances.append(_spread(values) / start)
        if distances[-1] <= tolerance:
            return Decay(distances, round + 1, False)
        if mixing.repeats and (round + 1) % mixing.period == 0 and mixing.modulus > 0:
            rate = math.log(distances[-1] / distances[-1 - mixing.period])
            settled = math.isclose(rate, math.log(mixing.modulus), rel_tol=SETTLED, abs_tol=ROUNDING)
            if settled or round > most_rounds:
                break
    if mixing.spectral_gap <= 0:
        return Decay(distances, math.inf, False)
    return Decay(distances, round + 1 + math.ceil(math.log(tolerance / distances[-1], mixing.contraction)), not settled)


def _spread(values: np.ndarray) -> float:
    values -= values.mean(axis=0)
    return float(np.linalg.norm(values))


def peers_a_round(mixing: Mixing) -> np.ndarray:
    """How many others each node hears from, a row for each round of the period."""
    return np.array([np.diff(matrix.indptr) - (matrix.diagonal() != 0) for matrix in mixing.matrices])


def diameter(mixing: Mixing) -> tuple[float, bool]:
    """The most hops from one node to another over all rounds' edges, and whether that is only a lower bound."""
    if not mixing.repeats:
        return min(1, mixing.size - 1), False
    if mixing.size <= MOST_NODES_FOR_DIAMETER:
        return shortest_path(mixing.union, unweighted=True).max(), False
    farthest = shortest_path(mixing.union, unweighted=True, indices=0).argmax()
    return shortest_path(mixing.union, unweighted=True, indices=farthest).max(), True


def graph_rows(result: Forecast) -> dict[str, str]:
    mixing, peers = result.mixing, peers_a_round(result.mixing)
    hops, is_lower_bound = diameter(mixing)
    degree = f"{peers.min():,}"
    if peers.min() < peers.max():
        degree += f" to {peers.max():,}, mean {peers.mean():.3g}"
    varies = mixing.period > 1 or not mixing.repeats
    return {
        "degree": degree + " in a round" * varies,
        "diameter": "infinite" if math.isinf(hops) else f"{'at least ' * is_lower_bound}{hops:,.0f}",
        "spectral gap": f"{mixing.spectral_gap:.5g}" + f" over {mixing.period} rounds" * (mixing.period > 1),
        "lambda a round": f"{mixing.contraction:.10f}".rstrip("0").rstrip("."),
        "bytes a round": format_bytes(result.bytes_a_round),
        "seconds a round": format_seconds(result.seconds_a_round),
        **{f"{name} to consensus": text for name, text in _totals(result).items()},
    }


def ranking_table(results: list[Forecast]) -> str:
    rows = [
        {
            "topology": result.name,
            **_totals(result),
            "degree": f"{peers_a_round(result.mixing).max():,}",
            "gap": f"{result.mixing.spectral_gap:.3g}",
            "period": str(result.mixing.period),
            "a round": format_seconds(result.seconds_a_round),
        }
        for result in results
    ]
    return as_text(ResultsTable(list(rows[0]), [list(row.values()) for row in rows], text_columns=1, caption=""))


def _totals(result: Forecast) -> dict[str, str]:
    def written(value: float, write: Callable[[float], str]) -> str:
        return "never" if math.isinf(value) else "<= " * result.decay.is_upper_bound + write(value)

    return {
        "time": written(result.seconds, format_seconds),
        "rounds": written(result.decay.rounds, "{:,}".format),
        "sent": written(result.bytes, format_bytes),
    }
