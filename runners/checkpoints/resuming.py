"""Saving a run as it goes; and what `--resume` finds in a folder, and whether a scenario may go on from it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from netsim.errors import InputError
from runners.checkpoints.files import Checkpoint, CheckpointHeader, newest_first, path_of
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.schema import Scenario
from runners.storage.records import DamagedError, Resumption
from runners.storage.results import CHECKPOINTS, EXTENSION, INPUTS, RUN_FILES, SCENARIO, SUMMARY, RunFolder
from runners.storage.saving import remove, writing
from runners.tasks.registry import metrics_of

START_AGAIN = "start again with --overwrite in place of --resume"


class ChangedError(InputError):
    def __init__(self, folder: Path, changed: list[str]) -> None:
        super().__init__(
            f"{folder} was run with another {', '.join(changed)}, and that change would alter its numbers so far. "
            f"Undo it (see {folder / SCENARIO}; a file counts by its contents), or {START_AGAIN}"
        )
        self.changed = changed


class Saver:
    """A checkpoint that cannot be written never costs the one before."""

    def __init__(
        self,
        scenario: Scenario,
        fingerprints: Fingerprints,
        folder: RunFolder,
        backend: str,
        start: CheckpointHeader | None,
        finished_step: int | None = None,
    ) -> None:
        """`start` tells of the checkpoint from which the run goes on. That of a `finished_step` is kept."""
        self._kept = None if finished_step is None else path_of(folder.path, finished_step)
        self.saved_step = None if start is None else start.step
        self.evaluated_step = -1 if start is None else start.evaluated_step
        self.busiest_bytes_by_step = {} if start is None else dict(start.busiest_bytes_by_step)
        self.resumed: list[Resumption] = []
        if start is not None:
            warm = scenario.algorithm.asynchronous
            self.resumed = [*start.resumed, Resumption(step=start.step, backend=start.backend, warm=warm)]
        self._planned_steps = scenario.steps if start is None else start.planned_steps
        self._scenario, self._fingerprints, self._folder, self._backend = scenario, fingerprints, folder, backend

    @property
    def advice(self) -> str:
        if self.saved_step is None:
            return "there is no checkpoint to go on from"
        return f"`--resume --out {self._folder.path}` goes on from the checkpoint of step {self.saved_step:,}"

    def save(self, step: int, time_s: float, nodes: list[Any], metrics: Path) -> None:
        header = CheckpointHeader(
            step=step,
            evaluated_step=self.evaluated_step,
            time_s=time_s,
            backend=self._backend,
            planned_steps=self._planned_steps,
            settings=self._fingerprints.of(self._scenario, step),
            resumed=self.resumed,
            busiest_bytes_by_step=self.busiest_bytes_by_step,
        )
        newest = Checkpoint(header, metrics.read_bytes(), nodes).write(self._folder.path)
        if step != self.saved_step:
            before = None if self.saved_step is None else path_of(self._folder.path, self.saved_step)
            for path in set(newest_first(self._folder.path)) - {newest, before, self._kept}:
                remove(path)
        self.saved_step = step

    def forget_finished(self) -> None:
        for path in newest_first(self._folder.path)[2:]:
            remove(path)

    def hand_over(self, other: RunFolder) -> None:
        """Moves those that came after the finished step's."""
        paths = newest_first(self._folder.path)
        with writing(other.path):
            for path in paths[: paths.index(self._kept)] if self._kept in paths else ():
                (other.path / CHECKPOINTS).mkdir(exist_ok=True)
                path.replace(other.path / CHECKPOINTS / path.name)


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    checkpoint: Checkpoint | None
    warnings: list[str]

    @classmethod
    def read(cls, folder: RunFolder) -> "EarlierRun":
        damaged: list[str] = []
        for path in newest_first(folder.path):
            try:
                checkpoint = Checkpoint.read(path)
            except DamagedError as error:
                damaged.append(str(error))
            else:
                return cls(folder, checkpoint, [f"{problem}; using the earlier {path.name}" for problem in damaged])
        if damaged:
            raise DamagedError(f"{' and '.join(damaged)}, and there is no earlier checkpoint; {START_AGAIN}")
        return cls(folder, None, [])

    @cached_property
    def fingerprint(self) -> dict[str, Any] | None:
        return self.folder.read_fingerprint() if self.checkpoint is None else self.checkpoint.header.settings

    @property
    def planned_steps(self) -> int | None:
        if self.checkpoint is not None:
            return self.checkpoint.header.planned_steps
        return None if self.fingerprint is None else self.fingerprint.get("steps")

    def latest_scenario(self, given: Path) -> Path:
        """The run's own stands for that of an extension which was stopped."""
        extension = self.folder.path / EXTENSION / SCENARIO
        return extension if extension.exists() and given.resolve() == (self.folder.path / SCENARIO).resolve() else given

    def check_reads(self, scenario: Scenario, fingerprints: Fingerprints, has_work: bool) -> list[str]:
        """Once the data are loaded, refuses a run that has read anything else. Returns warnings."""
        if self.fingerprint is None:
            return []
        changed, doubts = fingerprints.compare(self.fingerprint, scenario, self._step)
        if changed:
            raise ChangedError(self.folder.path, changed)
        if has_work and self.checkpoint is not None and (why := fingerprints.misread_in(self.fingerprint)):
            raise InputError(f"{self.folder.path} would go on with other inputs: {why[0]}; {START_AGAIN}")
        if self.checkpoint is None and not (self.folder.path / SUMMARY).exists():
            return []
        fingerprints.go_on_from(self.fingerprint)
        return [f"this may not be the run that {self.folder.path} holds: {doubt}" for doubt in doubts]

    @property
    def _step(self) -> int | None:
        return None if self.checkpoint is None else self.checkpoint.header.step

    def leaves_work_for(self, scenario: Scenario, fingerprints: Fingerprints) -> bool:
        """Refuses settings under which the run so far would have gone otherwise."""
        path = self.folder.path
        if self.fingerprint is None:
            if any((path / name).exists() for name in RUN_FILES):
                raise InputError(f"{path} has no {INPUTS} to tell which run it holds; {START_AGAIN}")
            return True
        if changed := fingerprints.changes(self.fingerprint, scenario, self._step):
            raise ChangedError(path, changed)
        summary = self.folder.read_summary() if (path / SUMMARY).exists() else {}
        if summary.get("status") == "diverged":
            if self.checkpoint is None:
                mend = scenario.algorithm.divergence_mend
                raise InputError(f"{path} diverged, and would again; {mend}, and {START_AGAIN}")
            # Its checkpoint is from before that, and a drop of the learning rate ahead may yet save it.
            summary = {}
        if summary and (scenario.steps in (None, summary["steps"]) or self._has_come_to_stop(scenario, summary)):
            return False
        if scenario.steps is not None and scenario.steps < (reached := max(summary.get("steps", 0), self._step or 0)):
            raise InputError(f"steps: {path} has come to step {reached:,} already; ask for that many or more")
        if summary and self.checkpoint is None:
            raise InputError(f"{path} is finished and has kept no checkpoint to go on from; {START_AGAIN}")
        return True

    def _has_come_to_stop(self, scenario: Scenario, summary: dict[str, Any]) -> bool:
        row, metrics = summary | summary["metrics"], metrics_of(self.folder, summary)
        return scenario.stop.reached_by(row, metrics, scenario.definition) is not None

    def describe(self, asynchronous: bool) -> dict[str, str]:
        """A row for the plan."""
        if self.checkpoint is None:
            return {"starting": f"from the beginning, as {self.folder.path} holds no checkpoint"}
        warm = "; a warm restart, as the messages that were in flight are lost" * asynchronous
        return {"resuming": f"from step {self.checkpoint.header.step:,} in {self.folder.path}{warm}"}
