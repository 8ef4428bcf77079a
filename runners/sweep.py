"""Simulate every combination of the lists in a scenario's [sweep] and [tune] tables, on many cores or MPI ranks."""

from __future__ import annotations

import argparse
import signal
import sys
import time
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from netsim.backends.mpi.launch import launched_as
from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import (
    FAILURE,
    SIGNALLED,
    SUCCESS,
    add_device_option,
    add_set_option,
    add_tensorboard_option,
    command,
    exit_status,
    new_parser,
    run_on_ranks,
)
from runners.common.annotations import World
from runners.common.file_log import guarding_inputs
from runners.common.formatting import setting_label
from runners.common.signals import handling
from runners.scenario.files import Override, find_scenario
from runners.scenario.profile import profile_warnings
from runners.storage.destination import RESULTS, new_folder
from runners.studies.outcomes import NOT_SET, TO_TARGET
from runners.sweeps.definition import Sweep, load_sweep
from runners.sweeps.folder import SweepFolder, find_folder
from runners.training.reporter import Reporter

if TYPE_CHECKING:
    from runners.studies.study import Study
    from runners.sweeps.ranks import SpreadWorkers
    from runners.sweeps.workers import Workers

# Writing the index reads every run, so it gets at most this share of the time.
INDEXING_SHARE = 0.05
MOST_WARNINGS = 3


@command
def main(argv: list[str] | None) -> int:
    parser = new_parser("sweep", __doc__)
    parser.add_argument("sweep", help="a TOML file, or the name of a bundled sweep such as sweeps/topologies")
    add_set_option(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="the sweep's folder (default: a new one in results/)")
    parser.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="the runs at a time (default: as suits the cores and GPUs); under mpirun, on each rank (default: 1)",
    )
    parser.add_argument("--resume", action="store_true", help="keep the finished runs in the folder, and do the rest")
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, but start none")
    add_tensorboard_option(parser)
    add_device_option(parser)
    if launched_as().size > 1:
        return run_on_ranks(parser, argv, _on_ranks, _without_mpi)
    return _sweep(parser.parse_args(argv))


def _sweep(args: argparse.Namespace, spread: SpreadWorkers | None = None) -> int:
    request = find_scenario(args.sweep), args.overrides, args.out, args.jobs, args.resume, args.device, args.dry_run
    try:
        with handling(_terminate, signal.SIGTERM):
            return run_sweep(*request, args.tensorboard, spread)[0]
    except _Terminated:
        console.show_remarks(["stopped by SIGTERM; --resume goes on with the runs that are not finished"])
        return SIGNALLED + signal.SIGTERM


class _Terminated(BaseException):
    """Like Ctrl-C, it ends the workers, writes the table and gives up the lock."""


def _terminate(*_: object) -> None:
    # A scheduler and a launcher may each send the signal.
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise _Terminated


def _on_ranks(args: argparse.Namespace, world: World) -> int:
    from runners.sweeps.ranks import SpreadWorkers, serve

    commands = world.of_all(args)
    if len({(each.sweep, tuple(each.overrides), each.out) for each in commands}) > 1:
        # A job script may give each of its tasks a sweep of its own.
        named = [each.out for each in commands if each.out is not None]
        if len(set(named)) < len(named):
            raise InputError("the ranks were given different sweeps for one --out; give all the same command")
        status = exit_status(lambda: _sweep(args))
        # Or a rank that is done would spin in MPI's ending until the last is.
        world.of_all(None)
        return status
    status, each = SUCCESS, commands[0].jobs or 1
    if world.rank == 0:
        with SpreadWorkers(world, each) as spread:
            status = exit_status(lambda: _sweep(args, spread))
    else:
        # A launcher passes these on to all ranks, and rank 0 answers them.
        with handling(lambda *_: None, signal.SIGINT, signal.SIGTERM):
            serve(world, each)
    return status


def _without_mpi(args: argparse.Namespace, reason: InputError) -> int:
    """Not refused, since each task may have a sweep of its own. The lock keeps the rest out of one folder."""
    if launched_as().rank == 0:
        console.show_remarks(warnings=[f"each process runs a whole sweep, as {reason}"])
    return _sweep(args)


