"""What the readers of summary.json rely on."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from runners.storage.records import Record

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Resumption(Record):
    """A point at which a run went on from a checkpoint."""

    step: int
    backend: str
    """The one that ran the part before."""
    warm: bool
    """Whether the messages in flight were lost, so that the run differs from one that was never stopped."""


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


class Summary(Record):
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
    by_node: list[NodeTimes] = Field([])
    calibration: Calibration | None = None
    replayed_from: str | None = None
    task: str | None = None
    definitions: dict[str, Definition] = Field({})
    files: list[Annotated[str, Field(pattern=r"^\w[\w.-]*$")]] = Field([])
