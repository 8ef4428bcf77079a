"""A seeded stand-in for tagged text: word counts and labels, both with power-law frequencies.

Each label has a few topic words. A row draws its labels, then draws each word either from the topic of one
of them or from the background.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from netsim.seeding import random_stream

TOPIC_WORDS = 12
TOPICAL_SHARE = 0.3
MAX_LABELS_A_ROW = 5
CHUNK_ROWS = 50_000


class SparseSplit(NamedTuple):
    features: csr_matrix  # counts
    labels: csr_matrix


def generate(
    rows: int, test_rows: int, features: int, labels: int, seed: int, words: int = 40
) -> tuple[SparseSplit, SparseSplit]:
    """The training and test splits. A row has `words` words on average."""
    topics = power_law(random_stream(seed, "synthetic topics"), features, 0.5, (labels, TOPIC_WORDS))

    def split(name: str, size: int) -> SparseSplit:
        chunks = [
            draw_rows(random_stream(seed, name, step=start), min(CHUNK_ROWS, size - start), features, topics, words)
            for start in range(0, max(size, 1), CHUNK_ROWS)
        ]
        return SparseSplit(*(vstack(parts, format="csr") for parts in zip(*chunks, strict=True)))

    return split("synthetic train", rows), split("synthetic test", test_rows)


def power_law(random: np.random.Generator, count: int, exponent: float, shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Draws from range(count), where r has a probability near (r + 1)^-exponent. The exponent is below 1."""
    rise = 1 - exponent
    ranks = (1 + random.random(shape) * ((count + 1) ** rise - 1)) ** (1 / rise) - 1
    return np.asarray(np.minimum(ranks, count - 1), np.int32)


def draw_rows(
    random: np.random.Generator, rows: int, features: int, topics: NDArray[np.int32], words: int
) -> SparseSplit:
    drawn_labels = power_law(random, len(topics), 0.8, (rows, MAX_LABELS_A_ROW))
    label_counts = 1 + random.binomial(MAX_LABELS_A_ROW - 1, 0.4, rows)
    label_rows, slots = np.nonzero(np.arange(MAX_LABELS_A_ROW) < label_counts[:, None])
    labels = tally(label_rows, drawn_labels[label_rows, slots], (rows, len(topics))).sign()

    word_rows = np.repeat(np.arange(rows), 1 + random.poisson(words - 1, rows))
    drawn_words = power_law(random, features, 0.95, word_rows.shape)
    topical = random.random(len(word_rows)) < TOPICAL_SHARE
    owners = drawn_labels[word_rows[topical], random.integers(label_counts[word_rows[topical]])]
    drawn_words[topical] = topics[owners, random.integers(TOPIC_WORDS, size=len(owners))]
    return SparseSplit(tally(word_rows, drawn_words, (rows, features)), labels)


def tally(rows: NDArray[np.integer], columns: NDArray[np.integer], shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
