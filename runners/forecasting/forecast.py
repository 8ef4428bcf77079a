"""What gossip on a graph costs, without running it at full size, and the tables that say so.

Consensus is reached when the distance from the mean has shrunk to a share, the tolerance, of what it was.
"""

import itertools
import math
from collections.abc import Callable

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

from netsim import Communicator
from netsim.backends.simulated import Simulation
from netsim.collectives import GOSSIP
from netsim.hardware.compute_model import Processor
from netsim.seeding import random_stream
from netsim.topologies.mixing import Mixing
from netsim.topologies.spectrum import ROUNDING
from runners.common.formatting import format_bytes, format_seconds
from runners.studies.forecasts import Decay, Forecast
from runners.studies.tables import ResultsTable, as_text

# Budgets that keep a forecast short on large graphs.
MOST_MULTIPLICATIONS = 10**9
MOST_MESSAGES = 4000
MOST_ROUNDS_TIMED = 64
MOST_NODES_FOR_DIAMETER = 2048
PROBES = 128
# The decay has settled when its rate is this near to the spectrum's, relatively.
SETTLED = 0.002


def forecast(
    name: str, mixing: Mixing, network: nx.Graph, processors: list[Processor], message_bytes: int, tolerance: float
) -> Forecast:
    decay = follow_decay(mixing, tolerance)
    periods = max(1, int(min(MOST_ROUNDS_TIMED, MOST_MESSAGES / max(mixing.messages_per_round, 1)) // mixing.period))
    rounds = max(1, int(min(decay.rounds, periods * mixing.period)))
    simulation = Simulation(mixing, network, processors)
    _gossip_blanks(simulation, rounds, message_bytes)
    sent = sum(node.bytes_sent for node in simulation.nodes)
    return Forecast(name, mixing, decay, sent / rounds, simulation.env.now / rounds)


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


def _gossip_blanks(simulation: Simulation, rounds: int, message_bytes: int) -> None:
    """The events of the consensus algorithm, with messages that take no memory."""

    async def program(comm: Communicator) -> None:
        node = simulation.nodes[comm.rank]
        for round in range(rounds):
            await node.compute(tuple, work=0)
            weights, targets = node.neighbours(round)
            node.send_blank(list(targets), GOSSIP, message_bytes)
            for source in weights:
                if source != node.rank:
                    await node.recv(source, GOSSIP)

    simulation.run(program)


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
