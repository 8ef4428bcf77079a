"""Times PPDSparse's two searches on generated data: the measurement behind `search = "auto"`.

    python benchmarks/ppdsparse_searches.py

Dropping the commonest words, as a stop list does, shortens the columns that a sampled search reads.
"""

import time

import numpy as np
from scipy.sparse import csr_matrix

from algorithms.ppdsparse.assembly import BlockResult
from algorithms.ppdsparse.settings import PPDSparseSettings
from algorithms.ppdsparse.solver import PPDSparseProblem
from runners.data.sparse_rows import fit_idf, tfidf
from runners.tasks.multilabel.dataset import generate

CASES = [(20_000, 0), (150_000, 300), (150_000, 0), (500_000, 300), (500_000, 0), (1_500_000, 0)]
BLOCKS = 4


def objectives(problem: PPDSparseProblem, features: csr_matrix, result: BlockResult) -> list[float]:
    starts = np.concatenate([[0], result.weight_counts.cumsum()])
    weights = csr_matrix((result.weights, result.features, starts), (len(result.labels), features.shape[1]))
    dense = weights.toarray().T.astype(np.float64)
    signs = 2.0 * problem.label_rows[:, result.labels].toarray() - 1
    loss = np.square(np.maximum(0, 1 - signs * (features @ dense + result.biases))).sum(axis=0)
    penalty = (problem.settings.l1 * np.abs(dense) + dense**2 / 2).sum(axis=0) + result.biases**2 / 2
    return list(penalty + problem.settings.c * loss)


def measure(features: csr_matrix, labels: csr_matrix, preset: str, search: str) -> tuple[float, np.ndarray]:
    """CPU milliseconds a label, and each label's objective, on blocks from across the frequencies."""
    problem = PPDSparseProblem(features, labels, PPDSparseSettings(preset=preset, search=search, prune=0), 0)
    problem.warm_up()
    problem.solve(len(problem.blocks) - 1)  # touches the workspace's pages
    start = time.process_time()
    results = [problem.solve((2 * n + 1) * len(problem.blocks) // (2 * BLOCKS))[0] for n in range(BLOCKS)]
    seconds = time.process_time() - start
    values = np.concatenate([objectives(problem, features, result) for result in results])
    return 1000 * seconds / len(values), values


def main() -> None:
    print("ms a label; in brackets, the median objective above the optimum\n")
    print("| Rows | Stop words | Entries | tight, exact | tight, sampled | fast, exact | fast, sampled |")
    print("|---" * 7 + "|")
    for rows, stop_words in CASES:
        train, _ = generate(rows, 0, features=rows * 2 // 5, labels=rows // 10, seed=0)
        counts = train.features[:, stop_words:]
        features = tfidf(counts, fit_idf(counts))
        runs = [
            measure(features, train.labels, preset, search)
            for preset in ("tight", "fast")
            for search in ("exact", "sampled")
        ]
        optimum = runs[0][1]
        cells = [f"{ms:.1f} ({np.median(values / optimum - 1):z.1%})" for ms, values in runs]
        print(f"| {rows:,} | {stop_words} | {features.nnz:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
