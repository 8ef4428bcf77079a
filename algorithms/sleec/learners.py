"""SLEEC's training as items: one for each cluster of each learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from algorithms.multilabel.base import Trained
from algorithms.multilabel.items import Result, WorkItems
from algorithms.multilabel.rows import as_rows, check_training_shapes, unit_rows
from algorithms.sleec.clustering import ROUNDS, cluster_rows
from algorithms.sleec.embedding import cut_smallest, descend, label_neighbours, ridge
from algorithms.sleec.model import CLUSTER_TYPES, EmbeddedCluster, SleecModel, narrow_csr
from algorithms.sleec.settings import ROWS_A_CLUSTER, SleecSettings
from algorithms.sleec.svd import OVERSAMPLING, POWER_ITERATIONS, factorise
from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.seeding import random_stream

# FLOP-equivalents for each thing that is counted, fitted to measured time at 7 GFLOP/s.
CLUSTERED_ENTRY, CLUSTERED_ENTRY_A_CLUSTER = 60, 1
SHARED_LABEL, KEPT_NEIGHBOUR = 15, 700
# These are for each dimension.
MULTIPLIED_ENTRY, DESCENDED_ENTRY, REGRESSED_ENTRY, STORED_VALUE = 1.5, 1.1, 3, 70
ORTHONORMAL_VALUE = 3

MODEL_COPIES = 2  # as it is saved
BYTES_A_VALUE, BYTES_A_CLUSTER_ROW = 5, 20
WORKING_BYTES_A_NEIGHBOUR, WORKING_BYTES_A_VALUE = 32, 24


class Learners(WorkItems):
    """Item i is learner i % learners' cluster of rank i // learners by size.

    A process clusters the rows when it first meets a learner, so that this is on the clock and shared out too.
    """

    unit = "clusters"

    def __init__(self, features: Any, labels: Any, settings: SleecSettings, seed: int, threads: int) -> None:
        check_training_shapes(features, labels)
        labels = csr_matrix(labels != 0, dtype=np.float32)
        labelled = np.diff(labels.indptr) > 0
        if not labelled.any():
            raise InputError("no training row has a label")
        self.features, self.labels = unit_rows(as_rows(features)[labelled]), labels[labelled]
        self.settings, self.seed = settings, seed
        rows = self.labels.shape[0]
        self.clusters = min(rows, settings.clusters or max(1, round(rows / ROWS_A_CLUSTER)))
        self.sizes = settings.sizes(self.clusters)
        self.learners = self.sizes.learners
        self._require_memory(threads)
        # The expected sizes of the pieces of a stick that is broken at random.
        shares = np.cumsum(1 / np.arange(self.clusters, 0, -1))[::-1]
        self.costs = np.repeat(shares, self.learners).tolist()
        entry_work = CLUSTERED_ENTRY + CLUSTERED_ENTRY_A_CLUSTER * self.clusters
        self.clustering_work = float(ROUNDS * self.features.nnz * entry_work * (self.clusters > 1))
        self._clusterings: dict[int, NDArray[np.int32]] = {}

    def describe(self) -> dict[str, str]:
        return {"clusters": f"{self.clusters:,}"} | {name: f"{size:,}" for name, size in self.sizes._asdict().items()}

    def warm_up(self) -> None:
        Learners(np.eye(2), np.eye(2), SleecSettings(clusters=2), seed=0, threads=1).solve(0)

    def solve(self, item: int) -> tuple[Result, float]:
        rank, learner = divmod(item, self.learners)
        if learner not in self._clusterings:  # threads that race store the same
            random = random_stream(self.seed, "sleec clusters", learner)
            self._clusterings[learner] = cluster_rows(self.features, self.clusters, random)
        members = np.flatnonzero(self._clusterings[learner] == rank).astype(np.int32)
        if not len(members):
            return tuple(np.empty(0, dtype) for dtype in CLUSTER_TYPES), 0.0
        return self._train(members, random_stream(self.seed, "sleec", learner, rank))

    def assemble(self, results: list[Result]) -> Trained:
        found = [EmbeddedCluster(*result) for result in results]
        by_learner = [
            [c for c in found[learner :: self.learners] if len(c.members)] for learner in range(self.learners)
        ]
        clusters = [cluster for own in by_learner for cluster in own]
        starts = np.cumsum([0, *map(len, by_learner)])
        sizes = self.sizes
        model = SleecModel(clusters, starts, self.labels, self.features.shape[1], sizes.dimensions, sizes.voters)
        return Trained(model, {"nonzero_weights": model.nonzeros, "clusters": len(clusters)}, {}, [])

    def _train(self, members: NDArray[np.int32], random: np.random.Generator) -> tuple[EmbeddedCluster, float]:
        sizes, rows, labels = self.sizes, self.features[members], self.labels[members]
        is_used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
        used = np.flatnonzero(is_used).astype(np.int32)
        rows = csr_matrix((rows.data, (is_used.cumsum() - 1)[rows.indices], rows.indptr), (len(members), len(used)))
        centre = (np.bincount(rows.indices, rows.data, len(used)) / len(members)).astype(np.float32)
        neighbours = min(sizes.neighbours, len(members))
        require_memory(
            self._working_bytes(len(members), len(used)), f"sleec's cluster of {len(members):,} rows", "raise clusters"
        )

        similar = label_neighbours(labels, neighbours)
        targets, rounds = descend(similar, *factorise(similar, sizes.dimensions, random), self.settings.rounds)
        weights, sweeps = ridge(rows, targets, self.settings.c, random)
        cut_smallest(weights, sizes.cut, axis=None)
        embedded = rows @ weights
        cut_smallest(embedded, sizes.cut, axis=0)

        products, width = 2 + 2 * POWER_ITERATIONS, targets.shape[1] + OVERSAMPLING
        work = SHARED_LABEL * np.square(np.bincount(labels.indices), dtype=float).sum() + KEPT_NEIGHBOUR * similar.nnz
        work += products * width * (MULTIPLIED_ENTRY * similar.nnz + ORTHONORMAL_VALUE * width * len(members))
        work += targets.shape[1] * (
            DESCENDED_ENTRY * (2 * rounds + 1) * similar.nnz + REGRESSED_ENTRY * sweeps * rows.nnz
        )
        work += STORED_VALUE * (weights.size + embedded.size)
        return EmbeddedCluster(used, centre, *narrow_csr(weights), members, *narrow_csr(embedded)), float(work)

    def _working_bytes(self, rows: float, features: float) -> float:
        values = (features + 3 * rows) * min(self.sizes.dimensions + OVERSAMPLING, rows)
        return WORKING_BYTES_A_NEIGHBOUR * rows * min(self.sizes.neighbours, rows) + WORKING_BYTES_A_VALUE * values

    def _require_memory(self, threads: int) -> None:
        """A cluster is taken to have as many features as rows that were drawn at random would."""
        rows, sizes = self.labels.shape[0] / self.clusters, self.sizes
        features = (1 - (1 - 1 / self.clusters) ** np.bincount(self.features.indices)).sum()
        a_row = BYTES_A_CLUSTER_ROW + BYTES_A_VALUE * (1 - sizes.cut) * min(sizes.dimensions, rows)
        items = self.learners * self.clusters
        working = self._working_bytes(rows, features) + 4 * self.features.shape[1] * self.clusters
        size = MODEL_COPIES * items * (features + rows) * a_row + min(threads, items) * working
        require_memory(size, f"sleec's {items:,} clusters", "lower learners or dimensions, or raise cut")
