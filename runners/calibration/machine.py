"""What a profile was measured on, and what makes such a measurement hold less widely."""

import datetime
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from netsim.backends.mpi.world import World

LEAST_CORE_SHARE = 0.8


def describe_machine(world: World, device: str) -> dict[str, Any]:
    return {
        "date": datetime.date.today(),
        "first_host": platform.node(),
        "hosts": world.hosts,
        "ranks": world.size,
        "more_ranks_than_cores": world.oversubscribed,
        "device": device,
        "mpi_library": world.library,
        "gossiplab": version("gossiplab"),
    }


def machine_warnings(world: World) -> list[str]:
    warnings = []
    if world.size == 1:
        warnings.append(
            "one rank has no network to measure, so the profile holds only the compute time and leaves a scenario's "
            "[network] as it is. Start it with `mpirun -n K` to measure both"
        )
    if world.oversubscribed:
        warnings.append(
            "there are more ranks than cores, so the figures include waiting for a core. They hold only for as many "
            "ranks on these cores"
        )
    if 1 < world.hosts < world.size:
        warnings.append(
            "some ranks share a host, and so a faster path and one network card. The profile gives each its own "
            'link; with many ranks a host, network.fabric = "racks" fits better'
        )
    return warnings


@contextmanager
def watching_for_others(world: World) -> Iterator[list[str]]:
    """Gets a warning if other programs took the ranks' cores during the block. A rank with its own never sleeps."""
    wall, own = time.perf_counter(), time.process_time()
    warnings: list[str] = []
    yield warnings
    share = min(world.comm.allgather((time.process_time() - own) / (time.perf_counter() - wall)))
    if not world.oversubscribed and share < LEAST_CORE_SHARE:
        warnings.append(
            f"a rank had its core for only {share:.0%} of the time; calibrate again when the machine is idle"
        )
