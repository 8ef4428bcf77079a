"""Choosing and claiming the folder for results."""

import errno
import itertools
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from netsim.errors import InputError
from runners.common.file_log import refuse_input, release
from runners.storage.results import CHECKPOINTS, EXTENSION, METRICS, RUN_FILES, SCENARIO, SCENARIO_HEADING, RunFolder
from runners.storage.saving import writing

LOCK, RESULTS = ".lock", Path("results")
# The last is the kernel's own ENOTSUPP, which some network file systems let out.
NO_LOCKS = errno.ENOLCK, errno.EOPNOTSUPP, 524


class LockedError(InputError):
    """Another process holds the folder."""


class Destination(ExitStack):
    """Where a run's results go: the folder asked for, or else a new one under results/. Held until this is left."""

    def __init__(self, asked: Path | None, scenario: Path, backend: str, overwrite: bool, resume: bool) -> None:
        super().__init__()
        default_name = f"{scenario.stem}-{backend}"
        # A run's own scenario.toml resumes that run.
        if resume and scenario.name == SCENARIO and scenario.with_name(METRICS).exists():
            asked = asked or scenario.parent
        self.path = asked or (latest_folder(default_name) if resume else None)
        self._default_name, self._overwrite, self._resume = default_name, overwrite, resume
        self._scenario, self._held = scenario, False
        self.notes = []
        of_other_backend = f"{scenario.stem}-{'mpi' if backend == 'sim' else 'sim'}"
        if self.path is None and resume and (other := latest_folder(of_other_backend)):
            self.notes.append(
                f"starting from the beginning; to go on with the other backend's run instead, add --out {other}"
            )

    def check(self) -> RunFolder | None:
        """Refuse now what `claim` would refuse after the data have been loaded. Returns the folder to resume."""
        path = self.path
        if self._overwrite and self._resume:
            raise InputError("--overwrite starts a run again and --resume goes on with it; choose one")
        if path is None and self._overwrite:
            raise InputError("--overwrite goes with --out; without it each run gets a new folder anyway")
        if path is None or not path.exists():
            return None
        if not path.is_dir():
            raise InputError(f"--out {path} is a file; name a folder")
        self._hold(path)
        if not (self._overwrite or self._resume) and (found := [name for name in RUN_FILES if (path / name).exists()]):
            raise InputError(
                f"--out {path} already holds {found[0]}; choose another folder, or add --overwrite or --resume"
            )
        return RunFolder(path) if self._resume else None

    def has_checkpoint(self) -> bool:
        return self.path is not None and any((self.path / CHECKPOINTS).glob("step-*"))

    def claim(self, as_written: bool, files_of_nodes: Iterable[str] = ()) -> RunFolder:
        """`as_written` says that no setting is overridden. Only a run with `evaluate_nodes` has `files_of_nodes`."""
        if self.path is None:
            self.path = new_folder(self._default_name)
        if not self._held:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
            # Another run may have come and gone since the check, and its checkpoints have not been read.
            self._resume = False
            self.check()
        folder, own, keeping = RunFolder(self.path), self.path / SCENARIO, []
        if own.exists() and own.samefile(self._scenario):
            if self._resume:
                release(own)
                release(self.path / EXTENSION / SCENARIO)
            elif as_written and own.read_bytes().startswith(SCENARIO_HEADING.encode()):
                keeping = [SCENARIO]
        found = next((name for name in files_of_nodes if (self.path / name).exists()), None)
        if found and found not in folder.task_files() and not (folder.read_fingerprint() or {}).get("evaluate_nodes"):
            raise InputError(f"--out {self.path} already holds {found}; move it, or choose another folder")
        if self._overwrite:
            folder.clear(keeping)
        for path in folder.files() if self._resume else ():
            refuse_input(path)
        return folder

    def _hold(self, path: Path) -> None:
        if not self._held:
            self.enter_context(holding(path, "run"))
            self._held = True


@contextmanager
def holding(folder: Path, holder: str) -> Iterator[bool]:
    """Keeps others out of a folder. Says whether the lock ends with this process, as it does where there is flock.

    Elsewhere the library takes the file itself for the lock, and no other host can tell that its owner was killed.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, blocking=False)
    with writing(folder), warnings.catch_warnings(record=True, action="always") as remarks:
        try:
            lock.acquire()
        except Timeout:
            raise LockedError(
                f"another {holder} is running in {folder}; wait, or choose another --out. If none is, as after a kill "
                f"on a file system without flock, delete {folder / LOCK}"
            ) from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            raise InputError(
                f"cannot lock {folder / LOCK}: {error.strerror}; choose an --out on another file system, or have this "
                "one mounted with locks"
            ) from None
    try:
        yield not any("flock" in str(remark.message) for remark in remarks)
    finally:
        lock.release()


@contextmanager
def trial_folder(folder: Path) -> Iterator[Path]:
    """A new folder where this one is or would be, by which other hosts can tell whether they share it."""
    with ExitStack() as stack:
        with writing(folder):
            nearest = next(path for path in (folder, *folder.parents) if path.exists())
            made = stack.enter_context(tempfile.TemporaryDirectory(prefix=".trial-", dir=nearest))
        # As it was written, since a relative path may lead elsewhere on another host.
        yield nearest / Path(made).name


def is_visible(path: Path) -> bool:
    """Whether what another host has just made is here too. Listing its folder makes NFS drop what it has cached."""
    with suppress(OSError):
        return path in path.parent.iterdir()
    return False


def latest_folder(name: str) -> Path | None:
    return _numbered(name, number) if (number := _highest_number(name)) else None


def new_folder(name: str) -> Path:
    """Numbered after all others of its name, so that the highest is the latest even where some were deleted."""
    with writing(RESULTS):
        RESULTS.mkdir(exist_ok=True)
        for number in itertools.count(_highest_number(name) + 1):
            with suppress(FileExistsError):
                _numbered(name, number).mkdir()
                break
    return _numbered(name, number)


def _numbered(name: str, number: int) -> Path:
    return RESULTS / (name if number == 1 else f"{name}-{number}")


def _highest_number(name: str) -> int:
    matches = (re.fullmatch(rf"{re.escape(name)}(?:-([2-9]|[1-9]\d+))?", path.name) for path in RESULTS.glob("*"))
    return max((int(match[1] or 1) for match in matches if match), default=0)
