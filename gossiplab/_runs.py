"""A finished run, read from its folder."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gossiplab._objects import Translator
from runners.cli import console
from runners.storage.results import METRICS, RunFolder, read_weights
from runners.storage.saving import save_files
from runners.tasks.devices import DeviceKind, DeviceRequest, keeping_threads
from runners.tasks.registry import task_of

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """The results in a run's folder. It can be passed wherever a path can."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.summary: dict[str, Any] = RunFolder(self.path).read_summary()
        """summary.json"""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> pd.DataFrame:
        """metrics.csv, with NaN where a metric is undefined."""
        import pandas as pd

        return pd.DataFrame(RunFolder(self.path).read_table(METRICS)).astype({"step": int, "bytes_sent": int})

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The final model. For a torch module, its state_dict."""
        return read_weights(self.path)

    def predict(self, data: Any, *, top: int | None = None, device: DeviceKind = "auto") -> pd.DataFrame:
        """The table that `gossiplab predict` writes, for a file, an array or a DataFrame."""
        import pandas as pd

        from runners.predict import predict

        with tempfile.TemporaryDirectory() as folder, keeping_threads():
            translator = Translator(Path(folder))
            classifies = not task_of(RunFolder(self.path), self.summary).many_labels_a_row
            path = Path(data) if isinstance(data, str | os.PathLike) else translator.data_file(data, classifies)
            save_files(translator.files)
            prediction = predict(RunFolder(self.path), path, top, DeviceRequest(device))
            header, *rows = prediction.rows
        console.show_remarks(prediction.notes)
        return pd.DataFrame(rows, columns=header)
