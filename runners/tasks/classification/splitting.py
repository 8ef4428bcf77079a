"""Chooses rows to hold out or to drop. Row numbers come back in rising order."""

import numpy as np


def hold_out(
    labels: np.ndarray, strata: np.ndarray, share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept and the rows held out: `share` of those with each label.

    Where a label has two or more, both sides get one. Each stratum is split in proportion too.
    """
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels)[::-1]:
        members = np.flatnonzero(labels == label)
        if len(members) < 2 or share == 0:
            continue
        count = min(max(round(share * len(members)), 1), len(members) - 1)
        by_stratum = members[np.lexsort((random.random(len(members)), strata[members]))]
        evenly_spaced = (np.arange(count) * len(members) + random.integers(len(members))) // count
        held[by_stratum[evenly_spaced]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def thin(positive: np.ndarray, keep: float, random: np.random.Generator) -> np.ndarray:
    """Every negative, and a share of the positives: one at least. A smaller share keeps a subset."""
    positives = random.permutation(np.flatnonzero(positive))
    kept = ~positive
    kept[positives[: max(round(keep * len(positives)), 1)]] = True
    return np.flatnonzero(kept)
