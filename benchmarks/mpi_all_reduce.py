"""Our ring all-reduce beside the library's own: mpirun -n K python benchmarks/mpi_all_reduce.py"""

import statistics

import numpy as np

from netsim import all_reduce
from netsim.backends.mpi.launch import join
from netsim.topologies import TOPOLOGIES

MEGABYTES = 0.01, 0.1, 1, 16
TURNS, TURN_S = 3, 0.2


def main() -> None:
    world = join()
    from netsim.backends.mpi.communicator import MpiCommunicator
    from netsim.backends.mpi.wire import Wire
    from netsim.communicator import complete
    from runners.calibration.probes import Prober

    mixing, prober = TOPOLOGIES["ring"](nodes=world.size).mixing(seed=0), Prober(world)
    sides = [MpiCommunicator(world.comm, mixing, Wire(), world.oversubscribed, 0, native) for native in (False, True)]
    rows = [f"{world.library}, {world.size} ranks\n", "| MB | Ours, ms | Native, ms | Ratio |\n|---|---|---|---|"]
    for megabytes in MEGABYTES:
        x = np.random.default_rng(world.rank).standard_normal(int(megabytes * 250_000), dtype=np.float32)
        sums = [lambda comm=comm, x=x: complete(all_reduce(comm, x)) for comm in sides]
        np.testing.assert_allclose(sums[0](), sums[1](), atol=1e-4)
        turns = [[statistics.fmean(prober.tries(side, TURN_S)) for side in sums] for _ in range(TURNS)]
        ours, native = map(statistics.median, zip(*turns, strict=True))
        rows.append(f"| {megabytes} | {ours * 1e3:.3g} | {native * 1e3:.3g} | {ours / native:.2f} |")
    for comm in *sides, prober:
        comm.close()
    if world.rank == 0:
        print("\n".join(rows))


if __name__ == "__main__":
    main()
