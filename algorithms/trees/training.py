"""A forest's training as items that any node can solve: one for each tree, and in PfastreXML one for the means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_matrix, hstack

from algorithms.multilabel.base import Trained
from algorithms.multilabel.items import Result, WorkItems
from algorithms.multilabel.propensities import inverse_propensities
from algorithms.multilabel.rows import as_rows, check_training_shapes, unit_rows
from algorithms.trees.columns import as_columns
from algorithms.trees.forest import Forest
from algorithms.trees.growing import Tree, grow_tree
from algorithms.trees.reranking import RerankedForest
from algorithms.trees.settings import FastXMLSettings, PfastreXMLSettings
from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.seeding import random_stream

TOLERANCE = 0.01  # of each separator
MOST_ENTRIES = 2**31 - 1
# FLOP-equivalents at 7 GFLOP/s: an estimate for each entry at each level of a tree, and a product's term.
TREE_ENTRY = 200
MEAN_TERM = 100
# Of the trees on tagged text, the smallest have about so many weights a leaf, and keep this share of the rows' labels.
WEIGHTS_A_LEAF = 8
LABELS_IN_LEAVES = 0.4
ENTRY_BYTES = 8
MODEL_COPIES = 3  # the trees as they were sent, the forest, and its file
DATA_COPIES = 3  # for each thread: a node, its children, and the nodes that wait


class FastXMLTrees(WorkItems):
    unit = "trees"

    def __init__(self, features: Any, labels: Any, settings: FastXMLSettings, seed: int, threads: int) -> None:
        check_training_shapes(features, labels)
        self.rows, self.labels = as_rows(features), csr_matrix(labels != 0, dtype=np.float32)
        self.settings, self.seed = settings, seed
        size, entries = self.rows.shape[0], self.rows.nnz + self.rows.shape[0] + self.labels.nnz
        if entries > MOST_ENTRIES:
            raise InputError(f"the rows have {entries:,} entries, and a tree takes {MOST_ENTRIES:,}; use fewer rows")
        working = entries * (1 + DATA_COPIES * min(threads, settings.trees))
        require_memory(
            ENTRY_BYTES * (working + MODEL_COPIES * self.estimate_nonzeros()),
            f"{settings.trees:,} trees on {size:,} rows",
            "lower algorithm.trees or algorithm.threads, or raise algorithm.leaf_rows",
        )
        self.discounts = 1 / np.log2(2 + np.arange(self.labels.shape[1]))
        constant = csc_matrix(np.ones((size, 1), np.float32))
        self.feature_columns = as_columns(hstack([self.rows.tocsc(), constant], format="csc"))
        weighted = csr_matrix((self.label_weights(), self.labels.indices, self.labels.indptr), self.labels.shape)
        self.label_columns = as_columns(weighted.tocsc())
        self.costs = [TREE_ENTRY * entries * float(np.log2(2 + size / settings.leaf_rows))] * settings.trees

    def estimate_nonzeros(self) -> float:
        leaves = 1 + self.rows.shape[0] // self.settings.leaf_rows
        in_leaves = min(LABELS_IN_LEAVES * self.labels.nnz, leaves * self.settings.leaf_labels)
        return float(self.settings.trees * (WEIGHTS_A_LEAF * leaves + in_leaves))

    def label_weights(self) -> NDArray[np.float64]:
        """For each label of each row. With these, a row that is ranked perfectly has an nDCG of 1."""
        counts = np.diff(self.labels.indptr)
        return np.asarray(1 / self.discounts.cumsum()[np.repeat(counts, counts) - 1])

    def warm_up(self) -> None:
        nothing = as_columns(csc_matrix((1, 1)))
        grow_tree(1, nothing, nothing, self.discounts, 1.0, TOLERANCE, 1, 1, random_stream(0, "tree"))

    def solve(self, item: int) -> tuple[Result, float]:
        settings, random = self.settings, random_stream(self.seed, "tree", step=item)
        data = self.rows.shape[0], self.feature_columns, self.label_columns, self.discounts
        return grow_tree(*data, settings.c, TOLERANCE, settings.leaf_rows, settings.leaf_labels, random)

    def assemble(self, results: list[Result]) -> Trained:
        return Trained(self.forest(results), {}, {}, [])

    def forest(self, results: list[Result]) -> Forest:
        whole = Tree(*map(np.concatenate, zip(*results, strict=True)))
        roots = np.cumsum([0, *(len(Tree(*result).skips) for result in results[:-1])])
        starts = np.append(0, whole.counts.cumsum(dtype=np.int64))
        dimensions = np.array([self.rows.shape[1], self.labels.shape[1]], np.int64)
        return Forest(dimensions, roots, whole.skips, starts, whole.indices, whole.values)


class PfastreXMLTrees(FastXMLTrees):
    unit = "trees and the labels' means"
    settings: PfastreXMLSettings

    def __init__(self, features: Any, labels: Any, settings: PfastreXMLSettings, seed: int, threads: int) -> None:
        super().__init__(features, labels, settings, seed, threads)
        self.costs = [*self.costs, MEAN_TERM * float(self.terms_of_means().sum())]

    def terms_of_means(self) -> NDArray[np.float64]:
        """For each label, the entries of its rows."""
        return np.asarray(self.labels.T @ np.diff(self.rows.indptr).astype(np.float64))

    def estimate_nonzeros(self) -> float:
        """Rows of one label share about half their features."""
        return super().estimate_nonzeros() + float(np.minimum(self.terms_of_means() / 2, self.rows.shape[1]).sum())

    def rarities(self) -> NDArray[np.float64]:
        return inverse_propensities(self.labels, self.labels.shape[1], *self.settings.propensity)

    def label_weights(self) -> NDArray[np.float64]:
        return np.asarray(self.rarities()[self.labels.indices])

    def solve(self, item: int) -> tuple[Result, float]:
        """The means have a tree's arrays, with a feature for each node."""
        if item < self.settings.trees:
            skips, counts, indices, values = (grown := super().solve(item))[0]
            in_leaves = np.repeat(skips == 0, counts)
            values[in_leaves] *= self.rarities()[indices[in_leaves]]
            return grown
        means = unit_rows(self.rows).T.tocsr() @ self.labels
        means.sort_indices()
        means.data /= np.bincount(self.labels.indices)[means.indices]
        counts, indices = np.diff(means.indptr).astype(np.int32), means.indices.astype(np.int32, copy=False)
        return Tree(np.empty(0, np.int32), counts, indices, means.data), self.costs[item]

    def assemble(self, results: list[Result]) -> Trained:
        forest, (_, counts, labels, values) = self.forest(results[:-1]), results[-1]
        means = csr_matrix((values, labels, np.append(0, counts.cumsum(dtype=np.int64))), forest.shape)
        gamma = self.settings.gamma_for(self.labels.nnz / self.labels.shape[0])
        return Trained(RerankedForest(forest, means, self.settings.alpha, gamma), {}, {}, [])
