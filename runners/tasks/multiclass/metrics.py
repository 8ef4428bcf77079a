"""Judging a row's scores, one for each class."""

import numpy as np
import torch

from runners.tasks.classification.labelling import UNSEEN


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    return torch.from_numpy(scores).log_softmax(1, dtype=torch.float64).numpy()


def accuracy_and_loss(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """A row of a class that training never saw is an error, and has no place in the loss, which would be infinite."""
    seen = np.flatnonzero(labels != UNSEEN)
    return float((scores.argmax(1) == labels).mean()), float(-log_probabilities(scores)[seen, labels[seen]].mean())
