"""A sweep's folder: a run folder for each point, sweep.json to index them and sweep.csv to list their results."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from netsim.errors import InputError, first_few
from runners.common.file_log import refuse_input
from runners.scenario.fingerprints import Differences, Fingerprints
from runners.storage.destination import LOCK, holding, latest_folder
from runners.storage.records import READ, DamagedError, versioned
from runners.storage.results import INPUTS, LOG, SUMMARY, RunFolder
from runners.storage.saving import save_csv, save_text, writing
from runners.studies.outcomes import INDEX, NOT_SET, TABLE, TO_TARGET, Index, LabelledRun
from runners.studies.tuning import mark_chosen
from runners.sweeps.definition import Point, Sweep


def find_folder(asked: Path | None, default_name: str, resume: bool) -> Path | None:
    """The folder to use, or None for a new one under results/."""
    if asked is None:
        return latest_folder(default_name) if resume else None
    if asked.exists() and not asked.is_dir():
        raise InputError(f"--out {asked} is a file; name a folder")
    if not resume and ((asked / INDEX).exists() or (asked / TABLE).exists()):
        raise InputError(f"--out {asked} already holds a sweep; add --resume, or choose another folder")
    return asked


class SweepFolder:
    def __init__(self, path: Path, sweep: Sweep, fingerprints: dict[str, Fingerprints]) -> None:
        """`fingerprints` are by the names of the points' folders."""
        self.path = path
        self.errors: dict[str, str] = {}
        self._sweep = sweep
        self._fingerprints = fingerprints

    @contextmanager
    def held(self) -> Iterator[None]:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with holding(self.path, "sweep"):
            yield

    def check_resumable(self) -> list[str]:
        """Finished runs are kept, so they must be runs of this very sweep. Returns warnings."""
        for path in self.path / INDEX, self.path / TABLE, *(self.path_of(point) / LOG for point in self._sweep.points):
            refuse_input(path)
        warnings: list[str] = []
        mend = "undo that change, or choose another --out"
        renamed = self._renamed_points()
        points = {point.folder_name: point for point in self._sweep.points} | renamed
        for folder in sorted(path.parent for path in self.path.glob(f"*/{INPUTS}") if (path.parent / SUMMARY).exists()):
            if (point := points.get(folder.name)) is None:
                raise InputError(f"{folder} is a finished run that the sweep no longer lists; delete it, or {mend}")
            changed, doubts = self._compare(folder, point)
            if changed:
                raise InputError(f"{folder} was run with another {', '.join(changed)}; {mend}")
            warnings += doubts
        for name, point in renamed.items():
            with writing(self.path_of(point)):
                (self.path / name).rename(self.path_of(point))
        return [f"the runs in {self.path} may be of another sweep: {doubt}" for doubt in dict.fromkeys(warnings)]

    def mixed_files(self) -> list[str]:
        """Warnings of files that the user's code opened as the points ran, and that changed between two of them."""
        versions = defaultdict(set)
        for point in filter(self.is_finished, self._sweep.points):
            reads = (RunFolder(self.path_of(point)).read_fingerprint() or {}).get(READ, {})
            for path, digest in reads.get("opened", {}).items():
                versions[path].add(digest)
        mixed = [path for path, digests in versions.items() if len(digests) > 1]
        return [f"{first_few(mixed)} changed during the sweep, so its runs are not comparable"] * bool(mixed)

    def path_of(self, point: Point) -> Path:
        return self.path / point.folder_name

    def is_finished(self, point: Point) -> bool:
        return (self.path_of(point) / SUMMARY).exists()

    def prepare(self, point: Point) -> Path:
        """Leaves the point's scenario. Clears away an unfinished attempt, unless that was at the same one."""
        path = self.path_of(point)
        with writing(path):
            path.mkdir(exist_ok=True)
            # The sweep's lock covers it, and without flock that of a stopped worker would stay.
            (path / LOCK).unlink(missing_ok=True)
        if not self._holds(path, point):
            RunFolder(path).clear()
        for file in RunFolder(path).files():
            refuse_input(file)
        RunFolder(path).write_fingerprint(self._fingerprints[point.folder_name].of(point.scenario))
        RunFolder(path).write_scenario(point.scenario.to_toml(), self.path)
        return path

    def _result(self, point: Point) -> LabelledRun:
        """Without its curves and its summary, which sweep.csv does not need."""
        folder, error = RunFolder(self.path_of(point)), self.errors.get(point.folder_name)
        run = LabelledRun.read(point.labels, folder, error, self._sweep.target)
        return replace(run, outcome=replace(run.outcome, table={}, summary={}))

    def _compare(self, folder: Path, point: Point) -> Differences:
        before = RunFolder(folder).read_fingerprint() or {}
        return self._fingerprints[point.folder_name].compare(
            before, point.scenario, free=("checkpoint_every", "profile")
        )

    def _holds(self, folder: Path, point: Point) -> bool:
        with suppress(DamagedError):
            return not self._compare(folder, point).changed
        return False

    def _renamed_points(self) -> dict[str, Point]:
        """By their former folders, whose names change when a file moves or a key is added."""
        renamed = {}
        with suppress(DamagedError):
            before = Index.read(self.path)
            names = {tuple(map(run.labels.get, before.axes)): run.folder for run in before.runs}
            for point in self._sweep.points:
                name = names.get(tuple(map(point.labels.get, before.axes)))
                if name is not None and not self.path_of(point).exists() and self._holds(self.path / name, point):
                    renamed[name] = point
        return renamed

    def write_index(self) -> list[dict[str, Any]]:
        """Writes sweep.json and sweep.csv as things stand, and returns the rows of the latter."""
        target, tuning = self._sweep.target, self._sweep.tuning
        runs = [
            {"folder": point.folder_name, "labels": point.labels, "error": self.errors.get(point.folder_name)}
            for point in self._sweep.points
        ]
        index = {"axes": self._sweep.axes, "target": target and target.model_dump(), "runs": runs}
        index |= {"tune": tuning.model_dump()} if tuning else {}
        save_text(self.path / INDEX, json.dumps(versioned(index), indent=1))
        results = [self._result(point) for point in self._sweep.points]
        mark_chosen(results, tuning)
        rows = []
        for labels, outcome in ((run.labels, run.outcome) for run in results):
            numbers = {"final_" * (name in labels) + name: value for name, value in outcome.numbers.items()}
            cells = {key: None if label == NOT_SET else label for key, label in labels.items()}
            rows.append(cells | {"status": outcome.verdict, **numbers, **outcome.details})
        numbers_last = ["reached_target", *TO_TARGET] if target else []
        last = [
            *numbers_last,
            *["chosen"] * bool(tuning),
            "diverged_at_step",
            "model_sha256",
            "replayed_from",
            "error",
            "folder",
        ]
        columns = [*dict.fromkeys(column for row in rows for column in row if column not in last), *last]
        save_csv(self.path / TABLE, [columns, *([row.get(column) for column in columns] for row in rows)])
        return rows
