"""What a user sets of the look of a figure or a table."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt

from netsim.errors import InputError, suggest
from netsim.options import Options

OF_TABLES = "labels", "order"
OF_SEVERAL_FIGURES = *OF_TABLES, "colors", "smooth", "size"


def _rising(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if limits[0] is not None and limits[1] is not None and limits[0] >= limits[1]:
        raise ValueError(f"{limits[0]:g} is not below {limits[1]:g}; give the lower limit first")
    return limits


Limits = Annotated[tuple[float | None, float | None], AfterValidator(_rising)]
Inches = Annotated[float, Field(ge=1, le=30)]


class Appearance(Options):
    """A setting is named as a legend writes it, such as "ring", "period 4" or "8 nodes"."""

    # The command line gives text, and Python lists for tuples.
    model_config = ConfigDict(strict=False)

    labels: dict[str, str] = Field({})
    order: list[str] = Field([])
    colors: dict[str, Any] = Field({})
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    xlim: Limits | None = None
    ylim: Limits | None = None
    xscale: Literal["linear", "log"] | None = None
    yscale: Literal["linear", "log"] | None = None
    smooth: NonNegativeInt = 0
    """The evaluations on each side with which a point of a curve is averaged."""
    size: tuple[Inches, Inches] | None = None

    def check_names(self, by_key: Sequence[Sequence[str]]) -> None:
        """Against those of each key's settings."""
        for names in by_key:
            shown = Counter(self.labels.get(name, name) for name in names)
            if twice := [label for label in self.labels.values() if shown[label] > 1]:
                raise InputError(f"labels: two settings would be called {twice[0]!r}; give each its own label")
        known = [name for names in by_key for name in names]
        for option in "labels", "order", "colors":
            for name in getattr(self, option):
                if name not in known:
                    hint = suggest(name, known) if known else "no setting differs between these runs"
                    raise InputError(f"{option}: no setting is called {name!r}; {hint}")

    def allow_only(self, options: Collection[str], reason: str) -> None:
        self.refuse([option for option in type(self).model_fields if option not in options], reason)

    def refuse(self, options: Collection[str], reason: str) -> None:
        for option in options:
            if getattr(self, option) != type(self).model_fields[option].default:
                raise InputError(f"{option}: {reason}")
