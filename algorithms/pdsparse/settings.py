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
    """The maximum number of passes over the rows."""

    tolerance: float = Field(0.001, ge=0, lt=1)
    """Training stops once an epoch changes the dual objective by less than this fraction of it."""

    held_out: float = Field(0.0, ge=0, le=0.5)
    """The fraction of the rows held out for early stopping. Training stops after three epochs without a better P@1 on
    them."""

    search: Literal["exact", "sampled"] = "exact"
    """Whether the search for violating labels uses all of a row's features or a sample of them."""

    candidates: int | None = Field(None, ge=1, le=100)
    """How many labels a search may add to a row's active set. By default, twice the average number of labels per row,
    limited to between 5 and 100."""

    refit: bool = True
    """Whether to train for as many epochs again without the l1 penalty, on only the non-zero weights and the active
    labels."""

    keep: Literal["best", "last"] = "best"
    """Which epoch's weights become the model. `best` chooses by P@1 on the held-out rows. Without held-out rows, it
    chooses the last epoch within 3 points of the best P@1 on a sample of the training rows."""
