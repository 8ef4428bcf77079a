"""PPDSparse (Yen et al., 2017): one-versus-all linear classifiers for very many labels."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from algorithms.ppdsparse.estimator import PPDSparseClassifier

__all__ = ["PPDSparseClassifier"]


def __getattr__(name: str) -> Any:
    """Import the estimator on first use: it brings Numba and scikit-learn, which cost seconds."""
    if name == "PPDSparseClassifier":
        from algorithms.ppdsparse.estimator import PPDSparseClassifier

        return PPDSparseClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
