"""Score a file with a finished run's model, prepared just as its training data were."""

import sys
from pathlib import Path

from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import SUCCESS, add_device_option, add_output_option, command, new_parser
from runners.scenario.loading import load_scenario
from runners.storage.results import RUN_FILES, SCENARIO, RunFolder
from runners.storage.saving import save_csv, with_its_folder, write_csv
from runners.tasks.base import Prediction
from runners.tasks.devices import DeviceRequest
from runners.tasks.registry import task_of

# The run's training data, graph files and first weights, and mostly its algorithm, need not exist any more.
NOT_NEEDED = ["topology=", "network=", "data=", "model.start_from=", "compression=", "faults="]


@command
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

    inputs = [path.resolve() for path in (args.data, *(args.run / name for name in RUN_FILES))]
    if args.output is not None and args.output.resolve() in inputs:
        raise InputError(f"-o {args.output} would overwrite the data or the run; choose another file")
    prediction = predict(run := RunFolder(args.run), args.data, args.top, DeviceRequest(args.device))
    console.show_remarks(prediction.notes)
    metrics = task_of(run, run.read_summary()).metrics.rows(prediction.metrics)
    if args.output is None:
        write_csv(prediction.rows, sys.stdout)
        console.show_rows(metrics, file=sys.stderr)
    else:
        save_csv(with_its_folder(args.output), prediction.rows)
        console.show_rows(metrics | {"predictions": str(args.output)})
    return SUCCESS


def predict(run: RunFolder, data: Path, top: int | None, device: DeviceRequest) -> Prediction:
    task = task_of(run, run.read_summary())
    if not data.exists():
        raise InputError(f"{data} does not exist")
    if top is not None and top < 1:
        raise InputError(f"--top must be 1 or more, not {top}")
    scenario = load_scenario(run.path / SCENARIO, NOT_NEEDED + ["algorithm="] * (not task.predicts_with_method))
    return scenario.definition.predict(run, scenario.task_settings(device), data, top)


if __name__ == "__main__":
    sys.exit(main())
