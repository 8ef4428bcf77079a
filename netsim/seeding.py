"""Random streams that depend on their key alone, never on the order in which nodes happen to run."""

import zlib

import numpy as np


def random_stream(seed: int, purpose: str, rank: int = 0, step: int = 0) -> np.random.Generator:
    """An independent generator for each (seed, purpose, rank, step)."""
    # crc32, because hash() of a string differs between processes.
    key = (zlib.crc32(purpose.encode()), rank, step)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))
