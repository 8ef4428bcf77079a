"""Generates the nodes' rows.

Each random number, be it a feature, a weight of the true model or noise, is sqrt(1 - h^2) times a normal draw that all
nodes share plus h times the node's own, for heterogeneity h. One linear map then gives the features their spectrum.
"""

import math

import torch
from torch import Tensor

from netsim.errors import InputError
from netsim.seeding import random_stream
from runners.tasks.convex.objective import Loss, Objective
from runners.tasks.convex.options import ConvexData

MOST_VALUES = 20_000_000
# Of the drawn features' second moment. Beyond it, rounding would spoil the spectrum that is asked for.
WORST_CONDITION = 1e10


def generate(options: ConvexData, loss: Loss, seed: int, nodes: int) -> Objective:
    """Over all rows: those of node 0, then those of node 1, and so on."""
    rows, width, h = options.rows_per_node, options.features, options.heterogeneity
    if nodes * rows * width > MOST_VALUES:
        raise InputError(
            f"data.rows_per_node: {nodes:,} nodes with {rows:,} rows of {width:,} features make "
            f"{nodes * rows * width:,} values, and the limit is {MOST_VALUES:,}; "
            "lower data.rows_per_node, data.features or topology.nodes"
        )

    def draw(purpose: str, *shape: int) -> Tensor:
        shared = math.sqrt(1 - h * h) * random_stream(seed, f"shared {purpose}").standard_normal(shape)
        own = (random_stream(seed, purpose, rank).standard_normal(shape) for rank in range(nodes))
        return torch.stack([torch.from_numpy(shared + h * values) for values in own])

    features = _with_condition(draw("features", rows, width), options.condition)
    largest = torch.linalg.svdvals(features).max() ** 2 / rows
    features /= (loss.most_curvature * largest).sqrt()
    true_models = draw("true model", width, 1) * math.sqrt(nodes * rows) / features.norm()
    scores = (features @ true_models).reshape(-1) + options.noise * draw("noise", rows).reshape(-1)
    return Objective(loss, features.reshape(-1, width), loss.targets(scores), options.l2)


def _with_condition(features: Tensor, condition: float) -> Tensor:
    """The eigenvalues of A^T A become a geometric series. Its eigenvectors stay, and are random."""
    pooled = features.flatten(0, 1)
    drawn, vectors = torch.linalg.eigh(pooled.T @ pooled)
    if drawn[0] * WORST_CONDITION < drawn[-1]:
        raise InputError(
            f"data.rows_per_node: the nodes hold too few different rows to determine {len(drawn):,} weights; "
            f"raise data.rows_per_node above {len(drawn):,}, or lower data.features"
        )
    wanted = condition ** torch.linspace(-1, 0, len(drawn), dtype=drawn.dtype)
    mapped: Tensor = features @ ((vectors * (wanted / drawn).sqrt()) @ vectors.T)
    return mapped
