"""Run a scenario on a simulated network, with all nodes in this process."""

import argparse
import sys

from netsim.backends.mpi.launch import launched_as
from runners.cli import console
from runners.cli.command import SUCCESS, add_run_options, destination_for, exit_status, new_parser
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario
from runners.tasks.devices import DeviceRequest
from runners.training.request import Request


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("sim", __doc__)
    parser.add_argument("scenario", help="a TOML file, or the name of a bundled scenario such as ring_k8")
    add_run_options(parser)
    args = parser.parse_args(argv)
    return exit_status(lambda: _simulate(args))


def _simulate(args: argparse.Namespace) -> int:
    _, rank, ranks = launched_as()
    # Not refused, since a job script may give each of its tasks a simulation of its own.
    if ranks > 1 and rank == 0:
        warning = f"each of the {ranks} ranks runs a whole simulation; for one node a rank, use `gossiplab real`"
        console.show_remarks([], [warning])
    path = find_scenario(args.scenario)
    with destination_for(args, path, "sim") as destination:
        to_resume = destination.check() if args.resume or not args.dry_run else None
        request = Request.of(lambda planned: load_scenario(path, args.overrides, planned_steps=planned), to_resume)
        if request is None:
            return SUCCESS

        # Imported only now, so that bad input is answered at once.
        from runners.training.simulated_run import SimulatedRun

        run = SimulatedRun(request, DeviceRequest(args.device))
        run.show_plan()
        return SUCCESS if args.dry_run else run.train(destination.claim(), args.trace)


if __name__ == "__main__":
    sys.exit(main())
