"""How far a run or a sweep has come, on standard error."""

import sys
import time

from rich import progress
from rich.console import Console

QUIET_FOR_S = 15


class Progress:
    """A bar on a terminal. Elsewhere, as in a log or under mpirun, a line now and then."""

    def __init__(self) -> None:
        self.status = ""
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("", total=None)
        self._on_terminal = sys.stderr.isatty()

    def __enter__(self) -> None:
        if self._on_terminal:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def show(self, done: int, total: int | None) -> None:
        if self._on_terminal:
            self._bar.update(self._task, completed=done, total=total, description=self.status)
        elif time.monotonic() - self._last_line > QUIET_FOR_S:
            self._last_line = time.monotonic()
            print(f"{done:,}/{total:,}  {self.status}".rstrip(), file=sys.stderr, flush=True)
