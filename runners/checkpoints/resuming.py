"""Saving a run as it goes; and what `--resume` finds in a folder, and whether a scenario may go on from it."""

from dataclasses import dataclass
from typing import Any

from netsim.errors import InputError
from runners.checkpoints.files import Checkpoint, CheckpointHeader, newest_first, path_of
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.schema import Scenario
from runners.storage.records import DamagedError, Resumption
from runners.storage.results import INPUTS, METRICS, RUN_FILES, SCENARIO, SUMMARY, RunFolder

START_AGAIN = "start again with --overwrite in place of --resume"


class Saver:
    """A checkpoint that cannot be written never costs the one before."""

    def __init__(
        self,
        scenario: Scenario,
        fingerprints: Fingerprints,
        folder: RunFolder,
        backend: str,
        start: CheckpointHeader | None,
    ) -> None:
        """`start` tells of the checkpoint from which the run goes on."""
        self.saved_step = None if start is None else start.step
        self.evaluated_step = -1 if start is None else start.evaluated_step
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

    def save(self, step: int, time_s: float, nodes: list[Any]) -> None:
        header = CheckpointHeader(
            step=step,
            evaluated_step=self.evaluated_step,
            time_s=time_s,
            backend=self._backend,
            planned_steps=self._planned_steps,
            settings=self._fingerprints.of(self._scenario, step),
            resumed=self.resumed,
        )
        newest = Checkpoint(header, (self._folder.path / METRICS).read_bytes(), nodes).write(self._folder.path)
        if step != self.saved_step:
            before = None if self.saved_step is None else path_of(self._folder.path, self.saved_step)
            for path in set(newest_first(self._folder.path)) - {newest, before}:
                path.unlink(missing_ok=True)
        self.saved_step = step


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

    @property
    def planned_steps(self) -> int | None:
        if self.checkpoint is not None:
            return self.checkpoint.header.planned_steps
        before = self.folder.read_fingerprint()
        return None if before is None else before.get("steps")

    def leaves_work_for(self, scenario: Scenario, fingerprints: Fingerprints) -> bool:
        """Refuses a scenario under which the run so far would have gone otherwise."""
        path, step = self.folder.path, 0 if self.checkpoint is None else self.checkpoint.header.step
        if self.checkpoint is not None:
            changed = fingerprints.changes(self.checkpoint.header.settings, scenario, step)
        elif (before := self.folder.read_fingerprint()) is not None:
            changed = fingerprints.changes(before, scenario)
        elif any((path / name).exists() for name in RUN_FILES):
            raise InputError(f"{path} has no {INPUTS} to tell which run it holds; {START_AGAIN}")
        else:
            return True
        if changed:
            raise InputError(
                f"{path} was run with another {', '.join(changed)}, and that change would alter its numbers so far. "
                f"Undo it (see {path / SCENARIO}; a file counts by its contents), or {START_AGAIN}"
            )
        summary = self.folder.read_summary() if (path / SUMMARY).exists() else {}
        if summary.get("status") == "diverged":
            if self.checkpoint is None:
                mend = scenario.algorithm.divergence_mend
                raise InputError(f"{path} diverged, and would again; {mend}, and {START_AGAIN}")
            # Its checkpoint is from before that, and a drop of the learning rate ahead may yet save it.
            summary = {}
        if scenario.steps is not None and scenario.steps < (reached := summary.get("steps", step)):
            raise InputError(f"steps: {path} has come to step {reached:,} already; ask for that many or more")
        if not summary:
            return True
        if scenario.steps in (None, summary["steps"]):
            return False
        if self.checkpoint is None:
            raise InputError(f"{path} is finished and has kept no checkpoint to go on from; {START_AGAIN}")
        return True

    def describe(self, asynchronous: bool) -> dict[str, str]:
        """A row for the plan."""
        if self.checkpoint is None:
            return {"resuming": f"from the beginning, as {self.folder.path} holds no checkpoint"}
        warm = "; a warm restart, as the messages that were in flight are lost" * asynchronous
        return {"resuming": f"from step {self.checkpoint.header.step:,} in {self.folder.path}{warm}"}
