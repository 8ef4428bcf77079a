"""Dividing rows: those to hold out or to drop, and the nodes' shares. Row numbers come back in rising order.

Each partition gives every row one owner, so none is lost or used twice.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netsim.errors import InputError
from runners.data.examples import Categories, listing

DEFAULT_ALPHA = 0.5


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


@dataclass(frozen=True)
class Population:
    """What a partition may know of the training rows."""

    positive: np.ndarray
    """All false in a multiclass task."""
    classes: np.ndarray
    """The original class of each row, as a number."""
    silos: Categories | None
    alpha: float


def iid(rows: Population, nodes: int, random: np.random.Generator) -> np.ndarray:
    """Deal the rows like cards, so that sizes, positives and each class differ by one at most."""
    order = np.lexsort((random.random(len(rows.classes)), rows.classes, ~rows.positive))
    return np.argsort(order) % nodes


def dirichlet(rows: Population, nodes: int, random: np.random.Generator) -> np.ndarray:
    """Cut each class in shares drawn from Dirichlet(alpha). One draw stands, even if it leaves nodes empty."""
    owners = np.empty(len(rows.classes), dtype=np.intp)
    for value in np.unique(rows.classes):
        members = random.permutation(np.flatnonzero(rows.classes == value))
        counts = random.multinomial(len(members), random.dirichlet(np.full(nodes, rows.alpha)))
        owners[members] = np.repeat(np.arange(nodes), counts)
    return owners


def by_label(rows: Population, nodes: int, random: np.random.Generator) -> np.ndarray:
    """Deal whole classes to the nodes in turn; with fewer classes than nodes, several nodes split each."""
    # Negative classes first, so that both kinds reach as many nodes as they can.
    in_turn = [*np.unique(rows.classes[~rows.positive]), *np.unique(rows.classes[rows.positive])]
    owners = np.empty(len(rows.classes), dtype=np.intp)
    for turn, value in enumerate(in_turn):
        holders = np.arange(turn % nodes, nodes, len(in_turn))
        members = random.permutation(np.flatnonzero(rows.classes == value))
        owners[members] = np.resize(holders, len(members))
    return owners


def by_column(rows: Population, nodes: int, random: np.random.Generator) -> np.ndarray:
    """One silo a node, in the sorted order of the silos' names."""
    assert rows.silos is not None
    present, owners = np.unique(rows.silos.codes, return_inverse=True)
    if len(present) != nodes:
        raise InputError(
            f"data.silo: the training rows belong to {len(present)} silos "
            f"({listing(rows.silos.names[code] for code in present)}), but there are {nodes} nodes; "
            f"set topology.nodes = {len(present)}, or choose another data.partition"
        )
    return owners


PARTITIONS: dict[str, Callable[[Population, int, np.random.Generator], np.ndarray]] = {
    "iid": iid,
    "dirichlet": dirichlet,
    "label": by_label,
    "column": by_column,
}


def share_out(partition: str, rows: Population, nodes: int, random: np.random.Generator) -> list[np.ndarray]:
    """The row numbers of each node, in rising order."""
    owners = PARTITIONS[partition](rows, nodes, random)
    ends = np.cumsum(np.bincount(owners, minlength=nodes))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])
