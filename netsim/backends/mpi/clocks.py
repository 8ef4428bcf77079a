"""Lets ranks that are far apart start their clocks at the same moment, which a barrier does not."""

import time

import numpy as np

from netsim.backends.mpi.communicator import MpiCommunicator
from netsim.communicator import complete

PINGS = 3
PING, START = "ping", "start"
# From this latency on, TCP's windows matter.
FAR_S = 0.001


class CommonStart:
    """Word from rank 0 reaches the near ranks first, so each then waits until it has reached the farthest.

    The hosts' own clocks are never compared, so they may differ and drift. All ranks make and use this together.
    """

    def __init__(self, comm: MpiCommunicator) -> None:
        self._comm, self._others = comm, range(1, comm.size)
        if comm.rank:
            for _ in range(PINGS):
                comm.send(complete(comm.recv(0, PING)), 0, PING)
            delays = complete(comm.recv(0, START))
        else:
            delays = np.min([self._round_trips() for _ in range(PINGS)], axis=0) / 2
            comm.send(delays, self._others, START)
        self._lead_s = float(delays.max() - delays[comm.rank])
        self.is_far = len(comm.sharing_memory) < comm.size and delays.max() > FAR_S

    def wait(self) -> None:
        """A barrier that all ranks leave at once."""
        comm = self._comm
        if comm.rank:
            comm.send((), 0, START)
            complete(comm.recv(0, START))
        else:
            for rank in self._others:
                complete(comm.recv(rank, START))
            comm.send((), self._others, START)
        self.even_out()

    def even_out(self) -> None:
        """Call it as rank 0 has sent something small to all the others, or as that arrives."""
        self._comm.pause(self._lead_s)

    def _round_trips(self) -> np.ndarray:
        seconds, started = np.zeros(self._comm.size), time.perf_counter()
        self._comm.send((), self._others, PING)
        for _ in self._others:
            rank, _ = complete(self._comm.recv_any(PING))
            seconds[rank] = time.perf_counter() - started
        return seconds
