"""The cores that this process may use, which a scheduler or `taskset` may have narrowed."""

import os


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
