"""What a user can set for PD-Sparse."""

from typing import Literal

from pydantic import Field

from netsim.options import Options


class PDSparseSettings(Options):
    l1: float = Field(0.1, ge=0, le=1e6)
    """The weight of the l1 penalty. More gives a smaller model."""

    c: float = Field(1.0, gt=0, le=1e6)
    """The weight of the loss against the penalties."""

    epochs: int = Field(50, ge=1)
    """The most passes over the rows."""

    tolerance: float = Field(0.001, ge=0, lt=1)
    """Training stops once an epoch changes the dual objective by less than this share of it."""

    held_out: float = Field(0.0, ge=0, le=0.5)
    """A share of the rows that is not trained on. Training then also stops after three epochs without a better P@1
    on them."""

    search: Literal["exact", "sampled"] = "exact"
    """Whether violating labels are looked for with all of a row's features, or with a sample of them."""

    candidates: int | None = Field(None, ge=1, le=100)
    """How many labels a search may add to a row's active set. If left out, twice the labels of an average row, but
    from 5 to 100."""

    refit: bool = True
    """Whether as many epochs follow without the l1 penalty, on the non-zero weights and the active labels alone."""

    keep: Literal["best", "last"] = "best"
    """Which epoch's weights are the model. `best` goes by P@1 on the held-out rows. Without any, it is the last epoch
    within 3 points of the best P@1 on a sample of the training rows."""
