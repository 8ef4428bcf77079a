"""What a user can set for the two forests."""

from pydantic import Field, PositiveFloat

from netsim.options import Options


class FastXMLSettings(Options):
    trees: int = Field(50, ge=1, le=10_000)
    """The number of trees, which differ only in their random draws. Time and model size are proportional to it."""
    c: float = Field(1.0, gt=0, le=1e6)
    """The weight of a separator's logistic loss against its l1 penalty."""
    leaf_rows: int = Field(10, ge=1, le=10**9)
    """A tree node with more rows than this is split."""
    leaf_labels: int = Field(100, ge=1, le=10**9)
    """The number of most frequent labels that a leaf stores."""


class PfastreXMLSettings(FastXMLSettings):
    propensity: list[PositiveFloat] = Field([0.55, 1.5], min_length=2, max_length=2)
    """The constants A and B of the labels' weights in training. `data.propensity` sets those of PSP@k."""
    alpha: float = Field(0.8, gt=0, le=1)
    """The weight of the trees, against the reranking, in the logarithm of a score. At 1 nothing is reranked."""
    gamma: float | None = Field(None, gt=0, le=100)
    """How fast a label's score falls with the distance from its mean row. By default min(30, 90 / L), where L is the
    average number of labels per row."""

    def gamma_for(self, labels_a_row: float) -> float:
        """The more labels share a row, the less it resembles the mean row of any one."""
        return self.gamma or 90 / max(labels_a_row, 3)
