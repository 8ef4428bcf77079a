"""Choosing and claiming the folder for new results."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from netsim.errors import InputError
from runners.results import METRICS, RUN_FILES, RunFolder
from runners.saving import writing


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
            if self.overwrite:
                RunFolder(self.asked).clear()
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
