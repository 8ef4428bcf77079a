"""Run a scenario under mpirun, one node a rank, with real messages."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from netsim.errors import InputError
from netsim.units import TIME
from runners.cli.command import SUCCESS, add_run_options, destination_for, new_parser
from runners.cli.ranks import run_on_ranks
from runners.scenario.files import BUNDLED, find_scenario
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.training.real_run import PATIENCE_S, RealRun, fitting_the_world

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("real", __doc__)
    parser.add_argument(
        "scenario", nargs="?", help="a TOML file or a bundled scenario's name (default: all keys at their defaults)"
    )
    add_run_options(parser)
    parser.add_argument(
        "--stall-after",
        default=PATIENCE_S.text,
        metavar="TIME",
        help=f"how long a rank waits before it says for whom (default: {PATIENCE_S.text})",
    )
    return run_on_ranks(parser, argv, _run)


def _run(args: argparse.Namespace, world: World) -> int:
    with world.agreeing_on_input():
        path = find_scenario(args.scenario) if args.scenario else BUNDLED / "default.toml"
        patience_s = _patience(args.stall_after)

    def load(planned_steps: int | None) -> Scenario:
        scenario = load_scenario(path, args.overrides, world.size, planned_steps)
        return scenario if args.dry_run else fitting_the_world(scenario, str(path), world.size)

    with destination_for(args, path, "mpi") as destination:
        run = RealRun.prepare(world, load, destination if args.resume or not args.dry_run else None, args.device)
        if run is None:
            return SUCCESS
        run.show_plan()
        return SUCCESS if args.dry_run else run.train(destination, args.trace, patience_s)


def _patience(written: str) -> float:
    try:
        return TIME.parse(written)
    except ValueError as error:
        raise InputError(f"--stall-after: {error}") from None


if __name__ == "__main__":
    sys.exit(main())
