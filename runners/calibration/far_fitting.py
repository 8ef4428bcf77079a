"""Measures a network of long links, and says what it found in the keys of `network.protocol = "tcp"`."""

from typing import Any

import numpy as np

from netsim import Communicator
from netsim.hardware.cubic import LEAST_TIMEOUT_S
from netsim.hardware.network_model import NetworkModel
from netsim.hardware.tcp_kernel import ENVELOPE_BYTES, SEGMENT_BYTES
from runners.calibration import far_probes as probes
from runners.calibration.far_probes import Clock, RankPair, share
from runners.calibration.quantities import write_bandwidth, write_seconds, write_size

USUAL = NetworkModel()
# A stream's length: TCP needs that many round trips to fill a link.
STREAM_S, STREAM_TRIPS = 2.0, 25
GROUP = 4
# Values within this share of each other are one value and noise.
ALIKE, LEVEL = 0.08, 0.03
TRAIN, CAR_BYTES = 40, 2800
LEAST_EAGER_BYTES, MOST_EAGER_BYTES = 2**12, 2**21
LEAST_PING_GAP_S = 0.01
# Of eight halves of a round trip, each way with an exponential delay of mean 1. A stalled host would spoil a variance.
MEDIAN_OVER_LEAST = 0.6


async def fit_far_network(comm: Communicator, clock: Clock, least: np.ndarray, latency: np.ndarray) -> dict[str, Any]:
    """Keys of [network], given each pair's least and median latency. All ranks run it together."""
    farthest, rtt = _largest(latency), 2 * float(latency.max())
    keys = await _window_keys(comm, clock, farthest, rtt)
    eager_limit = await _eager_limit(comm, clock, farthest, rtt)
    uplinks = (await _group_rates(comm, clock, rtt, outwards=True)).max(axis=1)
    # Before the downlinks are flooded, as a connection's window stays level for a while after a loss too.
    widest = _largest(np.minimum.outer(uplinks, uplinks) * latency)
    alone = await _pair_rates(comm, clock, widest, 2 * latency[widest])
    inwards = await _group_rates(comm, clock, rtt, outwards=False)
    # A full link gives a level rate. A short queue can keep TCP from filling it, and then the uplink says more.
    downlinks = np.array(
        [max(rates) if _is_level(rates) else max(*rates, up) for rates, up in zip(inwards, uplinks, strict=True)]
    )
    window = alone.max() * 2 * latency[widest]
    is_held = _is_level(alone) and alone.max() < 0.8 * min(uplinks[widest[0]], downlinks[widest[1]])
    if is_held or window > USUAL.max_window:
        keys["max_window"] = write_size(window)
    if eager_limit:
        keys["eager_limit"] = write_size(eager_limit)
    if queue := await _queue(comm, clock, uplinks, downlinks, latency, window if is_held else USUAL.max_window):
        keys["queue"] = write_seconds(queue)
    jitter = float(np.median((latency - least)[~np.eye(comm.size, dtype=bool)])) / MEDIAN_OVER_LEAST
    # The model adds these two to a message's time by itself.
    latency = np.maximum(latency - jitter - ENVELOPE_BYTES / np.minimum.outer(uplinks, downlinks), 0)
    links = _latency_keys(latency, jitter) | _limit_keys(uplinks, downlinks)
    return {"fabric": "switch", "protocol": "tcp", **links, **keys}


def _largest(by_pair: np.ndarray) -> RankPair:
    return divmod(int(by_pair.argmax()), len(by_pair))


def _is_level(rates: np.ndarray) -> bool:
    return bool(np.ptp(rates) <= LEVEL * rates.max())


def _latency_keys(latency: np.ndarray, jitter: float) -> dict[str, Any]:
    pairs = latency[~np.eye(len(latency), dtype=bool)]
    keys: dict[str, Any] = {"latency": write_seconds(float(pairs.mean())), "latency_jitter": write_seconds(jitter)}
    if not _are_alike(pairs) and np.ptp(pairs) > jitter:
        keys["pair_latency"] = [list(map(write_seconds, row)) for row in latency.tolist()]
    return keys


def _limit_keys(uplinks: np.ndarray, downlinks: np.ndarray) -> dict[str, Any]:
    if _are_alike(both := np.concatenate([uplinks, downlinks])):
        return {"bandwidth": write_bandwidth(float(np.median(both)))}
    keys: dict[str, Any] = {"bandwidth": write_bandwidth(both.max())}
    for key, rates in ("uplink", uplinks), ("downlink", downlinks):
        if _are_alike(rates):
            keys[key] = write_bandwidth(float(np.median(rates)))
        else:
            keys[f"node_{key}"] = {str(rank): write_bandwidth(rate) for rank, rate in enumerate(rates)}
    return keys


