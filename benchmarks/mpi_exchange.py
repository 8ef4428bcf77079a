"""A step of ring gossip beside a bare mpi4py exchange that waits for its receives alone. It is meant for long links:

sudo .venv/bin/python benchmarks/namespaces.py --delay 10ms --rate 30Mbit/s .venv/bin/python benchmarks/mpi_exchange.py
"""

import math
import statistics
import time
from collections.abc import Callable

import numpy as np
from measuring import show_ratio

from netsim import gossip
from netsim.backends.mpi.launch import join
from netsim.topologies import TOPOLOGIES

KILOBYTES = 1, 10, 100, 1000
TURNS, TURN_S, FEWEST_ROUNDS = 3, 0.8, 2
TARGET = 1.1


def main() -> None:
    world = join()
    from mpi4py import MPI

    from netsim.backends.mpi.clocks import CommonStart
    from netsim.backends.mpi.communicator import MpiCommunicator
    from netsim.backends.mpi.wire import Wire
    from netsim.communicator import complete
    from runners.calibration.far_probes import share

    comm = MpiCommunicator(
        world.comm, TOPOLOGIES["ring"](nodes=world.size).mixing(seed=0), Wire(), world.oversubscribed
    )
    start, peers, sends = CommonStart(comm), comm.neighbours().targets, []

    def bare(x: np.ndarray) -> None:
        receives = [world.comm.Irecv(np.empty_like(x), peer) for peer in peers]
        sends.extend(world.comm.Isend(x, peer) for peer in peers)
        # Waitall would spin, and so keep a rank that shares this core from its turn.
        while not MPI.Request.Testall(receives):
            time.sleep(0)

    def ours(x: np.ndarray) -> None:
        complete(comm.compute(tuple, work=0))
        complete(gossip(comm, x, 0))

    def seconds_a_round(side: Callable[[np.ndarray], None], x: np.ndarray, rounds: int) -> float:
        start.wait()
        started = time.perf_counter()
        for _ in range(rounds):
            side(x)
        return float(complete(share(comm, [time.perf_counter() - started])).max()) / rounds

    for kilobytes in KILOBYTES:
        x = np.ones(kilobytes * 250, np.float32)
        rounds = max(math.ceil(TURN_S / seconds_a_round(bare, x, FEWEST_ROUNDS)), FEWEST_ROUNDS)
        # The sides take turns on the same connections, so that both meet the same windows.
        turns = [[seconds_a_round(side, x, rounds) for side in (bare, ours)] for _ in range(TURNS)]
        baseline, seconds = map(statistics.median, zip(*turns, strict=True))
        if world.rank == 0:
            detail = f"{seconds * 1e3:.4g} ms against {baseline * 1e3:.4g} ms"
            show_ratio(f"a round of {kilobytes} kB, over bare", seconds / baseline, detail, at_most=TARGET)
    MPI.Request.Waitall(sends)
    comm.close()


if __name__ == "__main__":
    main()
