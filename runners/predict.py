"""Score a file with a finished run's model, prepared just as its training data were."""

import sys
from pathlib import Path
from typing import Any

from netsim.errors import InputError, first_few
from runners.cli import console
from runners.cli.command import SUCCESS, add_device_option, add_output_option, command, new_parser
from runners.common.file_log import guarding_inputs, protect, refuse_input
from runners.scenario.files import parse_overrides
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import Draft
from runners.storage.results import SCENARIO, RunFolder
from runners.storage.saving import is_standard_output, save_csv, with_its_folder, write_csv
from runners.storage.toml_files import read_toml
from runners.tasks.base import Prediction
from runners.tasks.devices import DeviceRequest
from runners.tasks.registry import task_of

# What a run's training read need not exist any more.
NOT_NEEDED = "topology", "network", "data", "model.start_from", "algorithm", "compression", "faults"


@command
@guarding_inputs()
def main(argv: list[str] | None) -> int:
    parser = new_parser("predict", __doc__)
    parser.add_argument("run", type=Path, metavar="DIR", help="a run's result folder")
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="the file or image folder to score; labels are optional"
    )
    add_output_option(parser, "the CSV file to write (default: print it)")
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="each row's K best classes (default: 1) or labels (default: 5); with one score a row, the K highest rows",
    )
    add_device_option(parser)
    args = parser.parse_args(argv)

    if args.output is not None and args.output.is_dir():
        raise InputError(f"-o {args.output} is a folder; name a file, such as {args.output / 'scores.csv'}")
    protect([args.data, *RunFolder(args.run).files()])
    if args.output is not None:
        refuse_input(args.output)
    prediction = predict(run := RunFolder(args.run), args.data, args.top, DeviceRequest(args.device))
    console.show_remarks(prediction.notes)
    metrics = task_of(run, run.read_summary()).metrics.rows(prediction.metrics)
    if args.output is None:
        write_csv(prediction.rows, sys.stdout)
        console.show_rows(metrics, file=sys.stderr)
    else:
        save_csv(with_its_folder(args.output), prediction.rows)
        aside = sys.stderr if is_standard_output(args.output) else None
        console.show_rows(metrics | {"predictions": str(args.output)}, file=aside)
    return SUCCESS


def predict(run: RunFolder, data: Any, top: int | None, device: DeviceRequest) -> Prediction:
    """`data` is a file, or an object for a task that takes one."""
    task = task_of(run, run.read_summary())
    if isinstance(data, Path) and not data.exists():
        raise InputError(f"{data} does not exist")
    if top is not None and top < 1:
        raise InputError(f"--top must be 1 or more, not {top}")
    removals = parse_overrides(f"{key}=" for key in NOT_NEEDED if key not in task.predicts_with)
    scenario = Draft(run.path / SCENARIO, read_toml(run.path / SCENARIO), removals, predicting=True).check()
    prediction = scenario.definition.predict(run, scenario.task_settings(device), data, top)
    if edited := Fingerprints().edited_code(run.read_fingerprint() or {}, scenario, ["task", "model.name"]):
        prediction.notes.append(f"{first_few(edited)} changed after the run, so this may not be the trained model")
    return prediction


if __name__ == "__main__":
    sys.exit(main())
