"""Run a scenario under mpirun, one node a rank, with real messages."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import time
from typing import TYPE_CHECKING

from netsim.backends.mpi.launch import join, launched_as
from netsim.errors import InputError
from runners import console
from runners.cli import BAD_INPUT, SUCCESS, add_run_options, exit_status, new_parser
from runners.destination import Destination
from runners.devices import DeviceRequest
from runners.scenario.files import BUNDLED, find_scenario
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World

# A launcher may kill all processes when one fails, so the silent ones give the first time to speak.
FIRST_WORD_S = 2.0


def main(argv: list[str] | None = None) -> int:
    try:
        world = join()
    except InputError as error:
        if launched_as()[1] == 0:
            _parse(argv, speak=True)
            console.show_error(str(error))
        else:
            time.sleep(FIRST_WORD_S)
        return BAD_INPUT
    args = _parse(argv, speak=world.rank == 0)
    return exit_status(lambda: _run(args, world), speak=world.rank == 0)


def _parse(argv: list[str] | None, speak: bool) -> argparse.Namespace:
    parser = new_parser("real", __doc__)
    parser.add_argument(
        "scenario", nargs="?", help="a TOML file or a bundled scenario's name (default: all keys at their defaults)"
    )
    add_run_options(parser)
    if speak:
        return parser.parse_args(argv)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return parser.parse_args(argv)


def _run(args: argparse.Namespace, world: World) -> int:
    leads = world.rank == 0
    with world.agreeing_on_input():
        path = find_scenario(args.scenario) if args.scenario else BUNDLED / "default.toml"
        scenario = load_scenario(path, args.overrides, nodes=world.size)
        destination = Destination(args.out, f"{path.stem}-mpi", args.overwrite)
        if not args.dry_run:
            _check_size(scenario, str(path), world.size)
            if leads:
                destination.check()

    with world.agreeing_on_input():
        # Imported only now, so that bad input is answered at once.
        from netsim.backends.mpi.backend import MpiBackend
        from netsim.backends.mpi.wire import Wire
        from runners.accounting import spans_to_keep
        from runners.experiment import Experiment
        from runners.loop import train
        from runners.recorder import Recorder

        experiment = Experiment(scenario, DeviceRequest(args.device, world.rank_on_host), nodes_here=1)
    device = experiment.workload.device
    staged = device != "cpu" and not world.cuda_aware
    recorder = None
    with world.agreeing_on_input():
        if leads:
            console.show_plan(experiment, _describe_setting(world, device, staged))
            if not args.dry_run:
                about = {"backend": MpiBackend.name, "mpi_library": world.library}
                recorder = Recorder(experiment, destination.claim(), about)
    if args.dry_run:
        return SUCCESS
    with world.aborting_on_failure():
        backend = MpiBackend(world, experiment.mixing, Wire(device, staged), spans_to_keep(args.trace, world.size))
        train(experiment, backend, recorder)
    return SUCCESS if recorder is None else recorder.finish(backend.account())


def _check_size(scenario: Scenario, source: str, ranks: int) -> None:
    if (nodes := scenario.topology.nodes) != ranks:
        raise InputError(
            f"{source} has {nodes} nodes, but MPI started {ranks} rank{'s' * (ranks != 1)}. "
            f"Run it with `mpirun -n {nodes}`, or add `--set topology.nodes={ranks}`."
        )


def _describe_setting(world: World, device: str, staged: bool) -> dict[str, str]:
    crowding = ", more than there are cores, so times say little" if world.oversubscribed else ""
    if device != "cpu":
        device += " on rank 0, sent through " + ("pinned host memory" if staged else "CUDA-aware MPI")
    return {"backend": f"{world.library}, {world.size} rank{'s' * (world.size != 1)}{crowding}", "device": device}


if __name__ == "__main__":
    sys.exit(main())
