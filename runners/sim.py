"""Run a scenario on a simulated network, with all nodes in this process."""

import argparse
import sys

from runners import console
from runners.cli import SUCCESS, add_run_options, exit_status, new_parser
from runners.devices import DeviceRequest
from runners.results import Destination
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
    from netsim.backends.simulated import Simulation
    from runners.experiment import Experiment
    from runners.loop import train
    from runners.recorder import Recorder

    experiment = Experiment(scenario, DeviceRequest(args.device), nodes_here=scenario.topology.nodes)
    setting = {"backend": "simulator", "device": experiment.workload.device}
    console.show_plan(experiment, setting)
    if args.dry_run:
        return SUCCESS
    mixing, seed = experiment.mixing, scenario.seed
    backend = Simulation(mixing, scenario.network.graph(mixing, seed), scenario.compute.processors(mixing.size, seed))
    recorder = Recorder(experiment, destination.claim(), backend.name, versions={})
    train(experiment, backend, recorder)
    return recorder.finish()


if __name__ == "__main__":
    sys.exit(main())
