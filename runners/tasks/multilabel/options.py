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
    """Seeded word counts with power-law labels and features. The default if there is no `path`."""
    rows: int | None = Field(None, ge=1, le=20_000_000)
    """The generated training rows; 20,000 if left out. A fifth as many are generated for testing."""
    features: int | None = Field(None, ge=1, le=20_000_000)
    """The generated features; 20,000 if left out."""
    labels: int | None = Field(None, ge=1, le=5_000_000)
    """The generated labels; 2,000 if left out. Of an ARFF file that does not say which of its attributes are labels,
    how many of the last ones are."""
    path: ExistingPath | None = None
    """Training rows in the Extreme Classification Repository's or LIBSVM's format, ARFF, or a SciPy .npz."""
    test_path: ExistingPath | None = None
    """Test rows. Without it, a random fifth of the rows of `path`."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The share of the training rows held out, at random, for tuning."""
    encoding: Encoding | None = None
    """That of a text file which is not UTF-8, UTF-16 or UTF-32. Rows are ASCII, so it is seldom needed."""
    transform: Literal["none", "tfidf", "unit"] = "none"
    """`tfidf` turns counts into (1 + ln tf) ln(N / df) and then does as `unit`, which gives each row length 1.
    For generated data the default is `tfidf`."""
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
