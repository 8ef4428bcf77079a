"""Writes a run's checkpoints. One that cannot be written never costs the one before."""

from typing import Any

from runners.checkpoints.files import Checkpoint, CheckpointHeader, newest_first, path_of
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.schema import Scenario
from runners.storage.results import METRICS, RunFolder
from runners.storage.summary import Resumption


class Saver:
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
