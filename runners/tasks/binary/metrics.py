"""Ranking metrics. Rows with equal scores count as one threshold, so their order never matters."""

import numpy as np


class RankedScores:
    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        order = np.argsort(-scores, kind="stable")
        ordered = scores[order]
        last_of_tie = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(scores) > 0))
        self._thresholds = ordered[last_of_tie]
        self._hits = np.cumsum(labels[order])[last_of_tie]
        self._taken = last_of_tie + 1
        self._positives = int(np.count_nonzero(labels))
        self._negatives = len(labels) - self._positives

    def average_precision(self) -> float | None:
        """The mean precision at the positives. Undefined without one."""
        if not self._positives:
            return None
        return float((np.diff(self._hits, prepend=0) * self._hits / self._taken).sum() / self._positives)

    def auroc(self) -> float | None:
        """The chance that a positive outscores a negative, a tie counting half. Undefined without both."""
        if not (self._positives and self._negatives):
            return None
        area = np.trapezoid(np.append(0, self._hits), np.append(0, self._taken - self._hits))
        return float(area / self._positives / self._negatives)

    def curve_csv(self) -> str:
        """Precision and recall at each threshold that gains a positive, and at the lowest."""
        kept = np.diff(self._hits, prepend=0) > 0
        kept[-1] = True
        columns = self._thresholds, self._hits / self._taken, self._hits / self._positives
        rows = np.column_stack(columns)[kept]
        return "threshold,precision,recall\n" + "".join(f"{t:.9g},{p:.9g},{r:.9g}\n" for t, p, r in rows)
