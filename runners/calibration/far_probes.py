"""Probes for long links, where the time of one message says more about TCP's window than about the link.

Each is a node program that all ranks run together, so the simulator can stand in for a real network.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from netsim import Communicator, broadcast, gather
from netsim.hardware.tcp_kernel import ENVELOPE_BYTES

DATA, RECEIPT, PING = "data", "receipt", "ping"
LEAST_PIECE_BYTES, PIECES, MOST_BACKLOG_BYTES = 2**15, 64, 2**24
# A stream keeps as much on its way as got through in this long and three round trips, which is more than TCP does.
BACKLOG_S = 0.4

RankPair = tuple[int, int]


class Clock(Protocol):
    def now(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...


async def share(comm: Communicator, values: Iterable[float]) -> np.ndarray:
    """A row for each rank. Unlike MPI's own collectives, this leaves the cores to others while it waits."""
    rows = await gather(comm, np.array(list(values), float))
    shared: np.ndarray = await broadcast(comm, rows and np.stack(rows))
    return shared


async def latencies(comm: Communicator, clock: Clock, ranks: Sequence[int], trips: int) -> np.ndarray:
    """The least and the median one-way time, each by pair of places in `ranks`. They pair off as in a tournament."""
    found = np.zeros((2, len(ranks)))
    for round in range(len(ranks) if comm.rank in ranks else 0):
        place = (round - ranks.index(comm.rank)) % len(ranks)
        if ranks[place] != comm.rank:
            times = []
            # The first trip opens the connection, and waits for the partner to be free.
            for _ in range(2 * trips + 2):
                comm.send(np.zeros(1), ranks[place], PING)
                await comm.recv(ranks[place], PING)
                times.append(clock.now())
            halves = np.diff(times[1::2]) / 2
            found[:, place] = halves.min(), np.median(halves)
    both = (await share(comm, found.ravel()))[list(ranks)].reshape(len(ranks), 2, -1).swapaxes(0, 1)
    symmetric: np.ndarray = (both + both.swapaxes(1, 2)) / 2
    return symmetric


async def stream(
    comm: Communicator, clock: Clock, pairs: Sequence[RankPair], seconds: float, rtt: float
) -> list[float]:
    """Each source sends its targets all that they can take. No rank is both.

    Returns this rank's bytes a second in three overlapping stretches, after the first fifth of that time.
    """
    targets = [target for source, target in pairs if source == comm.rank]
    started, through = clock.now(), defaultdict[int, list[tuple[float, int]]](list)
    sources = sum(target == comm.rank for _, target in pairs)
    while sources:
        source, piece = await comm.recv_any(DATA)
        if piece.size:
            through[source].append((clock.now() - started, piece.size))
            comm.send((), source, RECEIPT)
        else:
            sources -= 1
    under_way: dict[int, deque[int]] = {target: deque() for target in targets}
    lately: dict[int, deque[tuple[float, int]]] = {target: deque() for target in targets}

    def fill(target: int) -> None:
        while lately[target] and lately[target][0][0] < clock.now() - BACKLOG_S - 3 * rtt:
            lately[target].popleft()
        allowed = min(4 * LEAST_PIECE_BYTES + sum(size for _, size in lately[target]), MOST_BACKLOG_BYTES)
        while clock.now() < started + seconds and sum(under_way[target]) < allowed:
            under_way[target].append(max(allowed // PIECES, LEAST_PIECE_BYTES))
            comm.send(np.zeros(under_way[target][-1], np.uint8), target, DATA)

    for target in targets:
        fill(target)
    while any(under_way.values()):
        target, _ = await comm.recv_any(RECEIPT)
        through[target].append((clock.now() - started, size := under_way[target].popleft()))
        lately[target].append((clock.now(), size))
        fill(target)
    comm.send(np.zeros(0, np.uint8), targets, DATA)
    stretches = (np.linspace(start, start + 0.4, 64) * seconds for start in (0.2, 0.4, 0.6))
    return [_slope(at, sum((_bytes_until(at, pieces) for pieces in through.values()), 0 * at)) for at in stretches]


def _bytes_until(times: np.ndarray, pieces: list[tuple[float, int]]) -> np.ndarray:
    arrivals, sizes = np.array([(0, 0), *pieces]).T
    return np.asarray(np.interp(times, arrivals, np.cumsum(sizes + ENVELOPE_BYTES)))


def _slope(times: np.ndarray, sizes: np.ndarray) -> float:
    """What arrives behind a lost packet is handed over late. So go from a time when nothing is held back to another."""
    earlier, later = np.ogrid[: len(times) // 2, 3 * len(times) // 4 : len(times)]
    return float(((sizes[later] - sizes[earlier]) / (times[later] - times[earlier])).min(axis=0).max())


async def _get_ready(comm: Communicator, pair: RankPair) -> None:
    """So that the target is waiting by the time the source sends."""
    source, target = pair
    if comm.rank == target:
        comm.send((), source, PING)
    elif comm.rank == source:
        await comm.recv(target, PING)


async def train(comm: Communicator, clock: Clock, pair: RankPair, count: int, size: int) -> np.ndarray:
    """One rank sends another so many messages at once. Returns when each arrived."""
    (source, target), times = pair, np.zeros(count)
    await _get_ready(comm, pair)
    for place in range(count):
        if comm.rank == source:
            comm.send(np.zeros(size, np.uint8), target, DATA)
        elif comm.rank == target:
            await comm.recv(source, DATA)
            times[place] = clock.now()
    arrivals: np.ndarray = (await share(comm, times))[target]
    return arrivals


async def delays_under_load(
    comm: Communicator, clock: Clock, pair: RankPair, loaders: Sequence[int], seconds: float, rtt: float, gap_s: float
) -> np.ndarray:
    """One rank sends an empty message every `gap_s` to another, which the loaders flood. Returns when each arrived."""
    (source, target), times = pair, np.zeros(int(seconds / gap_s))
    await _get_ready(comm, pair)
    started = clock.now()
    if comm.rank == source:
        for place in range(len(times)):
            await clock.sleep(max(started + place * gap_s - clock.now(), 0))
            comm.send(np.zeros(0, np.uint8), target, DATA)
    elif comm.rank == target:
        pings, ended = 0, 0
        while pings < len(times) or ended < len(loaders):
            sender, piece = await comm.recv_any(DATA)
            if sender == source:
                times[pings], pings = clock.now(), pings + 1
            elif piece.size:
                comm.send((), sender, RECEIPT)
            else:
                ended += 1
    elif comm.rank in loaders:
        # So that the first messages show the delay without a queue.
        await clock.sleep(quiet_s := 2 * rtt + 4 * gap_s)
        await stream(comm, clock, [(comm.rank, target)], seconds - quiet_s, rtt)
    arrivals: np.ndarray = (await share(comm, times))[target]
    return arrivals


async def overtaking(comm: Communicator, clock: Clock, pair: RankPair, size: int) -> float:
    """How long before a message of this size an empty one arrives that was sent after it."""
    (source, target), lead = pair, 0.0
    await _get_ready(comm, pair)
    if comm.rank == source:
        comm.send(np.zeros(size, np.uint8), target, DATA)
        comm.send((), target, PING)
    elif comm.rank == target:
        await comm.recv(source, PING)
        overtaken = clock.now()
        await comm.recv(source, DATA)
        lead = clock.now() - overtaken
    return float((await share(comm, [lead])).max())
