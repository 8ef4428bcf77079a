"""The [data] tables of the tasks on labelled rows, and every check of them that needs no data read."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from netsim.errors import suggest
from netsim.options import Encoding, Options
from runners.data.formats import TABLE_KEYS
from runners.data.known_sets import KNOWN_SETS
from runners.data.site_files import DataPath, SiteFiles
from runners.tasks.supervised.partitions import PARTITIONS


def listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def spellings(values: object) -> list[str]:
    return [str(label_value(value)) for value in listed(values)]


def name_or_number(column: object) -> object:
    if isinstance(column, bool) or not isinstance(column, str | int) or column == 0:
        raise ValueError(f"expected a column's name in quotes or its number, counted from 1; got {column!r}")
    return column


def label_value(value: object) -> object:
    if not isinstance(value, str | int | float):
        raise ValueError(f"expected a value or a list of values, each a number or in quotes; got {value!r}")
    return value


Column = Annotated[str | int, BeforeValidator(name_or_number)]
ColumnList = Annotated[list[Column], BeforeValidator(listed)]
Label = Annotated[bool | int | float | str, BeforeValidator(label_value)]
Labels = Annotated[list[Label], BeforeValidator(listed), Field(min_length=1)]


class LabelledData(Options):
    """Where the rows come from, and how they are shared out among the nodes."""

    costless_keys: ClassVar = {"test_path", "test_share", "validation", "partition", "alpha", "silo"}
    as_before: ClassVar = {"pixels": "bytes"}

    name: str | None = None
    """A built-in data set: digits, fashion-mnist, cifar10, cifar100, stl10 or cats-vs-dogs. Omit it for your own files.
    With neither `name` nor `path`, the data are the digits."""
    pool: bool = False
    """With a file for each site in `path`: train one node on
    [all sites' rows](../how-to/sites.md#compare-with-training-alone-and-with-pooled-data), with the same test rows and
    preprocessing. It needs `topology.nodes = 1`. `evaluate_nodes` then scores that node at each site,
    or on each `silo` of a single file."""
    path: DataPath | None = None
    """A CSV, TSV, .xlsx, Parquet, ARFF, LIBSVM or .npz file, or a folder of images. The format is detected. A list of
    paths, or a path with `{rank}` in it, gives [one file per node](../how-to/sites.md#give-each-site-its-own-file).
    Together with `name`, it is the folder that holds that data set, which is otherwise downloaded once into a cache."""
    test_path: DataPath | None = None
    """The test data, in the format of `path`. If `path` gives one file per node, this may give one per node or one for
    all. By default, the data set's own test split, or else a stratified split."""
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The fraction of rows held out for testing when the data have no test part; 0.25 by default."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The fraction of the training rows held out for tuning."""
    partition: Literal[tuple(PARTITIONS)] = "iid"  # type: ignore[valid-type]
    """How the training rows are divided among the nodes. `iid` is stratified, `dirichlet` skews the classes, `label`
    gives each node a few classes, and `column` gives each node one silo. The default is `column` if `silo` is set."""
    alpha: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """The concentration of the `dirichlet` partition, 0.5 by default. Smaller values give more skew."""
    silo: Column | None = None
    """The table column that names each row's owner (its silo), such as a hospital. It is never used as a feature."""
    label: Column | None = None
    """The table column that holds the label, by name or by number from 1. The last by default."""
    ignore: ColumnList | None = None
    """Table columns that are not features, such as identifiers."""
    categorical: ColumnList | None = None
    """Table columns whose values are categories, even where they look like numbers."""
    missing: Annotated[list[str], BeforeValidator(spellings)] | None = None
    """Further spellings of a missing value in a table, such as "-999", besides an empty cell, NA and ?."""
    header: bool | None = None
    """Whether a table's first row names its columns. Detected by default."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark. Detected by default."""
    encoding: Encoding | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or UTF-32, such as "cp1250". Guessed by default."""
    sheet: str | None = None
    """The name of a workbook's sheet that holds the table. The first one with any cells by default."""
    image_size: Annotated[int, Field(ge=4, le=1024)] | None = None
    """The side, in pixels, of the square to which images are scaled and cropped. By default, arrays and built-in data
    sets keep their size, and image files of differing or large sizes become 64 x 64."""
    pixels: Literal["bytes", "exact"] | None = None
    """How images, and arrays of three or four dimensions, are stored: rounded to bytes, or exactly and with all
    channels. By default, as bytes unless rounding would erase the signal."""
    standardise: bool | None = None
    """Whether to standardise a table's numbers and the labels of `regression`. By default they are standardised, unless
    the model uses them as ids to look up."""
    augment: bool = False
    """Crop and flip training images at random."""

    @model_validator(mode="before")
    @classmethod
    def fill_dependent_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("name") is None and given.get("path") is None:
            given = given | {"name": "digits"}
        return given if given.get("silo") is None else {"partition": "column"} | given

    @field_validator("name")
    @classmethod
    def check_name(cls, name: str | None) -> str | None:
        if name is not None and name not in KNOWN_SETS:
            raise ValueError(
                f"no known set is called {name!r} (a file of your own goes in `path`); " + suggest(name, KNOWN_SETS)
            )
        return name

    @model_validator(mode="after")
    def check_keys_agree(self) -> Self:
        if self.partition == "column" and self.silo is None:
            raise ValueError('partition = "column" needs `silo`, the column that says who owns each row')
        if self.alpha is not None and self.partition != "dirichlet":
            raise ValueError(f'`alpha` goes with partition = "dirichlet", not "{self.partition}"')
        if self.test_path is not None and self.test_share is not None:
            raise ValueError("`test_path` and `test_share` both choose the test rows; remove one")
        if isinstance(self.path, SiteFiles):
            self.check_sites(self.path)
        elif isinstance(self.test_path, SiteFiles):
            raise ValueError("`test_path` names a file for each site, so `path` must too")
        if self.name is not None:
            self.check_known_set(self.name)
        return self

    def check_sites(self, files: SiteFiles) -> None:
        for key, is_set in ("name", self.name), ("silo", self.silo is not None), ("partition", self.partition != "iid"):
            if is_set:
                raise ValueError(
                    f"`path` names a file for each site, which leaves nothing for `{key}` to do; remove it"
                )
        if isinstance(tests := self.test_path, SiteFiles):
            if len(tests.paths) != len(files.paths):
                raise ValueError(
                    f"`path` names {len(files.paths)} files, and `test_path` {len(tests.paths)}; match them"
                )
            if tests.names != files.names and sorted(tests.names) == sorted(files.names):
                raise ValueError("`path` and `test_path` list the sites in different orders; use one")

    def check_known_set(self, name: str) -> None:
        if self.path is not None and KNOWN_SETS[name].folder == "none":
            raise ValueError(
                f"{name} is built in and takes no `path`; to read your file, remove `name` and the other keys meant "
                f"for {name}, or replace the table: --set 'data={{path=\"{self.path}\"}}'"
            )
        for key in ("test_path", "encoding", "pixels", *TABLE_KEYS):
            if getattr(self, key) is not None:
                raise ValueError(
                    f"`{key}` is for your own files, not for {name}; remove it, or give `path` and no `name`"
                )
        if self.path is None and KNOWN_SETS[name].folder == "required":
            raise ValueError(f"{name} cannot be downloaded; set `path` to the folder of its images")
        if isinstance(self.path, Path) and not self.path.is_dir():
            raise ValueError(f"with `name`, `path` is the set's folder; to read {self.path}, remove `name`")
        if (self.augment or self.image_size) and not KNOWN_SETS[name].images:
            raise ValueError(f"`augment` and `image_size` are for images, and {name} is read as a table")


class BinaryData(LabelledData):
    positive: Labels | None = None
    """The label, or list of labels, that counts as positive. By default, the second half of a built-in data set's
    classes, or the rarer of your file's two classes."""
    keep_positives: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The fraction of the training positives to keep, before the `validation` split. The test data are not thinned."""


class RegressionData(LabelledData):
    """The label is a number. Splits are stratified by its deciles, which also stand in for classes in a partition."""
