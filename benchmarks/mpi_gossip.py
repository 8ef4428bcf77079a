"""A gossip round beside a bare mpi4py exchange and sum: mpirun -n 2 python benchmarks/mpi_gossip.py

The bare round works in place, on buffers that it keeps. Ours announces each message and returns a new array, and
makes up for that with a compiled sum.
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from measuring import show_ratio

from netsim import gossip
from netsim.backends.mpi.launch import join
from netsim.payloads import scale_and_add
from netsim.topologies import TOPOLOGIES

MEGABYTES = 1, 4, 16, 45
TURNS, BYTES_A_TURN = 7, 1e8
TARGET = 1.25

world = join()


def bare(x: np.ndarray) -> Callable[[], np.ndarray]:
    x, theirs, peer = x.copy(), np.empty_like(x), 1 - world.rank

    def round() -> np.ndarray:
        world.comm.Sendrecv(x, peer, recvbuf=theirs, source=peer)
        np.multiply(x, 0.5, out=x)
        np.multiply(theirs, 0.5, out=theirs)
        return np.add(x, theirs, out=x)

    return round


def bare_keeping_its_input(x: np.ndarray) -> Callable[[], np.ndarray]:
    """As gossip has to. No target is set against this: it shows what is left for Python with NumPy's sum."""

    def round() -> np.ndarray:
        nonlocal x
        theirs = np.empty_like(x)
        world.comm.Sendrecv(x, 1 - world.rank, recvbuf=theirs, source=1 - world.rank)
        x = scale_and_add(theirs, 0.5, x, 0.5)
        return x

    return round


def ours(x: np.ndarray | torch.Tensor) -> Callable[[], np.ndarray | torch.Tensor]:
    from netsim.backends.mpi.communicator import MpiCommunicator
    from netsim.backends.mpi.wire import Wire
    from netsim.communicator import complete

    comm = MpiCommunicator(world.comm, TOPOLOGIES["ring"](nodes=2).mixing(seed=0), Wire(), world.oversubscribed)
    comm.expect_values(x.nbytes)
    comm.clock.go_on_from(0)

    def round() -> np.ndarray | torch.Tensor:
        nonlocal x
        x = complete(gossip(comm, x, 0))
        return x

    return round


def seconds_a_round(round: Callable[[], object], rounds: int) -> float:
    round()
    world.comm.Barrier()
    started = time.perf_counter()
    for _ in range(rounds):
        round()
    return max(world.comm.allgather(time.perf_counter() - started)) / rounds


def measure(megabytes: int) -> list[float]:
    """The sides take turns, so that a passing disturbance meets them all."""
    x = np.random.default_rng(world.rank).standard_normal(megabytes * 250_000, dtype=np.float32)
    sides = bare(x), bare_keeping_its_input(x), ours(x), ours(torch.tensor(x))
    expected, *answers = (np.asarray(side()) for side in sides)
    assert all(np.array_equal(answer, expected) for answer in answers), "the answers differ"
    turns = [[seconds_a_round(side, int(BYTES_A_TURN / x.nbytes)) for side in sides] for _ in range(TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def main() -> None:
    if world.size != 2:
        sys.exit("run this with mpirun -n 2" if world.rank == 0 else 1)
    torch.set_num_threads(1)
    for megabytes in MEGABYTES:
        baseline, keeping, *times = measure(megabytes)
        if world.rank == 0:
            print(f"a bare round of {megabytes} MB that keeps its input, over bare: {keeping / baseline:.3g}")
        for kind, seconds in zip(("arrays", "tensors"), times, strict=True):
            if world.rank == 0:
                detail = f"{seconds * 1e3:.3g} ms against {baseline * 1e3:.3g} ms, {world.library}"
                show_ratio(
                    f"MPI gossip of {megabytes} MB {kind}, over bare", seconds / baseline, detail, at_most=TARGET
                )
    fixed = [seconds_a_round(ours(x), 2000) * 1e6 for x in (np.ones(1, np.float32), torch.ones(1))]
    if world.rank == 0:
        print("our round of a single number: {:.0f} us as an array, {:.0f} us as a tensor".format(*fixed))


if __name__ == "__main__":
    main()
