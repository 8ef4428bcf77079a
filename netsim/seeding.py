"""Random streams that depend on their key alone, never on the order in which nodes happen to run."""

import hashlib
import zlib

import numpy as np


def random_stream(seed: int, purpose: str, rank: int = 0, step: int = 0) -> np.random.Generator:
    """An independent generator for each (seed, purpose, rank, step)."""
    # hash() of a string differs between processes.
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), rank, step))
    return np.random.Generator(np.random.PCG64(sequence))


def draw(seed: int, purpose: str, *key: int) -> float:
    """One number, uniform in [0, 1), for each key. Far cheaper than a stream where one is all that is needed."""
    text = " ".join([str(seed), purpose, *map(str, key)])
    return (int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 11) / 2**53
