"""Running a sweep's points. Those that differ only in hardware are timed from the tape of one."""

import contextlib
import os
import shutil
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from netsim.backends.simulated.player import Player
from netsim.errors import DeadlockError, InputError, MemoryLimitError
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from netsim.names import SITES
from runners.checkpoints.files import newest_first
from runners.checkpoints.resuming import ChangedError
from runners.common.file_log import guarding_inputs
from runners.common.user_code import HANDED_IN, user_traceback
from runners.scenario.fingerprints import FREE_KEYS, Fingerprints
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.archive import read_tapes
from runners.storage.records import DamagedError
from runners.storage.results import INPUTS, LOG, METRICS, NODES, NODES_FIGURE, SCENARIO, SUMMARY, TAPE, RunFolder
from runners.storage.saving import csv_text, replacing, save_text
from runners.sweeps.definition import Point
from runners.sweeps.folder import SweepFolder
from runners.sweeps.workers import Job, Workers
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Hardware
from runners.training.launch import RunRequest, launch
from runners.training.node_results import retimed_nodes_csv, start_node_folder
from runners.training.recorder import summarise_account
from runners.training.reporter import Reporter
from runners.training.runtimes import Simulator


class OutOfMemory(str):
    """What went wrong, if a run was refused for its size or an allocation failed."""


def workers_for(points: list[Point], count: int) -> Workers:
    texts = "".join(point.scenario.to_toml() for point in points)
    return Workers(count, {name: thing for name, thing in HANDED_IN.items() if name in texts})


def run_points(
    points: list[Point], folder: SweepFolder, workers: Workers, device: str, reporter: type[Reporter]
) -> Iterator[tuple[Point, str | None]]:
    """Runs those that are not finished. Yields each, with its error if it failed, as it ends."""
    waiting: dict[str, list[Point]] = {}

    def train(point: Point, taped: bool) -> None:
        workers.queue.append(Job(train_point, (folder.prepare(point), device, taped, reporter), point))

    def follow(source: Path, followers: list[Point]) -> None:
        for point in followers:
            if (source / TAPE).exists():
                workers.queue.append(Job(replay_point, (folder.prepare(point), source, reporter), point))
            else:
                train(point, taped=False)

    for group in _group_by_numbers(points):
        to_do = [point for point in group if not folder.is_finished(point)]
        finished = [folder.path_of(point) for point in group if folder.is_finished(point)]
        if taped := [path for path in finished if (path / TAPE).exists()]:
            follow(taped[0], to_do)
        elif to_do:
            train(to_do[0], taped=len(to_do) > 1)
            waiting[to_do[0].folder_name] = to_do[1:]
    for point, error in workers.results():
        source = folder.path_of(point)
        # Listing it makes NFS forget that the files which another host has written were not there before.
        list(source.glob("*"))
        if error is not None:
            (source / TAPE).unlink(missing_ok=True)
        follow(source, waiting.pop(point.folder_name, []))
        yield point, error


def _group_by_numbers(points: list[Point]) -> list[list[Point]]:
    same_hardware = {"network": NetworkModel(), "compute": ComputeModel()}
    groups: dict[str, list[Point]] = {}
    for point in points:
        groups.setdefault(point.scenario.model_copy(update=same_hardware).to_toml(), []).append(point)
    return list(groups.values())


def train_point(path: Path, device: str, taped: bool, reporter: type[Reporter], worker: int = 0) -> str | None:
    def train(resume: bool) -> None:
        # A final checkpoint for each of a thousand points would fill the disk unasked.
        every = RunFolder(path).read_scenario().get("checkpoint_every", 0)
        if not resume:
            RunFolder(path).clear(keeping=[SCENARIO, INPUTS])
        # Resuming, even from the beginning, compares what it reads with what the sweep read when it began.
        request = RunRequest(path / SCENARIO, [f"checkpoint_every={every}"], path, resume=True)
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
        except (MemoryLimitError, MemoryError) as error:
            log.write(f"error: {(message := str(error) or 'out of memory')}\n")
            return OutOfMemory(message)
        except (InputError, DeadlockError) as error:
            message = str(error)
            if isinstance(error, ChangedError):
                message = f"{', '.join(error.changed)} changed during the sweep; undo that, and add --resume"
            log.write(f"error: {message}\n")
            return message
        except (Exception, SystemExit) as error:
            log.write(user_traceback(error) or traceback.format_exc())
            return f"{type(error).__name__}: {error}; its traceback is in {path / LOG}"
    return None if (path / SUMMARY).exists() else f"it left no results; see {LOG}"


def _retime(folder: RunFolder, source: RunFolder, reporter: Reporter) -> None:
    with guarding_inputs() as log:
        scenario = load_scenario(folder.path / SCENARIO)
        summary = source.read_summary()
        hardware = Hardware.of(scenario, scenario.topology.mixing(scenario.seed), summary.get("data_names", ()))
        # The numbers come from the source, whatever has become of the data since.
        free = *FREE_KEYS, "data", "model"
        if changed := Fingerprints(log).changes(folder.read_fingerprint() or {}, scenario, free=free):
            raise ChangedError(folder.path, changed)
        log.check_unchanged()
    player = Player(hardware.network, hardware.processors)
    tapes = read_tapes(source.path / TAPE, scenario.topology.nodes)
    times = [float(observation.time_s) for observation in player.replay(tapes)]
    table = source.read_cells(METRICS)
    if len(table["time_s"]) != len(times):
        raise InputError(f"{source.path}: {TAPE} and {METRICS} disagree; delete that folder and resume")
    folder.rewind(csv_text([table, *zip(*(table | {"time_s": times}).values(), strict=True)]).encode())
    for name in source.task_files():
        if name == NODES:
            save_text(folder.path / NODES, retimed_nodes_csv(source, player.account()))
        elif name != NODES_FIGURE and (source.path / name).exists():
            _link_or_copy(source.path / name, folder.path / name)
    summary |= summarise_account(player.account())
    summary["warnings"] = [each for each in summary["warnings"] if not each.startswith(SITES)] + hardware.warnings
    summary |= {"time_s": times[-1], "network_notes": hardware.notes, "replayed_from": source.path.name}
    if scenario.evaluate_nodes:
        _link_nodes(folder, source, scenario, summary)
    with reporter.recording(folder.path, folder):
        reporter.draw(folder, summary)
    folder.write_summary(summary)
    reporter.remark([f"timed by replaying the tape of {source.path.name}"])


def _link_nodes(run: RunFolder, source: RunFolder, scenario: Scenario, summary: dict[str, Any]) -> None:
    toml, fingerprint = scenario.to_toml(), run.read_fingerprint() or {}
    for rank in range(scenario.topology.nodes):
        trained = source.of_node(rank)
        own = trained.read_summary()
        folder = start_node_folder(run, rank, toml, fingerprint)
        for name in own["files"]:
            _link_or_copy(trained.path / name, folder.path / name)
        folder.write_summary(summary | {key: own[key] for key in ("node", "model_sha256", "metrics", "files")})


def _link_or_copy(source: Path, target: Path) -> None:
    """A link, so that a hundred networks do not cost a hundred models. Result files are replaced, never edited."""
    with replacing(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)
