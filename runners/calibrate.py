"""Measure, under mpirun, the network and a scenario's compute time, and write a profile for the simulator."""

from runners.cli.interrupts import hold_until_joined

if __name__ == "__main__":
    hold_until_joined()

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import (
    SUCCESS,
    add_device_option,
    add_output_option,
    add_scenario_argument,
    add_set_option,
    new_parser,
    run_on_ranks,
)
from runners.common.annotations import World
from runners.common.file_log import guarding_inputs, refuse_input
from runners.scenario.files import find_scenario
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.scenario.profile import profile_text
from runners.storage.saving import is_standard_output, save_text, writing
from runners.storage.toml_files import flatten
from runners.tasks.base import OtherRanks
from runners.tasks.devices import DeviceRequest

NETWORK_S, COMPUTE_S = 8.0, 8.0
MOST_ROWS_SHOWN = 8


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("calibrate", __doc__)
    add_scenario_argument(parser, "default")
    add_output_option(parser, "the profile to write", required=True)
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    add_set_option(parser)
    add_device_option(parser)
    return run_on_ranks(parser, argv, _calibrate)


@guarding_inputs()
def _calibrate(args: argparse.Namespace, world: World) -> int:
    leads = world.rank == 0
    with world.agreeing_on_input():
        path = find_scenario(args.scenario)
        # The scenario may already name the profile that is about to be made.
        scenario = load_scenario(path, [*args.overrides, "profile="], nodes=world.size)
        Fingerprints().meet(scenario)
        if leads:
            _check_output(args.output, args.overwrite, path)

    with world.agreeing_on_input():
        # Imported only now, so that bad input is answered at once.
        from runners.calibration.compute import measure_compute
        from runners.calibration.fitting import fit_network
        from runners.calibration.machine import describe_machine, machine_warnings, watching_for_others
        from runners.calibration.probes import Prober
        from runners.training.experiment import Experiment

        device, ranks = DeviceRequest(args.device, world.rank_on_host), range(world.rank, world.rank + 1)
        experiment = Experiment(scenario, device, ranks, others=OtherRanks(world.exchange))
        if leads:
            refuse_input(args.output)
    if leads:
        console.show_remarks(warnings=machine_warnings(world))
    with world.aborting_on_failure(), watching_for_others(world) as warnings:
        machine = describe_machine(world, experiment.task.device)
        prober = Prober(world)
        compute, scenario = measure_compute(experiment, world, prober, COMPUTE_S)
        tables = {"compute": compute}
        if world.size > 1:
            measured = fit_network(prober, NETWORK_S)
            tables = {"network": measured.network, "compute": compute | measured.message_costs}
            machine |= measured.rates
        prober.close()
    with world.agreeing_on_input():
        if leads:
            console.show_remarks(warnings=warnings)
            save_text(args.output, profile_text(tables, machine, scenario))
            coding = {"compression": scenario.compression.model_dump(mode="json", include={"speed"}, exclude_none=True)}
            console.show_rows(_rows(flatten(tables | coding | {"profile": args.output})))
    return SUCCESS


def _rows(keys: dict[str, Any]) -> dict[str, str]:
    rows = {}
    for key, value in keys.items():
        if not isinstance(value, list):
            rows[key] = str(value).lower() if isinstance(value, bool) else str(value)
        elif len(value) > MOST_ROWS_SHOWN:
            rows[key] = f"a table of {len(value)} by {len(value)}"
        else:
            rows |= {f"{key}.{rank}": " ".join(f"{cell:>9}" for cell in row) for rank, row in enumerate(value)}
    return rows


def _check_output(output: Path, overwrite: bool, scenario: Path) -> None:
    with writing(output):
        if output.is_dir():
            raise InputError(f"-o {output} is a folder; name a file, such as {output / 'profile.toml'}")
        if output.exists() and output.samefile(scenario):
            raise InputError(f"-o {output} is the scenario itself; a profile is a file of its own")
        refuse_input(output)
        if output.is_file() and not overwrite and not is_standard_output(output):
            raise InputError(f"-o {output} exists; choose another name, or add --overwrite")
        output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output if output.exists() and not output.is_file() else output.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {output}: its folder is not writable")


if __name__ == "__main__":
    sys.exit(main())
