"""Draw figures, tables and a report from the folders of runs, or from that of a sweep."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import SUCCESS, add_output_option, command, new_parser
from runners.common.file_log import guarding_inputs, protect
from runners.storage.destination import new_folder
from runners.storage.results import RUN_FILES, SUMMARY, RunFolder
from runners.storage.saving import PICTURES, is_standard_output, save_text, writing
from runners.studies.outcomes import INDEX, NOT_SET, TABLE
from runners.studies.study import Study, load_study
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
        help="steps, time or mb for curves; or gap, a swept key or a column of sweep.csv",
    )
    parser.add_argument(
        "--y",
        action="append",
        default=[],
        help="a metric or a column of sweep.csv, several for a table; or a second swept key, for a map of the winner",
    )
    parser.add_argument("--by", action="append", default=[], metavar="KEY", help="a line for each value of this key")
    parser.add_argument(
        "--where", action="append", default=[], metavar="KEY=VALUE", help="only these runs; repeat it for more values"
    )
    parser.add_argument("--all", action="store_true", help="of a tuned sweep, every candidate and not only the chosen")
    args = parser.parse_args(argv)

    for path in plot_folders(args.folders, args.output, args.x, args.y, args.by, args.where, args.all):
        if not is_standard_output(path):
            print(path, flush=True)
    return SUCCESS


def plot_folders(
    folders: list[Path],
    output: Path | None,
    xs: list[str],
    ys: list[str],
    by: list[str],
    where: list[str],
    all_candidates: bool = False,
) -> Iterator[Path]:
    """Yields each file as it has been written."""
    suffix = output.suffix.lower() if output and not output.is_dir() else ""
    if suffix not in ("", *PICTURES, *TABLES, REPORT):
        raise InputError(f"-o {output}: end it in {', '.join([*PICTURES, *TABLES, REPORT])}, or name a folder")
    if output and suffix and output.name in RUN_FILES and (output.parent / RUN_FILES[0]).exists():
        raise InputError(f"-o {output} would overwrite a run's own file; choose another name")
    if xs and suffix in TABLES:
        raise InputError(f"--x {xs[0]}: a table has no axis; choose its columns with --y, or order its rows with --by")
    study = load_study(folders)
    ys = [name for names in ys for name in ([names] if names in study.numbers else names.split(","))]
    if len(xs) > 1 or (len(ys) > 1 and suffix not in TABLES):
        raise InputError("a figure has one --x and one --y; only a table (-o table.md) takes several --y")
    x, y = next(iter(xs), None), next(iter(ys), None)
    console.show_remarks(warnings=study.warnings)
    for folder in folders:
        runs = [RunFolder(path.parent) for path in folder.glob(f"*/{SUMMARY}")] if (folder / INDEX).exists() else []
        protect([folder / INDEX, folder / TABLE, *(path for run in [RunFolder(folder), *runs] for path in run.files())])
    wanted = _conditions(study, where)
    by = [study.key(name, "--by") for names in by for name in names.split(",")]
    along = [study.key(name, option) for name, option in [(x, "--x"), (y, "--y")] if name and _is_tuned(study, name)]
    if all_candidates and study.tuning is None:
        raise InputError(f"--all: {folders[0]} is no sweep with a [tune] table, so all its runs are shown; remove it")
    study = study if all_candidates else study.chosen(compared=[*wanted, *by, *along])
    for key, labels in ({key: [each for each in study.axes[key] if each != NOT_SET] for key in along} | wanted).items():
        study = study.where(key, labels)
    if not study.summaries:
        raise InputError(f"{folders[0]} holds no finished run to plot")
    # On a map, --y is a key, which the table has a column for already.
    asked = [study.number(name, "--y") for name in ys if not x or name in study.numbers or not study.has_key(name)]
    table = results_table(study, asked, by)
    charts = []
    if suffix not in TABLES:
        # A table alone does not wait for matplotlib.
        from runners.plotting.choosing import chosen_chart, sensible_charts
        from runners.plotting.report import render_report

        charts = [chosen_chart(study, x, y, by)] if x or y or suffix in PICTURES else sensible_charts(study, by)

    output = output or (folders[0] / "figures" if len(folders) == 1 else new_folder("figures"))
    with writing(output):
        (output.parent if suffix else output).mkdir(parents=True, exist_ok=True)
    paths, by_name = [output], _by_file_name(charts)
    if not suffix:
        paths = [output / f"{name}{picture}" for name in by_name for picture in (".png", ".pdf")]
        paths += [output / name for name in ("table.md", "table.tex", "report.html")]
    for path in paths:
        if path.suffix.lower() in PICTURES:
            (charts[0] if suffix else by_name[path.stem]).draw(path)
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


def _is_tuned(study: Study, name: str) -> bool:
    return study.tuning is not None and any(name in (key, *key.split(".")) for key in study.tuning.keys)


def _conditions(study: Study, conditions: list[str]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, label = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition}: expected KEY=VALUE, such as topology.kind=ring")
        wanted.setdefault(study.key(name.strip(), "--where"), []).append(label.strip())
    return wanted


if __name__ == "__main__":
    sys.exit(main())
