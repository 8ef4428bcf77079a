"""Fingerprints of the files that a scenario reads, so that a sweep is not resumed after one has changed."""

import hashlib
from pathlib import Path

from runners.own_code import file_of
from runners.scenario.schema import TABLES, Scenario
from runners.workloads.binary.models import UserModel


class Fingerprints:
    """Reads each file once, however many points name it."""

    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}

    def of(self, scenario: Scenario) -> dict[str, str]:
        tables = filter(None, (getattr(scenario, name) for name in TABLES))
        paths = [value for options in tables for _, value in options if isinstance(value, Path)]
        if isinstance(scenario.model, UserModel):
            paths.append(file_of(scenario.model.name))
        for path in paths:
            if path not in self._digests:
                self._digests[path] = _digest(path)
        return {str(path): self._digests[path] for path in paths}


def _digest(path: Path) -> str:
    if path.is_dir():
        # A folder may hold a hundred thousand images, so only their names and sizes count.
        listing = sorted(
            (str(file.relative_to(path)), file.stat().st_size) for file in path.rglob("*") if file.is_file()
        )
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
