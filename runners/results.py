"""A run's folder: claiming it, writing it and reading it back.

Files appear whole or not at all, except metrics.csv, which grows a row at a time.
"""

import csv
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO, TypeVar

import numpy as np
from pydantic import BaseModel

from netsim.errors import InputError
from runners.scenario.files import flatten, read_toml

M = TypeVar("M", bound=BaseModel)

FORMAT_VERSION = 1
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+$)")

SCENARIO, METRICS, SUMMARY, MODEL = "scenario.toml", "metrics.csv", "summary.json", "model.safetensors"
PREPROCESSING, PRECISION_RECALL = "preprocessing.json", "precision_recall.csv"
LABELS, SPARSITY_FIGURE = "labels.csv", "sparsity.png"
TRACE, TAPE, LOG = "trace.json", "tape.bin", "log.txt"
CONVERGENCE_FIGURE, PRECISION_RECALL_FIGURE = "convergence.png", "precision_recall.png"
# Those that readers rely on.
SUMMARY_KEYS = (
    *("status", "backend", "algorithm", "nodes", "spectral_gap", "contraction", "steps", "time_s", "bytes_sent"),
    *("messages_sent", "time_shares", "metrics", "extras"),
)
# These do not depend on how long anything took.
TIMELESS_FILES = MODEL, PREPROCESSING, PRECISION_RECALL, PRECISION_RECALL_FIGURE, LABELS, SPARSITY_FIGURE
RUN_FILES = SUMMARY, SCENARIO, METRICS, CONVERGENCE_FIGURE, TRACE, TAPE, *TIMELESS_FILES


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` once it has been written."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    with writing(path):
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def read_versioned(path: Path, keys: Iterable[str]) -> dict[str, Any]:
    """A JSON file with a format version that this release can read."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged, or was not written by gossiplab") from None
    if is_newer:
        raise InputError(f"{path} has format {record['format_version']}, which needs a newer gossiplab")
    if missing := [key for key in keys if key not in record]:
        raise InputError(f"{path} is damaged: it lacks {missing[0]}")
    return record


def write_csv(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    csv.writer(file, lineterminator="\n").writerows(
        (f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row) for row in rows
    )


def hash_weights(weights: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def write_text(self, name: str, text: str) -> None:
        with replacing(self.path / name) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def write_scenario(self, toml: str) -> None:
        self.write_text(SCENARIO, f"# Every setting of this run. Running this file repeats it.\n{toml}")

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self.write_text(SUMMARY, json.dumps(summary, indent=2, allow_nan=False) + "\n")

    def write_model(self, weights: Mapping[str, np.ndarray]) -> str:
        """Returns the hash of the weights."""
        from safetensors.numpy import save

        # safetensors scrambles arrays that are not contiguous.
        arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
        with replacing(self.path / MODEL) as temporary:
            temporary.write_bytes(save(arrays, metadata={"format_version": str(FORMAT_VERSION)}))
        return hash_weights(arrays)

    def append_metrics(self, row: Mapping[str, float | None]) -> None:
        with writing(self.path / METRICS), (self.path / METRICS).open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([row.values()] if file.tell() else [row, row.values()])

    def read_summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).is_file():
            raise InputError(f"{self.path} holds no finished run: it has no {SUMMARY}")
        return read_versioned(self.path / SUMMARY, SUMMARY_KEYS)

    def read_record(self, name: str, model: type[M]) -> M:
        try:
            return model.model_validate_json((self.path / name).read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{self.path / name} is missing or damaged; copy the run's folder again, whole") from None

    def read_scenario(self) -> dict[str, Any]:
        """Its settings by dotted key, unchecked."""
        return flatten(read_toml(self.path / SCENARIO))

    def read_cells(self, name: str) -> dict[str, list[str]]:
        """The columns of one of the run's CSV files, as written."""
        try:
            with (self.path / name).open(newline="", encoding="utf-8-sig") as file:
                return {column: cells for column, *cells in zip(*filter(None, csv.reader(file)), strict=True)}
        except (OSError, ValueError, csv.Error):
            raise InputError(f"{self.path / name} is missing or damaged") from None

    def read_table(self, name: str) -> dict[str, np.ndarray]:
        """The same as numbers, with NaN where one is undefined."""
        columns = self.read_cells(name)
        try:
            return {column: np.array([float(cell or "nan") for cell in cells]) for column, cells in columns.items()}
        except ValueError as error:
            raise InputError(f"{self.path / name} is damaged: {error}") from None


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a .safetensors file, or of the model in a run's folder."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    file = path / MODEL if path.is_dir() else path
    try:
        return load_file(file)
    except FileNotFoundError:
        raise InputError(f"{file} does not exist") from None
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(
            f"{file} is not a whole .safetensors file of types that NumPy has ({error}). Pickled weights (.pt, .pth) "
            "are never read: save them with safetensors.torch.save_file(model.float().state_dict(), path)"
        ) from None


@dataclass(frozen=True)
class Destination:
    """Where a run's results will go: the folder asked for, or else a new one under results/."""

    asked: Path | None
    default_name: str
    overwrite: bool

    def check(self) -> None:
        """Refuse now what `claim` would refuse after the data have been loaded."""
        if self.asked is None:
            if self.overwrite:
                raise InputError("--overwrite goes with --out; without it each run gets a new folder anyway")
        elif self.asked.exists() and not self.asked.is_dir():
            raise InputError(f"--out {self.asked} is a file; name a folder")
        elif not self.overwrite and (found := [name for name in RUN_FILES if (self.asked / name).exists()]):
            raise InputError(f"--out {self.asked} already holds {found[0]}; choose another folder, or add --overwrite")

    def claim(self) -> RunFolder:
        if self.asked is None:
            return RunFolder(new_folder(self.default_name))
        self.check()
        with writing(self.asked):
            self.asked.mkdir(parents=True, exist_ok=True)
            for name in RUN_FILES if self.overwrite else ():
                (self.asked / name).unlink(missing_ok=True)
            # Of two runs that start together, one fails here.
            (self.asked / METRICS).touch(exist_ok=False)
        return RunFolder(self.asked)


def numbered_folders(name: str) -> Iterator[Path]:
    yield Path("results", name)
    for number in itertools.count(2):
        yield Path("results", f"{name}-{number}")


def new_folder(name: str) -> Path:
    """Makes the first of the numbered folders that is free."""
    with writing(Path("results")):
        Path("results").mkdir(exist_ok=True)
        for path in numbered_folders(name):
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path
