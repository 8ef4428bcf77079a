"""The [data] tables of the convex tasks."""

from pydantic import Field

from netsim.options import Options


class ConvexData(Options):
    """Generated rows. Their scale makes the largest of the nodes' smoothness constants L = 1 + l2."""

    heterogeneity: float = Field(0.5, ge=0, le=1)
    """How much the nodes' data differ. At 0 all hold the same rows, and so share one optimum; at 1 each has rows
    and a true model of its own."""
    rows_per_node: int = Field(100, ge=2, le=10**7)
    """The number of rows on each node."""
    features: int = Field(10, ge=1, le=1000)
    """The number of features, which is also the number of parameters."""
    condition: float = Field(10.0, ge=1, le=1e8)
    """The condition number of A^T A, over all nodes' rows."""
    noise: float = Field(0.5, ge=0, le=1e3)
    """The standard deviation of the noise on a row's true score. The scores' own standard deviation is about 1."""
    l2: float = Field(0.0, ge=0, le=1)
    """Each node's loss includes l2 / 2 times the model's squared norm."""


class LogisticData(ConvexData):
    # Rows that can be separated would have no optimum without it.
    l2: float = Field(0.01, ge=1e-8, le=1)
