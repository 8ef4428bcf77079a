"""What a worker does for one point: train it, or time another point's tape on this point's hardware.

The point's folder already holds its scenario.toml.
"""

import contextlib
import os
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path

from netsim.backends.simulated import Simulation
from netsim.errors import DeadlockError, InputError
from runners.checkpoints.files import newest_first
from runners.common.user_code import user_traceback
from runners.scenario.loading import load_scenario
from runners.storage.archive import read_tapes
from runners.storage.records import DamagedError
from runners.storage.results import LOG, METRICS, SCENARIO, SUMMARY, TAPE, RunFolder
from runners.storage.saving import replacing, save_csv
from runners.tasks.devices import DeviceRequest
from runners.training.accounting import summarise_account
from runners.training.experiment import Hardware
from runners.training.launch import RunRequest, launch
from runners.training.reporter import Reporter
from runners.training.runtimes import Simulator


def train_point(path: Path, device: str, taped: bool, reporter: type[Reporter], worker: int = 0) -> str | None:
    def train(resume: bool) -> None:
        # A final checkpoint for each of a thousand points would fill the disk unasked.
        every = RunFolder(path).read_scenario().get("checkpoint_every", 0)
        request = RunRequest(path / SCENARIO, [f"checkpoint_every={every}"], path, not resume, resume)
        # A resumed run's tape may lack the work of its first part.
        launch(request, Simulator(DeviceRequest(device, worker), leave_tape=taped and not resume), reporter())

    def resume_or_train() -> None:
        if newest_first(path):
            with contextlib.suppress(DamagedError):
                return train(resume=True)
        return train(resume=False)

    return _attempt(path, resume_or_train)


def replay_point(path: Path, source: Path, reporter: type[Reporter], worker: int = 0) -> str | None:
    return _attempt(path, lambda: _retime(RunFolder(path), RunFolder(source), reporter()))


def _attempt(path: Path, action: Callable[[], None]) -> str | None:
    """Logs all output in the point's folder, and returns what went wrong."""
    with (
        (path / LOG).open("w", encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        try:
            action()
        except (InputError, DeadlockError) as error:
            log.write(f"error: {error}\n")
            return str(error)
        except Exception as error:
            log.write(user_traceback(error) or traceback.format_exc())
            return f"{type(error).__name__}: {error}; its traceback is in {path / LOG}"
    return None if (path / SUMMARY).exists() else f"it left no results; see {LOG}"


def _retime(folder: RunFolder, source: RunFolder, reporter: Reporter) -> None:
    scenario = load_scenario(folder.path / SCENARIO)
    hardware = Hardware.of(scenario, scenario.topology.mixing(scenario.seed))
    simulation = Simulation(*hardware)
    tapes = read_tapes(source.path / TAPE, scenario.topology.nodes)
    times = [float(observation.time_s) for observation in simulation.replay(tapes)]
    table = source.read_cells(METRICS)
    if len(table["time_s"]) != len(times):
        raise InputError(f"{source.path}: {TAPE} and {METRICS} disagree; delete that folder and resume")
    folder.rewind(b"")
    save_csv(folder.path / METRICS, [table, *zip(*(table | {"time_s": times}).values(), strict=True)])
    for name in source.task_files():
        if (source.path / name).exists():
            _link_or_copy(source.path / name, folder.path / name)
    summary = source.read_summary() | summarise_account(simulation.account())
    summary |= {"time_s": times[-1], "network_notes": hardware.notes, "replayed_from": source.path.name}
    reporter.draw(folder, summary)
    folder.write_summary(summary)
    reporter.remark([f"timed by replaying the tape of {source.path.name}"])


def _link_or_copy(source: Path, target: Path) -> None:
    """A link, so that a hundred networks do not cost a hundred models. Result files are replaced, never edited."""
    with replacing(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)