@guarding_inputs()
def run_sweep(
    path: Path,
    overrides: Sequence[Override | str],
    out: Path | None,
    jobs: int | None,
    resume: bool,
    device: str,
    dry_run: bool = False,
    tensorboard: bool = False,
    spread: SpreadWorkers | None = None,
) -> tuple[int, Path | None]:
    """Returns the exit status, and the sweep's folder unless it is a dry run."""
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {jobs}")
    sweep, default_name = load_sweep(path, overrides), f"{path.stem}-sweep"
    chosen = None if dry_run else find_folder(out, default_name, resume)

    # Imported only now, so that bad input is answered at once.
    from runners.cli.watching import reporter_for
    from runners.studies.loading import load_study
    from runners.studies.tables import as_text, results_table
    from runners.studies.tuning import keep_chosen
    from runners.sweeps.checks import check_points, compare_host, records_of
    from runners.sweeps.jobs import workers_for

    reporter = reporter_for(tensorboard)
    if spread is not None:
        spread.check_shared(out or RESULTS)
    fingerprints, suitable_jobs = check_points(sweep, device)
    if spread is not None and spread.world.hosts > 1:
        spread.check_hosts(compare_host, path.absolute(), overrides, device, records_of(sweep, fingerprints))
    console.show_rows(_plan(sweep, spread))
    warnings = dict.fromkeys(warning for point in sweep.points for warning in profile_warnings(point.scenario))
    console.show_remarks(warnings=list(warnings)[:MOST_WARNINGS])
    notes = (note for point in sweep.points for note in fingerprints[point.folder_name].notes(point.scenario))
    console.show_remarks(list(dict.fromkeys(notes))[:MOST_WARNINGS])
    if dry_run:
        return SUCCESS, None
    folder = SweepFolder(chosen or new_folder(default_name), sweep, fingerprints)
    with folder.held():
        console.show_remarks(warnings=folder.check_resumable())
        try:
            jobs = min(jobs or suitable_jobs, len(sweep.points))
            with workers_for(sweep.points, jobs) if spread is None else nullcontext(spread) as workers:
                _run(sweep, folder, workers, device, reporter)
        finally:
            rows = folder.write_index()
        console.show_remarks(warnings=folder.mixed_files())
    statuses = Counter(row["status"] for row in rows)
    replayed = sum(bool(row.get("replayed_from")) for row in rows)
    study = keep_chosen(load_study([folder.path]))
    print(as_text(results_table(study)))
    console.show_remarks(warnings=[*_warnings_of_runs(study, warnings), *study.warnings])
    console.show_rows(
        {
            "runs": ", ".join(f"{count} {status}" for status, count in statuses.items())
            + (f"; {replayed} timed by replaying a tape" if replayed else ""),
            "results": str(folder.path),
            "figures": f"gossiplab plot {folder.path}" + " (--all shows every candidate)" * bool(sweep.tuning),
        }
    )
    # A candidate that diverges has only lost, but one that fails has not been judged.
    sound = all(run.outcome.status == "finished" for run in study.runs)
    # Falling short of the target is a result, as it is without tuning.
    if sweep.tuning and sweep.tuning.metric not in TO_TARGET:
        sound &= all(run.is_reference or run.outcome.details.get("chosen") != "false" for run in study.runs)
    return SUCCESS if sound and not statuses["failed"] else FAILURE, folder.path


def _warnings_of_runs(study: Study, shown: Container[str]) -> list[str]:
    """A run prints to its log, where nobody would look for a warning about the data."""
    first_to_warn: dict[str, str] = {}
    for run in study.runs:
        for warning in run.outcome.summary.get("warnings", ()):
            if warning not in shown:
                first_to_warn.setdefault(warning, run.outcome.folder.path.name)
    lines = [f"{warning} (first in {name})" for warning, name in first_to_warn.items()]
    more = len(lines) - MOST_WARNINGS
    return lines[:MOST_WARNINGS] + [f"{more} more warnings are in the report of `gossiplab plot`"] * (more > 0)


def _plan(sweep: Sweep, spread: SpreadWorkers | None) -> dict[str, str]:
    rows = {key: ", ".join(label for label in labels if label != NOT_SET) for key, labels in sweep.axes.items()}
    if sweep.tuning is not None:
        for key in sweep.tuning.keys:
            rows[key] += f" (tuned on {sweep.tuning.metric}{', where it applies' * (NOT_SET in sweep.axes[key])})"
    rows["runs"] = f"{len(sweep.points):,}"
    if spread is not None:
        hosts = spread.world.hosts
        rows["runs"] += f", {spread.count} at a time on {spread.world.size} ranks of {hosts} host{'s' * (hosts > 1)}"
    return rows


def _run(sweep: Sweep, folder: SweepFolder, workers: Workers, device: str, reporter: type[Reporter]) -> None:
    from runners.sweeps.jobs import run_points

    done = sum(map(folder.is_finished, sweep.points))
    folder.write_index()
    next_index = 0.0
    with console.Progress() as progress:
        progress.show(done, len(sweep.points))
        for point, error in run_points(sweep.points, folder, workers, device, reporter):
            if error is not None:
                folder.errors[point.folder_name] = error
                console.show_remarks(warnings=[f"{setting_label(point.labels)} failed: {error}"])
            done += 1
            progress.show(done, len(sweep.points))
            if (started := time.monotonic()) > next_index:
                folder.write_index()
                next_index = started + (time.monotonic() - started) / INDEXING_SHARE


if __name__ == "__main__":
    sys.exit(main())