def _are_alike(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= ALIKE * values.max())


async def _window_keys(comm: Communicator, clock: Clock, pair: RankPair, rtt: float) -> dict[str, Any]:
    """From how many messages of a train arrive before the sender can have heard back, before and after a silence."""

    async def first_flight() -> int:
        arrivals = await probes.train(comm, clock, pair, TRAIN, CAR_BYTES)
        return int(np.sum(arrivals < arrivals[0] + 0.8 * rtt))

    warm = max([await first_flight() for _ in range(3)])
    # On a short or thin link, one flight follows the next without a gap. Neither key shows there, or matters much.
    if warm * CAR_BYTES < 3 * USUAL.initial_window:
        return {}
    await clock.sleep(6 * (rtt + LEAST_TIMEOUT_S))
    if (rested := await first_flight()) > 0.75 * warm:
        return {"slow_start_after_idle": False}
    # A message takes two segments, or three if its envelope goes alone. Linux's own figure stands if it fits.
    is_larger = 2 * rested * SEGMENT_BYTES > USUAL.initial_window
    initial = 2.5 * (rested + 0.5) * SEGMENT_BYTES if is_larger else USUAL.initial_window
    return {"slow_start_after_idle": True, "initial_window": write_size(initial)}


async def _group_rates(comm: Communicator, clock: Clock, rtt: float, outwards: bool) -> np.ndarray:
    """Each rank's rates to, or from, the others of its group at once. The groups are measured side by side."""
    groups = max(comm.size // GROUP, 1)
    group, own = range(comm.rank % groups, comm.size, groups), []
    for turn in range(-(-comm.size // groups)):
        hubs = group[turn : turn + 1]
        pairs = [(hub, peer) if outwards else (peer, hub) for hub in hubs for peer in group if peer != hub]
        await share(comm, [])
        rates = await probes.stream(comm, clock, pairs, STREAM_S + STREAM_TRIPS * rtt, rtt)
        if comm.rank in hubs:
            own = rates
    return await share(comm, own)


async def _pair_rates(comm: Communicator, clock: Clock, pair: RankPair, rtt: float) -> np.ndarray:
    rates = await probes.stream(comm, clock, [pair], STREAM_S + STREAM_TRIPS * rtt, rtt)
    received: np.ndarray = (await share(comm, rates))[pair[1]]
    return received


async def _eager_limit(comm: Communicator, clock: Clock, pair: RankPair, rtt: float) -> float | None:
    """A message that waits for its receiver's consent is overtaken by the next."""

    async def is_eager(size: int) -> bool:
        return await probes.overtaking(comm, clock, pair, size) < 0.75 * rtt

    size = LEAST_EAGER_BYTES
    while await is_eager(size) or await is_eager(size):
        if size == MOST_EAGER_BYTES:
            return None
        size *= 2
    low, high = size // 2, size
    for _ in range(4):
        middle = (low + high) // 2
        low, high = (middle, high) if await is_eager(middle) else (low, middle)
    return (low + high) / 2


async def _queue(
    comm: Communicator, clock: Clock, uplinks: np.ndarray, downlinks: np.ndarray, latency: np.ndarray, window: float
) -> float | None:
    """How much later messages arrive while others flood the thinnest downlink. None if they cannot fill it."""
    target = int(downlinks.argmin())
    *loaders, pinger = [rank for rank in np.argsort(-uplinks).tolist() if rank != target][:GROUP]
    if np.minimum(uplinks[loaders], window / 2 / latency[loaders, target]).sum() < (1 + 2 * ALIKE) * downlinks[target]:
        return None
    rtt = 2 * float(latency[target, [*loaders, pinger]].max())
    gap = max(float(latency[target, pinger]) / 2, LEAST_PING_GAP_S)
    await share(comm, [])
    seconds = 3 * STREAM_S + STREAM_TRIPS * rtt
    arrivals = await probes.delays_under_load(comm, clock, (pinger, target), loaders, seconds, rtt, gap)
    delays = arrivals - gap * np.arange(len(arrivals))
    # A message that was lost and sent again arrives together with those that it held up.
    apart = np.diff(arrivals) > gap / 2
    waits = delays[1:-1][apart[:-1] & apart[1:]] - delays.min()
    # The queue also has room for the packet that found it full.
    return float(np.quantile(waits, 0.99) + 2 * SEGMENT_BYTES / downlinks[target]) if waits.size else None
