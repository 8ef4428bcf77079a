"""Timed exchanges between ranks. They go through the backend's own Communicator, so they cost what a run's do."""

import math
import statistics
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

import numpy as np

from netsim.backends.mpi.backend import CALL, LOOK_EVERY_S
from netsim.backends.mpi.clocks import FAR_S
from netsim.backends.mpi.communicator import MpiCommunicator
from netsim.backends.mpi.large_gossip import sum_in_one_pass
from netsim.backends.mpi.wire import Wire
from netsim.backends.mpi.world import World
from netsim.communicator import complete
from netsim.topologies import TOPOLOGIES
from runners.calibration.far_probes import latencies, share

T = TypeVar("T")
TRIES_IN_STEP, SUMS = 8, 16
# Larger jobs are measured on a sample of their ranks, so that the time stays bounded.
MOST_RANKS = 16

Pairs = list[tuple[int, int]]
"""Sources and their targets."""


class Prober:
    """All ranks call each method but `look` together, and get the same answer."""

    def __init__(self, world: World) -> None:
        self.rank, self.size = world.rank, world.size
        mixing = TOPOLOGIES["ring"](nodes=world.size).mixing(seed=0)
        self._comm = MpiCommunicator(world.comm, mixing, Wire(), world.oversubscribed)
        self._comm.while_waiting = lambda wait: self.look()
        self._next_look = 0.0
        self.sample: list[int] = np.unique(np.linspace(0, self.size - 1, MOST_RANKS).round()).astype(int).tolist()
        shares_memory = len(self._comm.sharing_memory) == world.size
        self.is_far = not shares_memory and self.run(latencies, self.sample, 3)[0].max() > FAR_S

    def look(self) -> None:
        """Costs what it does a run to look for a call to a meeting, between steps and in waits."""
        if time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_S
            self._comm.poll(CALL)

    def close(self) -> None:
        self._comm.close()

    def share(self, values: Iterable[float]) -> np.ndarray:
        return complete(share(self._comm, values))

    def run(self, probe: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        """One that takes a Communicator and a Clock first."""
        return complete(probe(self._comm, self, *args))

    def now(self) -> float:
        return time.perf_counter()

    async def sleep(self, seconds: float) -> None:
        self._comm.pause(seconds)

    def tries(self, action: Callable[[], object], budget_s: float) -> list[float]:
        """The time that the slowest rank takes, in each of as many tries as fit the budget."""
        tries: list[float] = []
        began, spent = time.perf_counter(), 0.0
        self.share([])
        while not tries or spent < budget_s:
            started = time.perf_counter()
            action()
            ended = time.perf_counter()
            seconds, spent = self.share([ended - started, ended - began]).max(axis=0).tolist()
            tries.append(seconds)
        return tries

    def time_summing(self, budget_s: float) -> float:
        """The seconds for each byte of what gossip does with a value that has arrived."""
        total, term = np.ones((2, 2**20), np.float32)
        tries = self.tries(lambda: [sum_in_one_pass(total, 1.0, term, 1.0) for _ in range(SUMS)], budget_s)
        return statistics.median(tries) / (SUMS * term.nbytes)

    def time_in_step(self, action: Callable[[], object], budget_s: float) -> float:
        """What the action adds to a round in which each rank waits for its neighbours' empty messages."""
        peers = self._comm.neighbours().targets

        def time_with(work: Callable[[], object], rounds: int, budget_s: float) -> float:
            def go_round() -> None:
                for _ in range(rounds):
                    work()
                    self._comm.send((), peers)
                    for peer in peers:
                        complete(self._comm.recv(peer))

            return statistics.fmean(self.tries(go_round, budget_s)) / rounds

        if self.is_far:
            # There a round varies by more than the action takes, and so only the action is timed.
            spent: list[float] = []

            def timed() -> None:
                started = time.perf_counter()
                action()
                spent.append(time.perf_counter() - started)

            time_with(timed, 2, budget_s)
            return float(self.share([statistics.fmean(spent)]).max())
        rounds = math.ceil(budget_s / TRIES_IN_STEP / time_with(action, 1, 0))
        return time_with(action, rounds, budget_s * 7 / 8) - time_with(tuple, rounds, budget_s / 8)

    def time_rounds(self, pairs: Pairs, size: int, budget_s: float, rounds: int = 1, messages: int = 1) -> float:
        """The time of one round, in which each pair passes `messages` of `size` bytes, of `rounds` in a row."""
        targets = [target for source, target in pairs if source == self.rank]
        sources = [source for source, target in pairs if target == self.rank]
        payload = np.ones(size // 4, np.float32)

        async def exchange() -> None:
            for _ in range(rounds):
                for _ in range(messages - 1):
                    self._comm.send(payload, targets)
                with self._comm.lend(payload, targets):
                    for source in sources * messages:
                        await self._comm.recv(source)

        # The median, or a passing disturbance would enter every prediction.
        return statistics.median(self.tries(lambda: complete(exchange()), budget_s)) / rounds
