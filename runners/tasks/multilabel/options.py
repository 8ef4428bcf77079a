"""The [data] table of a task with many labels."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from netsim.options import Encoding, ExistingPath, Options

GENERATED = {"name": "synthetic", "rows": 20_000, "features": 20_000, "labels": 2000, "transform": "tfidf"}


class MultilabelData(Options):
    """Sparse rows, each with any number of labels. Every node holds all of them."""

    resets: ClassVar = {"path": ("name", "rows", "features", "labels"), "name": ("path", "test_path")}
    costless_keys: ClassVar = {"test_path", "validation"}

    name: Literal["synthetic"] | None = None
    """`synthetic` generates word counts with power-law labels and features. It is the default if there is no `path`."""
    rows: int | None = Field(None, ge=1, le=20_000_000)
    """The number of generated training rows, 20,000 by default. A fifth as many are generated for testing."""
    features: int | None = Field(None, ge=1, le=20_000_000)
    """The number of generated features, 20,000 by default."""
    labels: int | None = Field(None, ge=1, le=5_000_000)
    """The number of generated labels, 2,000 by default. For an ARFF file that does not mark its labels, the number of
    trailing attributes that are labels."""
    path: ExistingPath | None = None
    """Training rows in the Extreme Classification Repository's or LIBSVM's format, ARFF, or a SciPy .npz."""
    test_path: ExistingPath | None = None
    """Test rows. Without it, a random fifth of the rows of `path`."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The fraction of the training rows held out, at random, for tuning."""
    encoding: Encoding | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or UTF-32. It is seldom needed, since the rows are
    ASCII."""
    transform: Literal["none", "tfidf", "unit"] = "none"
    """`unit` scales each row to length 1. `tfidf` first turns the counts into (1 + ln tf) ln(N / df), and is the
    default for generated data."""
    propensity: list[PositiveFloat] = Field([0.55, 1.5], min_length=2, max_length=2)
    """The constants A and B of the label weights in PSP@k."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_generated(cls, table: dict[str, Any]) -> dict[str, Any]:
        return GENERATED | table if table.get("path") is None and table.get("test_path") is None else table

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.test_path is not None and self.path is None:
            raise ValueError("`test_path` needs `path`, the training rows")
        for key in ("name", "rows", "features") if self.path else ():
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` is for generated data; remove it, or remove `path`")
        return self
