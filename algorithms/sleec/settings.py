"""What a user can set for SLEEC, and the defaults that depend on the data's size."""

from typing import NamedTuple

from pydantic import Field

from netsim.options import Options

ROWS_A_CLUSTER = 6000


class LearnerSizes(NamedTuple):
    learners: int
    neighbours: int
    dimensions: int
    cut: float
    voters: int


ENSEMBLE = LearnerSizes(learners=10, neighbours=15, dimensions=50, cut=0.7, voters=10)
# Learners differ by their clusters. With one cluster, a single richer learner does better.
ONE_CLUSTER = LearnerSizes(learners=1, neighbours=250, dimensions=128, cut=0.01, voters=25)


class SleecSettings(Options):
    clusters: int | None = Field(None, ge=1, le=100_000)
    """The number of clusters in each learner. By default, one for every 6,000 rows."""

    learners: int | None = Field(None, ge=1, le=1000)
    """The number of learners in the ensemble, each with its own clustering. By default 10, or 1 with one cluster."""

    neighbours: int | None = Field(None, ge=1, le=10_000)
    """The embedding preserves each row's cosine similarity to this many rows with the most similar labels. By default
    15, or 250 with one cluster."""

    dimensions: int | None = Field(None, ge=1, le=256)
    """The number of dimensions of a cluster's embedding. By default 50, or 128 with one cluster."""

    rounds: int = Field(50, ge=0)
    """The maximum number of rounds of gradient descent that refine an embedding, starting from an SVD."""

    c: float = Field(0.15, ge=1e-6, le=1e6)
    """The weight of the squared error against the penalty, in the regression from the features to the embedding."""

    cut: float | None = Field(None, ge=0, lt=1)
    """The fraction of the entries of the regressors and the embedded rows that is set to zero, smallest first. By
    default 0.7, or 0.01 with one cluster."""

    voters: int | None = Field(None, ge=1, le=10_000)
    """How many of the nearest training rows in each learner vote for their labels. By default, 10, or 25 with one
    cluster."""

    def sizes(self, clusters: int) -> LearnerSizes:
        given = self.model_dump(include=set(LearnerSizes._fields), exclude_none=True)
        return (ENSEMBLE if clusters > 1 else ONE_CLUSTER)._replace(**given)
