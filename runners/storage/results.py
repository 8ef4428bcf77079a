"""A run's folder: writing it and reading it back.

Files appear whole or not at all, except metrics.csv, which grows a row at a time. A model of ours carries a
sealed record; anybody else's .safetensors file is read without one.
"""

import csv
import hashlib
import itertools
import json
import os
import tomllib
from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import tomli_w
from pydantic import BaseModel

from netsim.errors import InputError
from runners.common.file_log import protect, refuse_input
from runners.storage.records import READ, Reads, Summary, decoding, parse, seal, unseal, versioned
from runners.storage.saving import remove, replacing, save_text, write_csv, writing
from runners.storage.toml_files import flatten, read_toml

M = TypeVar("M", bound=BaseModel)

SCENARIO, METRICS, SUMMARY, MODEL = "scenario.toml", "metrics.csv", "summary.json", "model.safetensors"
PREPROCESSING, PRECISION_RECALL = "preprocessing.json", "precision_recall.csv"
LABELS, SPARSITY_FIGURE = "labels.csv", "sparsity.png"
TRACE, TAPE, LOG, CHECKPOINTS = "trace.json", "tape.zip", "log.txt", "checkpoints"
CONVERGENCE_FIGURE, PRECISION_RECALL_FIGURE = "convergence.png", "precision_recall.png"
COMPARISON_FIGURE, INPUTS = "comparison.png", "inputs.json"
NODES, NODES_FIGURE, NODE_FOLDERS = "nodes.csv", "nodes.png", "nodes"
# The first release's tasks added these, and did not list them in the summary.
TIMELESS_FILES = MODEL, PREPROCESSING, PRECISION_RECALL, PRECISION_RECALL_FIGURE, LABELS, SPARSITY_FIGURE
# These are written as a run ends. The summary is first, since it marks the others as complete.
FINAL_FILES = SUMMARY, CONVERGENCE_FIGURE, COMPARISON_FIGURE, TRACE, TAPE, *TIMELESS_FILES
RUN_FILES = *FINAL_FILES, SCENARIO, METRICS, INPUTS
CHECKPOINT_FILES = f"{CHECKPOINTS}/step-*.zip"
EVENT_FILES = "events.out.tfevents.*.gossiplab"
# The folder in which a run that has a result goes on until the new one is whole, and its name if that is worse.
EXTENSION, DIVERGED = "extension", "diverged"
BY_CALLBACK = "on_evaluation"
"""A summary's `ended_by`, if the user's function has ended the run."""
SCENARIO_HEADING = "# Every setting of this run. Running this file repeats it.\n"
COPY_AGAIN = "copy the run's folder again, whole"
# One key only, since safetensors writes several in a random order.
METADATA_KEY = "gossiplab"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def files(self) -> list[Path]:
        """The run's own, as far as they are there."""
        return self._matching([*RUN_FILES, *self.task_files(), *self._node_files(), CHECKPOINT_FILES])

    def clear(self, keeping: Collection[str] = ()) -> None:
        """Removes the run's own files, and no others."""
        of_nodes = self._node_files()
        self._remove(
            name for name in [*RUN_FILES, *self.task_files(), *of_nodes, CHECKPOINT_FILES] if name not in keeping
        )
        for folder in [*dict.fromkeys(Path(name).parent for name in of_nodes), *[Path(NODE_FOLDERS)] * bool(of_nodes)]:
            with suppress(OSError):
                (self.path / folder).rmdir()
        self._remove([EVENT_FILES])
        self.remove_checkpoints()
        if (self.path / EXTENSION / SCENARIO).exists():
            RunFolder(self.path / EXTENSION).discard()

    def of_node(self, rank: int) -> "RunFolder":
        return RunFolder(self.path / NODE_FOLDERS / str(rank))

    def _node_files(self) -> list[str]:
        """Where a node's folder has a summary that says so, since the user may keep other things under that name."""
        found = []
        for folder in map(RunFolder, (self.path / NODE_FOLDERS).glob("[0-9]*")):
            with suppress(InputError):
                if "node" in (summary := folder.read_summary()):
                    names = SUMMARY, SCENARIO, INPUTS, *summary["files"]
                    found += [f"{NODE_FOLDERS}/{folder.path.name}/{name}" for name in names]
        return found

    def discard(self) -> None:
        self.clear()
        with suppress(OSError):
            self.path.rmdir()

    def new_extension(self) -> "RunFolder":
        extension = RunFolder(self.path / EXTENSION)
        with writing(extension.path):
            extension.path.mkdir(exist_ok=True)
        return extension

    def set_aside(self, name: str) -> "RunFolder":
        """Under that name beside its own, with a number if need be."""
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        free = next(path for path in map(self.path.with_name, names) if not os.path.lexists(path))
        with writing(free):
            return RunFolder(self.path.rename(free))

    def rewind(self, metrics: bytes) -> None:
        """Makes the folder that of a run under way, with these rows so far."""
        self._remove([*FINAL_FILES, *self.task_files(), METRICS])
        with replacing(self.path / METRICS) as temporary:
            temporary.write_bytes(metrics)

    def take_results(self, source: "RunFolder", toml: str) -> None:
        """In place of its own. The summary goes first and comes last, so a kill leaves a run that resumes."""
        names = dict.fromkeys([INPUTS, METRICS, *source.task_files(), *reversed(FINAL_FILES)])
        for name in names:
            refuse_input(self.path / name)
        self._remove([*FINAL_FILES, *self.task_files()])
        self.write_scenario(toml)
        with writing(self.path):
            for path in source._matching(names):
                path.replace(self.path / path.name)
        source.discard()

    def task_files(self) -> list[str]:
        """What a finished run has added to the usual files. Only NODES and its figure depend on time."""
        with suppress(InputError):
            return list(self.read_summary().get("files", TIMELESS_FILES))
        return []

    def remove_checkpoints(self) -> None:
        self._remove([CHECKPOINT_FILES])
        with suppress(OSError):
            (self.path / CHECKPOINTS).rmdir()

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        found = (self.path.glob(pattern) if "*" in pattern else [self.path / pattern] for pattern in patterns)
        return [path for path in dict.fromkeys(itertools.chain(*found)) if os.path.lexists(path)]

    def _remove(self, patterns: Iterable[str]) -> None:
        """None of them if one is an input. Also removes what a killed run left half written."""
        leftovers = [f".[0-9]*.{name}" for name in RUN_FILES] + [f"{CHECKPOINTS}/.[0-9]*.step-*.zip"]
        paths = self._matching([*patterns, *leftovers])
        for path in paths:
            refuse_input(path)
        for path in paths:
            remove(path)

    def write_scenario(self, toml: str, moves_with: Path | None = None) -> None:
        """Files within this folder, or within the one that it `moves_with`, get relative paths."""
        document, here = tomllib.loads(toml), self.path.resolve()
        within = f"{here if moves_with is None else moves_with.resolve()}{os.sep}"

        def moved(value: Any) -> Any:
            if not (isinstance(value, str) and value.startswith(within)):
                return value
            return f"./{os.path.relpath(value, here)}".replace("./../", "../", 1)

        for name, table in [("", document), *document.items()]:
            for key, value in table.items() if isinstance(table, dict) else ():
                # An algorithm of the user's own may have text options that only look like paths.
                if name != "algorithm" or key == "name":
                    table[key] = list(map(moved, value)) if isinstance(value, list) else moved(value)
        self._save(SCENARIO, SCENARIO_HEADING + tomli_w.dumps(document))

    def write_fingerprint(self, fingerprint: Mapping[str, Any]) -> None:
        self._save(INPUTS, seal({"settings": fingerprint}))

    def _save(self, name: str, text: str) -> None:
        # A link may lead into the run from which this one was copied.
        if (self.path / name).is_symlink():
            remove(self.path / name)
        save_text(self.path / name, text)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        save_text(self.path / SUMMARY, json.dumps(versioned(summary), indent=2, allow_nan=False) + "\n")

    def append_metrics(self, row: Mapping[str, float | None]) -> None:
        with writing(self.path / METRICS), (self.path / METRICS).open("a", newline="", encoding="utf-8") as file:
            write_csv([row.values()] if file.tell() else [row, row.values()], file)

    def retime_metrics(self, times: list[float]) -> None:
        """Gives the last rows these times, which stand in the column after the step's."""
        with replacing(self.path / METRICS) as temporary:
            lines = (self.path / METRICS).read_bytes().splitlines(keepends=True)
            for place, time_s in zip(range(len(lines) - 1, 0, -1), reversed(times), strict=False):
                step, _, rest = lines[place].partition(b",")
                lines[place] = b"%b,%r,%b" % (step, time_s, rest.partition(b",")[2])
            temporary.write_bytes(b"".join(lines))

    def read_summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).is_file():
            raise InputError(f"{self.path} holds no finished run: {self._why_no_summary()}")
        with decoding(self.path / SUMMARY, COPY_AGAIN):
            return parse(self.path / SUMMARY, (self.path / SUMMARY).read_bytes(), Summary)

    def _why_no_summary(self) -> str:
        if not self.path.is_dir():
            return "it is a file; name the run's folder" if self.path.exists() else "there is no such folder"
        if (self.path / METRICS).exists():
            return f"it has no {SUMMARY}; if the run was stopped, --resume finishes it"
        if inside := min(self.path.glob(f"*/{SUMMARY}"), default=None):
            return f"name one of the runs in it, such as {inside.parent}"
        return f"it has no {SUMMARY}"

    def read_sealed(self, name: str) -> dict[str, Any]:
        with decoding(path := self.path / name, COPY_AGAIN):
            return unseal(path, path.read_bytes())

    def read_record(self, name: str, model: type[M]) -> M:
        """A sealed one."""
        with decoding(self.path / name, COPY_AGAIN):
            return model.model_validate_json(json.dumps(self.read_sealed(name)))

    def read_fingerprint(self) -> dict[str, Any] | None:
        """The settings with the contents that their files had, if a run has begun here."""
        if not (path := self.path / INPUTS).exists():
            return None
        with decoding(path, COPY_AGAIN):
            fingerprint = dict(self.read_sealed(INPUTS)["settings"])
            Reads.model_validate(fingerprint.get(READ, {}))
            return fingerprint

    def read_scenario(self) -> dict[str, Any]:
        """Its settings by dotted key, unchecked."""
        return flatten(read_toml(self.path / SCENARIO))

    def read_cells(self, name: str) -> dict[str, list[str]]:
        """The columns of one of the run's CSV files."""
        if name == METRICS and (self.path / SUMMARY).exists():
            from runners.storage.resaved import read_metrics

            summary = self.read_summary()
            return read_metrics(self.path / name, list(summary["metrics"]), summary["steps"])
        try:
            with (self.path / name).open(newline="", encoding="utf-8-sig") as file:
                return {column: cells for column, *cells in zip(*filter(None, csv.reader(file)), strict=True)}
        except (OSError, ValueError, csv.Error):
            raise InputError(f"{self.path / name} is missing or damaged") from None

    def read_table(self, name: str, without: Container[str] = ()) -> dict[str, np.ndarray]:
        """The same as numbers, with NaN where one is undefined."""
        columns = {column: cells for column, cells in self.read_cells(name).items() if column not in without}
        try:
            return {column: np.array([float(cell or "nan") for cell in cells]) for column, cells in columns.items()}
        except ValueError as error:
            raise InputError(f"{self.path / name} is damaged: {error}") from None


