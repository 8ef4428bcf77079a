"""Run a scenario on a simulated network, with all nodes in this process."""

import argparse
import sys

from runners.cli import SUCCESS, add_run_options, exit_status, new_parser
from runners.destination import Destination
from runners.devices import DeviceRequest
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("sim", __doc__)
    parser.add_argument("scenario", help="a TOML file, or the name of a bundled scenario such as ring_k8")
    add_run_options(parser)
    args = parser.parse_args(argv)
    return exit_status(lambda: _simulate(args))


def _simulate(args: argparse.Namespace) -> int:
    path = find_scenario(args.scenario)
    scenario = load_scenario(path, args.overrides)
    destination = Destination(args.out, f"{path.stem}-sim", args.overwrite)
    if not args.dry_run:
        destination.check()

    # Imported only now, so that bad input is answered at once.
    from runners.simulation import SimulatedRun

    run = SimulatedRun(scenario, DeviceRequest(args.device))
    run.show_plan()
    return SUCCESS if args.dry_run else run.train(destination.claim(), args.trace)


if __name__ == "__main__":
    sys.exit(main())
