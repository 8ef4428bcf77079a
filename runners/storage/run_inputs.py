"""The files that a scenario names. A command that works from a finished run opens few of them, and must spare all."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from netsim.errors import InputError
from runners.common.file_log import protect, refuse_input
from runners.storage.records import READ
from runners.storage.results import INPUTS, NODE_FOLDERS, SCENARIO, RunFolder


def check_output(output: Path, run: RunFolder, example: str) -> None:
    """For the `-o` of a command that uses a run's model."""
    if output.is_dir():
        raise InputError(f"-o {output} is a folder; name a file, such as {output / example}")
    protect(run.files())
    if (above := run.path.resolve().parent).name == NODE_FOLDERS:
        protect(RunFolder(above.parent).files())
    refuse_input(output)
    spare_runs(output, [run])


def spare_runs(output: Path | None, runs: Iterable[RunFolder]) -> None:
    """Refuses an output that would replace something which one of these runs has read."""
    if output is None or not output.is_file():
        return
    for run in runs:
        if (run.path / SCENARIO).exists():
            reads = (run.read_fingerprint() or {}).get(READ, {})
            protect(map(Path, reads.get("opened", {})))
            spare_scenario(output, run.read_scenario(), run.path, [name for name, _ in reads.get("companions", [])])


def spare_scenario(output: Path, settings: Mapping[str, Any], folder: Path, companions: Iterable[str] = ()) -> None:
    """Relative paths start at `folder`. The `companions` are the names of files that lie beside the data."""
    for path in _paths_in(settings, folder):
        protect([path, *(path.with_name(name) for name in companions)])
        if (path / INPUTS).exists():
            protect(RunFolder(path).files())
        # Results that were put into a folder of data are no part of it.
        elif path.resolve() in output.resolve().parents and not output.resolve().with_name(INPUTS).exists():
            protect([output])
    refuse_input(output)


def _paths_in(value: Any, folder: Path) -> Iterator[Path]:
    """A stored path has a slash, and a reference to code ends in a name. `{rank}` stands for a file on each node."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(item, folder)
    elif isinstance(value, str) and "/" in value:
        for text in {value, value.rpartition(":")[0] or value}:
            pattern = glob.escape(str(folder / text)).replace("{rank}", "[0-9]*")
            yield from map(Path, glob.glob(pattern))  # noqa: PTH207