def hash_weights(weights: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


def write_model(path: Path, weights: Mapping[str, np.ndarray]) -> str:
    """Returns the hash of the weights."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # safetensors scrambles arrays that are not contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    about = _describe(arrays)
    with replacing(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors would make the file private
        try:
            save_file(arrays, temporary, metadata={METADATA_KEY: seal(about)})  # without a copy in memory
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        temporary.chmod(usual_mode)
    return str(about["model_sha256"])


def read_weights(path: Path, framework: Literal["np", "pt"] = "np") -> dict[str, Any]:
    """The arrays of a .safetensors file, or of the model in a run's folder. As tensors, they may be of any type."""
    from safetensors import SafetensorError, safe_open

    path, mend = path / MODEL if path.is_dir() else path, "copy it again"
    protect([path])
    try:
        with safe_open(path, framework) as file:
            sealed = (file.metadata() or {}).get(METADATA_KEY)
            with decoding(path, mend):
                about = None if sealed is None else unseal(path, sealed)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except (OSError, SafetensorError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not a whole .safetensors file ({error}). Pickled weights (.pt, .pth) "
            "are never read: save them with safetensors.torch.save_model(model, path)"
        ) from None
    with decoding(path, mend):
        if about is not None and any(about[key] != value for key, value in _describe(arrays).items()):
            raise ValueError("other arrays")
    return arrays


def _describe(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    arrays = {name: np.asarray(values) for name, values in arrays.items()}
    layout = {name: [arrays[name].dtype.name, *arrays[name].shape] for name in sorted(arrays)}
    return {"model_sha256": hash_weights(arrays), "arrays": layout}
