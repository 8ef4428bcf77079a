"""What a user can set for the two one-versus-all solvers, and what each preset stands for."""

from typing import Literal, NamedTuple

from pydantic import Field

from netsim.options import Options


class Preset(NamedTuple):
    tolerance: float
    sweeps: int  # at most, in a round
    rounds: int  # at most; a search lies between each two
    min_added: int  # a search may add this many rows, or as many as are active if that is more
    slack: float  # an idle negative leaves the active set once it is this far outside the margin
    sampled_from: int  # entries of X at which the sampled search wins, by benchmarks/ppdsparse_searches.py


PRESETS = {
    "tight": Preset(tolerance=0.003, sweeps=15, rounds=200, min_added=300, slack=0.1, sampled_from=20_000_000),
    "fast": Preset(tolerance=0.1, sweeps=4, rounds=4, min_added=100, slack=0.1, sampled_from=10_000_000),
    # `auto` gives it the indexed search at any size.
    "scalable": Preset(tolerance=0.01, sweeps=12, rounds=5, min_added=300, slack=0.1, sampled_from=0),
}


class OneVersusAllSettings(Options):
    c: float = Field(1.0, ge=1e-38)  # 1/c must fit float32
    """The weight of the loss against the penalties."""

    prune: float = Field(0.01, ge=0)
    """Weights of this magnitude or less are removed from the model."""


class PPDSparseSettings(OneVersusAllSettings):
    l1: float = Field(0.01, ge=0)
    """The weight of the l1 penalty. More gives a smaller model."""

    preset: Literal["tight", "fast", "scalable"] = "tight"
    """`tight` runs each label to its optimum; `fast` stops after four short rounds. `scalable` stops after five, and
    its search reads only a small part of the data, so it is by far the quickest where there are many rows."""

    loss: Literal["squared-hinge", "hinge"] = "squared-hinge"
    """The loss on each row's margin."""

    search: Literal["auto", "exact", "sampled"] = "auto"
    """How violating rows are found. `auto` is the indexed search under `scalable`, and otherwise chooses by the
    number of non-zero features in the data."""

    tolerance: float | None = Field(None, gt=0, lt=1)
    """A label's training ends when no row violates optimality by more than this. By default, the preset's value."""


class DiSMECSettings(OneVersusAllSettings):
    tolerance: float = Field(0.01, gt=0, lt=1)
    """LIBLINEAR's stopping tolerance, on the gradient's norm relative to its initial norm."""
