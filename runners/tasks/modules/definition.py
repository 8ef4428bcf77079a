"""What a task that trains a torch module does with it, whatever its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from algorithms.annotations import Tensor
from algorithms.descent import Descent, State
from netsim.heap import keep_freed_memory
from netsim.payloads import Array
from runners.common.formatting import format_bytes
from runners.storage.results import PREPROCESSING, M, RunFolder
from runners.tasks.base import TaskDefinition, average, consensus_distance

if TYPE_CHECKING:
    from runners.tasks.modules.flat_module import FlatModule

LARGE_MODEL_BYTES = 2**22


class ModuleTask(TaskDefinition):
    algorithm: Descent

    def snapshot(self, share: Any, state: State) -> tuple[Array, ...]:
        return (state.x, *state.buffers)

    def is_finite(self, state: State) -> Tensor | bool:
        total = state.x.sum()
        # Reading a number is the quicker test on the CPU, but would wait for a GPU.
        return math.isfinite(total.item()) if total.is_cpu else total.isfinite()

    def weights_at(self, state: State) -> dict[str, np.ndarray]:
        from runners.tasks.modules.weights import weights_of

        self._flat.load(state.x, state.buffers, training=False)
        return weights_of(self._flat.module)

    def describe(self) -> dict[str, str]:
        return {"model": f"{self._flat.name}, {self._flat.size:,} parameters, {format_bytes(self.model_bytes)}"}

    def _earlier_record(self, kind: type[M]) -> M | None:
        """How the run that `model.start_from` names prepared its inputs. Its weights expect them in that form."""
        source = self.settings.model.start_from
        if not (isinstance(source, Path) and (source / PREPROCESSING).is_file()):
            return None
        # Another kind of task keeps another record under that name. Its weights are then taken as they are.
        keys = (run := RunFolder(source)).read_sealed(PREPROCESSING).keys()
        return run.read_record(PREPROCESSING, kind) if keys & kind.model_fields.keys() else None

    def _adopt(self, flat: FlatModule) -> None:
        from runners.tasks.modules.weights import fetch_from_hub, load_weights

        if (source := self.settings.model.start_from) is not None:
            flat.load(*flat.start, training=False)
            path = fetch_from_hub(source) if isinstance(source, str) else source
            self.notes += load_weights(flat.module, path, new_head=True)
            flat.start = flat.state()
        self._flat, self.itemsize, self.model_bytes = flat, flat.itemsize, flat.itemsize * flat.size
        if flat.device.type == "cpu" and self.model_bytes >= LARGE_MODEL_BYTES:
            keep_freed_memory()

    def _load_mean(self, snapshots: Sequence[tuple[Array, ...]]) -> tuple[dict[str, np.ndarray], float]:
        """Makes the module the mean of the nodes'. Returns its weights, and how far they lie from it."""
        from runners.tasks.modules.weights import weights_of

        vectors = [x.cpu().numpy() for x, *_ in snapshots]
        self._flat.load_mean(mean := average(vectors), [snapshot[1:] for snapshot in snapshots])
        return weights_of(self._flat.module), consensus_distance(vectors, mean)
