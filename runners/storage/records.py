"""What all stored formats share: a version, and for what nobody should edit, a seal.

docs/reference/formats.md has the rules.
"""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from netsim.errors import InputError

FORMAT_VERSION = 1
VERSION, SEAL, READ = "format_version", "sha256", "read"


class DamagedError(InputError):
    """The file is not as it was written."""


class Record(BaseModel):
    """The keys of a JSON object on which its readers rely. A later release may write more."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


@contextmanager
def decoding(path: Path, mend: str = "") -> Iterator[None]:
    """Whatever goes wrong in making sense of a file's contents is that file's damage."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (OSError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        problem = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        if isinstance(error, ValidationError) and (place := error.errors()[0]["loc"]):
            problem += f" at {'.'.join(map(str, place))[:80]}"
        raise DamagedError(f"{path} is {problem}" + f"; {mend}" * bool(mend)) from None


def versioned(record: Mapping[str, Any]) -> dict[str, Any]:
    return {VERSION: FORMAT_VERSION, **record}


def check_version(path: Path, record: Any) -> None:
    """Comes before any other look at a record, since a later version may differ in all else."""
    if not isinstance(record, dict) or type(version := record.get(VERSION)) is not int or version < 1:
        raise ValueError(f"no {VERSION}")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which needs a newer gossiplab; this one reads {FORMAT_VERSION}")


def parse(path: Path, text: str | bytes, shape: type[Record]) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(text)
    check_version(path, record)
    shape.model_validate(record)
    return record


def seal(record: Mapping[str, Any]) -> str:
    """As JSON, with the version and with a hash that any change but to its white space breaks."""
    record = versioned(record)
    return json.dumps(record | {SEAL: _hash(record)}, indent=1)


def unseal(path: Path, text: str | bytes) -> dict[str, Any]:
    record = parse(path, text, Record)
    if record.pop(SEAL) != _hash(record):
        raise ValueError("the seal is broken")
    del record[VERSION]
    return record


def _hash(record: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, separators=(",", ":")).encode()).hexdigest()


Count = Annotated[int, Field(ge=0, lt=2**63)]
BytesByStep = dict[Annotated[str, Field(pattern=r"^\d{1,10}$")], Count]


class Resumption(Record):
    """A point at which a run went on from a checkpoint."""

    step: int
    backend: str
    """The one that ran the part before."""
    warm: bool
    """Whether the messages in flight were lost, so that the run differs from one that was never stopped."""


class Reads(Record):
    """What a run has read besides the files that its settings name, as digests."""

    contents: dict[str, str] = Field({})
    """Of folders, and of the modules and variables that the user's code loads. A name starts with its dotted key."""
    companions: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field([])
    """The name and digest of each file that a reader found beside the data, in the order of reading."""
    opened: dict[str, str] = Field({})
    """By their paths, the files that the user's code opened."""
    values: dict[str, str] = Field({})
    """What that code finds under the names that it reads."""
    variables: dict[str, str] = Field({})
    """Those of the environment that its functions name."""
    python: str = "{}.{}".format(*sys.version_info)
    """The digests of values hold only within one version."""
    unrecorded: list[str] = Field([])


class Definition(Record):
    label: str
    direction: Literal["min", "max"]
    vanishes: bool
    unit: str


class NodeTimes(Record):
    computing_s: NonNegativeFloat
    transit_s: dict[Annotated[str, Field(pattern=r"^\d{1,9}$")], NonNegativeFloat]


class Calibration(Record):
    """Of a simulated run's profile."""

    measured_on: dict[str, str]
    overridden: list[str]
    warnings: list[str]


class ChargedSize(Record):
    """Of the model for which a run's time and bytes were charged, in place of the one that it trained."""

    parameters: Count
    bits: float
    overlap: float


class Summary(Record):
    """Of summary.json."""

    status: Literal["finished", "diverged"]
    diverged_at_step: Count | None
    backend: Literal["sim", "mpi"]
    device: str
    algorithm: str
    topology: str
    nodes: Annotated[Count, Field(ge=1)]
    spectral_gap: float | None
    contraction: float | None
    steps: Count
    time_s: NonNegativeFloat
    bytes_sent: Count
    messages_sent: Count
    time_shares: dict[str, float] | None
    resumed: list[Resumption]
    model_sha256: str
    metrics: Annotated[dict[str, float | None], Field(min_length=1)]
    extras: dict[str, float | None]
    notes: list[str]
    warnings: list[str]
    versions: dict[str, str]
    network_notes: list[str] = Field([])
    data_names: list[str] = Field([])
    by_node: list[NodeTimes] = Field([])
    calibration: Calibration | None = None
    replayed_from: str | None = None
    worsened: bool = False
    unpaid: bool = False
    ended_by: str | None = None
    budget: dict[Literal["time_s", "bytes_sent", "busiest_bytes"], NonNegativeFloat] = Field({})
    busiest_bytes: Count | None = None
    busiest_bytes_by_step: BytesByStep = Field({})
    full_size: ChargedSize | None = None
    task: str | None = None
    definitions: dict[str, Definition] = Field({})
    files: list[Annotated[str, Field(pattern=r"^\w[\w.-]*$")]] = Field([])
