"""What the commands print. Results go to standard output; notes, warnings, errors and progress to standard error."""

import sys
import time
from collections.abc import Mapping, Sequence
from typing import Self, TextIO

QUIET_FOR_S = 15


def show_rows(rows: Mapping[str, str], file: TextIO | None = None) -> None:
    if rows:
        width = max(map(len, rows))
        print("".join(f"{label:<{width}}  {text}\n" for label, text in rows.items()), file=file, flush=True)


def show_remarks(notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> None:
    for kind, remarks in ("note", notes), ("warning", warnings):
        for remark in remarks:
            print(f"{kind}: {remark}", file=sys.stderr, flush=True)


def show_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


class Progress:
    """A bar on a terminal. Elsewhere, as in a log or under mpirun, a line now and then."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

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

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def show(self, done: int, total: int | None, status: str = "") -> None:
        self.status = status or self.status
        if self._on_terminal:
            self._bar.update(self._task, completed=done, total=total, description=self.status)
        elif time.monotonic() - self._last_line > QUIET_FOR_S:
            self._last_line = time.monotonic()
            print(f"{done:,}/{total:,}  {self.status}".rstrip(), file=sys.stderr, flush=True)
