"""Draw figures, tables and a report from the folders of runs, or from that of a sweep."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import SUCCESS, add_output_option, command, new_parser
from runners.common.file_log import guarding_inputs, protect
from runners.scenario.stopping import Budget
from runners.storage.destination import new_folder
from runners.storage.results import RUN_FILES, SUMMARY, RunFolder
from runners.storage.run_inputs import spare_runs
from runners.storage.saving import PICTURES, is_standard_output, save_text, writing
from runners.studies.appearance import OF_SEVERAL_FIGURES, OF_TABLES, Appearance
from runners.studies.outcomes import INDEX, TABLE
from runners.studies.selection import Query, select
from runners.studies.tables import as_latex, as_markdown, results_table

if TYPE_CHECKING:
    from runners.plotting.choosing import Chart

LONGEST_NAME = 120
TABLES = {".md": as_markdown, ".tex": as_latex}
REPORT = ".html"


@command
@guarding_inputs()
def main(argv: list[str] | None) -> int:
    parser = new_parser("plot", __doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    add_output_option(
        parser,
        "one figure (.png, .pdf, .svg), the table (.md, .tex) or the report (.html). Without a suffix, or if "
        "left out, a folder with all of them",
    )
    parser.add_argument(
        "--x",
        action="append",
        default=[],
        help="steps, time, mb or busiest for curves; or a key that varies, gap, a column of sweep.csv or a formula "
        "such as '1/(1 - lambda)'",
    )
    parser.add_argument(
        "--y",
        action="append",
        default=[],
        help="a metric, a column of sweep.csv or a formula, several for a table; or a second key, for a map of the "
        "winner",
    )
    parser.add_argument("--by", action="append", default=[], metavar="KEY", help="a line for each value of this key")
    parser.add_argument(
        "--where", action="append", default=[], metavar="KEY=VALUE", help="only these runs; repeat it for more values"
    )
    parser.add_argument("--all", action="store_true", help="of a tuned sweep, every candidate and not only the chosen")
    parser.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="compare the runs as they were within time='90 s', bytes='50 MB' or busiest_bytes='5 MB'",
    )
    _add_appearance_options(parser)
    args = parser.parse_args(argv)

    given = {name: value for name in Appearance.model_fields if (value := getattr(args, name)) is not None}
    appearance = Appearance.checked("plot", given | {name: dict(given.get(name, ())) for name in ("labels", "colors")})
    budget = Budget.checked(
        "--budget", {key.strip(): value for key, _, value in (each.partition("=") for each in args.budget)}
    )
    query = Query(args.folders, args.x, args.y, args.by, args.where, args.all, appearance, budget)
    for path in plot_folders(query, args.output):
        if not is_standard_output(path):
            print(path, flush=True)
    return SUCCESS


def _add_appearance_options(parser: argparse.ArgumentParser) -> None:
    def limit(text: str) -> float | None:
        return None if text == "auto" else float(text)

    add = parser.add_argument_group("appearance", "A NAME is a setting as a legend writes it.").add_argument
    add("--label", dest="labels", action="append", nargs=2, metavar=("NAME", "TEXT"), help="call a setting so")
    add("--order", action="append", metavar="NAME", help="put this setting first; repeat it for the next")
    add("--color", dest="colors", action="append", nargs=2, metavar=("NAME", "COLOR"), help="such as red or '#0072B2'")
    add("--title", metavar="TEXT", help="the figure's title; '' for none")
    for axis in "xy":
        add(f"--{axis}label", metavar="TEXT", help=f"the label of the {axis} axis")
        add(f"--{axis}lim", nargs=2, type=limit, metavar=("LOW", "HIGH"), help="its limits, of which one may be auto")
        add(f"--{axis}scale", choices=("linear", "log"), help="its scale")
    add("--smooth", type=int, metavar="N", help="average each point of a curve with the N before and after it")
    add("--size", nargs=2, type=float, metavar=("WIDTH", "HEIGHT"), help="in inches, with the title and the legend")


def plot_folders(query: Query, output: Path | None) -> Iterator[Path]:
    """Yields each file as it has been written."""
    folders, suffix = query.folders, output.suffix.lower() if output and not output.is_dir() else ""
    if suffix not in ("", *PICTURES, *TABLES, REPORT):
        raise InputError(f"-o {output}: end it in {', '.join([*PICTURES, *TABLES, REPORT])}, or name a folder")
    if output and suffix and output.name in RUN_FILES and (output.parent / RUN_FILES[0]).exists():
        raise InputError(f"-o {output} would overwrite a run's own file; choose another name")
    if query.xs and suffix in TABLES:
        raise InputError(
            f"--x {query.xs[0]}: a table has no axis; choose its columns with --y, or order its rows with --by"
        )
    study, x, ys, by = select(query)
    console.show_remarks(warnings=study.warnings)
    for folder in folders:
        runs = [RunFolder(path.parent) for path in folder.glob(f"*/{SUMMARY}")] if (folder / INDEX).exists() else []
        protect([folder / INDEX, folder / TABLE, *(path for run in [RunFolder(folder), *runs] for path in run.files())])
        spare_runs(output, [RunFolder(folder), *runs])
    charts = []
    if suffix in TABLES:
        query.appearance.allow_only(OF_TABLES, "a table has none; remove it")
    else:
        # A table alone does not wait for matplotlib.
        from runners.plotting.choosing import chosen_chart, sensible_charts
        from runners.plotting.report import render_report
        from runners.plotting.style import save

        if x or ys or suffix in PICTURES:
            charts = [chosen_chart(study, x, ys, by)]
        else:
            query.appearance.allow_only(OF_SEVERAL_FIGURES, "it suits one figure; choose that with --x, --y or -o")
            charts = sensible_charts(study, by)
    # On a map, --y is a key, which the table has a column for already.
    asked = [study.number(name, "--y") for name in ys if not x or name in study.numbers or not study.has_key(name)]
    table = results_table(study, asked, by)

    output = output or (folders[0] / "figures" if len(folders) == 1 else new_folder("figures"))
    with writing(output):
        (output.parent if suffix else output).mkdir(parents=True, exist_ok=True)
    paths, by_name = [output], _by_file_name(charts)
    if not suffix:
        paths = [output / f"{name}{picture}" for name in by_name for picture in (".png", ".pdf")]
        paths += [output / name for name in ("table.md", "table.tex", "report.html")]
    for path in paths:
        if path.suffix.lower() in PICTURES:
            save((charts[0] if suffix else by_name[path.stem]).draw(), path)
        else:
            table_format = TABLES.get(path.suffix.lower())
            text = table_format(table) if table_format else render_report(study, charts, table)
            save_text(path, text)
        yield path


def _by_file_name(charts: list["Chart"]) -> dict[str, "Chart"]:
    """A chart is named after a metric, which a user may have called anything."""
    by_name: dict[str, Chart] = {}
    for number, chart in enumerate(charts):
        name = re.sub(r"[^\w-]", "_", chart.name)[:LONGEST_NAME]
        by_name[f"{name}_{number}" if name in by_name else name] = chart
    return by_name


if __name__ == "__main__":
    sys.exit(main())
