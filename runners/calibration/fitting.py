"""Chooses what to time, and turns the times into the terms of the simulator's model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from runners.calibration.far_fitting import MOST_EAGER_BYTES, fit_far_network
from runners.calibration.far_probes import latencies
from runners.calibration.quantities import write_bandwidth, write_seconds, write_size

if TYPE_CHECKING:
    from runners.calibration.probes import Pairs, Prober

# Up to this many ranks, each pair's latency is measured more often.
FEW_RANKS = 8
MOST_PEERS = 4
SMALLEST_BYTES, LARGEST_BYTES = 2**14, 2**24
ROUND_S = 0.05
BURST = 16
# A rate below this share of another is a limit of its own, and not noise.
CLEARLY_LESS = 0.7


class MeasuredNetwork(NamedTuple):
    network: dict[str, Any]
    message_costs: dict[str, Any]
    """Keys of [compute]."""
    rates: dict[str, str]
    """For [measured_on]: the raw figures behind the bandwidths, or how far the probes went."""


def fit_network(prober: Prober, budget_s: float) -> MeasuredNetwork:
    """Takes about `budget_s`, or longer where single messages are that slow. Long links take what TCP needs."""
    summing = {"receive_speed": write_bandwidth(1 / prober.time_summing(budget_s / 16), "B/s")}
    if prober.is_far:
        delays = prober.run(latencies, range(prober.size), 8 if prober.size <= FEW_RANKS else 3)
        reach = {"largest_message": write_size(MOST_EAGER_BYTES)}
        return MeasuredNetwork(prober.run(fit_far_network, *delays), summing, reach)
    sample = prober.sample
    slow = _find_slow_nodes(prober, sample, budget_s / 8) if len(sample) > 2 else {}
    usual = [rank for rank in sample if not any(str(rank) in limits for limits in slow.values())]
    # With more ranks than the sample, all others join in, as they share the network in a run too.
    ranks = [rank for rank in range(prober.size) if rank in usual or rank not in sample]
    if len(usual) < 2:
        usual, ranks, slow = sample, list(range(prober.size)), {}

    one, burst = (prober.time_rounds(_circle(ranks), 4, budget_s / 16, rounds=8, messages=n) for n in (1, BURST))
    overhead = max(burst - one, 0) / (BURST - 1)

    hub, *others = usual
    peers = others[:: -(-len(others) // MOST_PEERS)]
    size = _fitting_size(prober, _circle(ranks))
    # Links that are shared, and used both ways, carry somewhat less than a lone transfer gets.
    crowd = [pair for stride in range(1, min(3, len(ranks))) for pair in _circle(ranks, stride)]
    fan = len(crowd) // len(ranks)
    rates = {"all_at_once": fan * _rate(prober, crowd, size // fan // 2, budget_s * 3 / 8, rounds=4)}
    if len(peers) > 1:
        patterns = {
            "one_to_one": [(hub, peers[0])],
            "one_to_many": [(hub, peer) for peer in peers],
            "many_to_one": [(peer, hub) for peer in peers],
        }
        rates |= {name: len(pairs) * _rate(prober, pairs, size, budget_s / 12) for name, pairs in patterns.items()}
    return MeasuredNetwork(
        {"latency": write_seconds(max(one - overhead, 0)), **_fit_links(**rates), **slow},
        {"send_overhead": write_seconds(overhead), **summing},
        {name: write_bandwidth(rate) for name, rate in rates.items()},
    )


def _fit_links(
    all_at_once: float, one_to_one: float = 0, one_to_many: float = 0, many_to_one: float = 0
) -> dict[str, str]:
    """The fabric and limits that give these rates, each of which is one rank's total.

    Two ranks cannot tell a node's limit from a link's, and give only the first.
    """
    if one_to_one < CLEARLY_LESS * min(one_to_many, many_to_one):
        # Something limits each pair before the node's own link does.
        fabric, limits = "topology", {"bandwidth": one_to_one, "uplink": one_to_many, "downlink": many_to_one}
    elif one_to_many < CLEARLY_LESS * many_to_one:
        fabric, limits = "switch", {"bandwidth": many_to_one, "uplink": all_at_once}
    elif many_to_one < CLEARLY_LESS * one_to_many:
        fabric, limits = "switch", {"bandwidth": one_to_many, "downlink": all_at_once}
    else:
        fabric, limits = "switch", {"bandwidth": all_at_once}
    return {"fabric": fabric} | {key: write_bandwidth(rate) for key, rate in limits.items()}


def _find_slow_nodes(prober: Prober, ranks: list[int], budget_s: float) -> dict[str, dict[str, str]]:
    """The ranks that send to, or receive from, both their neighbours clearly more slowly than most do."""
    size, circle = _fitting_size(prober, _circle(ranks)) // 2, _circle(ranks)
    pairs = [*circle, *(pair[::-1] for pair in circle)]
    rates = {pair: _rate(prober, [pair], size, budget_s / len(pairs)) for pair in pairs}
    slow = {}
    for end, key in enumerate(["node_uplink", "node_downlink"]):
        best = {rank: max(rate for pair, rate in rates.items() if pair[end] == rank) for rank in ranks}
        usual = np.median(list(best.values()))
        slow[key] = {str(rank): write_bandwidth(rate) for rank, rate in best.items() if rate < CLEARLY_LESS * usual}
    return {key: limits for key, limits in slow.items() if limits}


def _circle(ranks: list[int], stride: int = 1) -> Pairs:
    return list(zip(ranks, ranks[stride:] + ranks[:stride], strict=True))


def _fitting_size(prober: Prober, pairs: Pairs) -> int:
    """A message that takes long enough for its latency to matter little. The first ones also open the connections."""
    empty, size = min(prober.time_rounds(pairs, 0, 0) for _ in range(3)), SMALLEST_BYTES
    while size < LARGEST_BYTES and min(prober.time_rounds(pairs, size, 0) for _ in range(2)) < ROUND_S + 4 * empty:
        size *= 2
    return size


def _rate(prober: Prober, pairs: Pairs, size: int, budget_s: float, rounds: int = 1) -> float:
    """The bytes a second of each pair."""
    empty = min(prober.time_rounds(pairs, 0, 0, rounds) for _ in range(3))
    full = prober.time_rounds(pairs, size, budget_s, rounds)
    return size / max(full - empty, full / 2)


def fit_nodes(seconds: np.ndarray, charged: np.ndarray, alike: bool) -> tuple[float, dict[str, float]]:
    """The usual seconds for a unit of charge, and the factors of the ranks that are clearly slower."""
    # A node without positives, or without labels, computes nothing.
    if not (busy := np.flatnonzero(charged)).size:
        return 0.0, {}
    each = seconds[busy] / charged[busy]
    slow = (CLEARLY_LESS * each > np.quantile(each, 0.5, method="lower")) & (not alike)
    usual = float(seconds[busy][~slow].sum() / charged[busy][~slow].sum())
    return usual, {str(rank): round(float(own / usual), 2) for rank, own in zip(busy[slow], each[slow], strict=True)}
