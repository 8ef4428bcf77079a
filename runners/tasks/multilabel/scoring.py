"""The metrics that a run and a prediction report."""

import numpy as np
from scipy.sparse import csr_matrix

from runners.tasks.multilabel.metrics import Ranking, accuracy, ndcg_at, precision_at, psp_at

RANKS = 1, 3, 5


def ranking_metrics(
    top: Ranking, truth: csr_matrix, multiclass: bool, propensities: np.ndarray | None = None
) -> dict[str, float | None]:
    """`top` holds each row's five best labels, or all where there are fewer. Undefined without true labels."""
    metrics = {"accuracy": accuracy(top, truth)} if multiclass else {}
    metrics |= {f"p_at_{k}": precision_at(top, truth, k) for k in RANKS}
    metrics |= {f"ndcg_at_{k}": ndcg_at(top, truth, k) for k in RANKS}
    if propensities is not None:
        metrics |= {f"psp_at_{k}": psp_at(top, truth, k, propensities) for k in RANKS}
    return {name: value if truth.nnz else None for name, value in metrics.items()}
