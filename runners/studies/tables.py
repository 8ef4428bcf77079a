"""A study's results as a table: a row for each setting, with the mean and spread over seeds."""

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runners.common.metrics import Metric
from runners.studies.outcomes import COSTS_TO_TARGET
from runners.studies.study import Group, Study

PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
COUNTS = "nodes", "steps", "messages_sent", "steps_to_target"
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}", "\n": " ", PLUS_MINUS: r"$\pm$"}
    | {"\N{LESS-THAN OR EQUAL TO}": r"$\le$", "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$"}
)
_MARKDOWN = str.maketrans({character: "\\" + character for character in "\\`*_[]<>|$&~"} | {"\n": " "})


class ResultsTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """The first so many are aligned left."""
    caption: str
    notes: Sequence[str] = ()
    """What must stay with the numbers, even where the caption is the user's to write."""

    @property
    def remarks(self) -> str:
        return " ".join(filter(None, [self.caption, *self.notes]))


def results_table(study: Study, asked: Sequence[str] = (), by: Sequence[str] = ()) -> ResultsTable:
    """The `asked` numbers take the place of the headline metric. The keys `by` come first, and order the rows."""
    compared = list(dict.fromkeys([*by, *study.factors]))
    groups = sorted(study.groups(by), key=lambda group: [study.axes[key].index(group.labels[key]) for key in by])
    graphs_differ = len({summary["spectral_gap"] for summary in study.summaries}) > 1
    costs = COSTS_TO_TARGET if study.target else ("time_s", "bytes_sent")
    numbers = list(dict.fromkeys([*["spectral_gap"] * graphs_differ, *(asked or study.headlines), *costs]))
    keys = [*compared, *study.tuned_keys]
    header = [*keys, *map(study.label_of, numbers)]
    rows = [
        [*(group.labels[key] for key in compared), *group.runs[0].tuned.values()]
        + [_cell(study, group, each) for each in numbers]
        for group in groups
    ]
    if set(study.tuning.keys if study.tuning else ()) & set(study.factors):
        header.append("chosen")
        for row, group in zip(rows, groups, strict=True):
            row.append("yes" * (group.runs[0].outcome.details["chosen"] == "true"))
    if any(group.trouble() for group in groups):
        header.append("runs")
        for row, group in zip(rows, groups, strict=True):
            row.append(group.trouble())
    seeds = max(len(group.runs) for group in groups)
    caption = [f"Mean {PLUS_MINUS} standard deviation over {seeds} seeds."] * (seeds > 1)
    caption += [f"Target: {study.goal}."] * (study.target is not None)
    caption += ["A run that worsened ended far worse than it began."] * any(run.outcome.worsened for run in study.runs)
    return ResultsTable(header, rows, len(keys), " ".join(caption), study.notes)


def _cell(study: Study, group: Group, number: str) -> str:
    metric, values = study.definitions[number], group.values(number) / study.divisor_of(number)
    known = values[~np.isnan(values)]
    finished = sum(run.outcome.status == "finished" for run in group.runs)
    if len(known) == 0:
        if finished and number in COSTS_TO_TARGET:
            return "not reached"
        return "undefined" if finished and any(number in run.outcome.numbers for run in group.runs) else ""
    text = _format(known.mean(), known.mean(), number, metric)
    if len(known) > 1 and np.ptp(known) > 1e-9 * abs(known.mean()):
        text += f" {PLUS_MINUS} {_format(known.std(ddof=1), known.mean(), number, metric)}"
    return text + (f" ({len(known)} of {len(values)})" if len(known) < finished else "")


def _format(value: float, mean: float, number: str, metric: Metric) -> str:
    """With as many decimals as give the mean three or four digits."""
    if metric.vanishes or 0 < abs(mean) < 1e-3 or abs(mean) >= 1e9:
        return f"{value:.2e}" if value == mean else f"{value:.1e}"
    if mean == 0 or (number in COUNTS and value == mean == int(mean)):
        return f"{value:,.0f}"
    digits = 3 if number in ("spectral_gap", "time_s", "bytes_sent", *COSTS_TO_TARGET) else 4
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(mean))))}f}"


def as_text(table: ResultsTable) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust if column < table.text_columns else str.rjust for column in range(len(widths))]
    text = [
        "  ".join(align(cell, width) for cell, align, width in zip(line, aligns, widths, strict=True)) for line in lines
    ]
    return "\n".join([*text, *filter(None, [table.remarks])]) + "\n"


def as_markdown(table: ResultsTable) -> str:
    header, *rows = ([cell.translate(_MARKDOWN) for cell in line] for line in [table.header, *table.rows])
    rule = ["---" if column < table.text_columns else "---:" for column in range(len(header))]
    text = "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *rows])
    return text + (f"\n{table.remarks.translate(_MARKDOWN)}\n" if table.remarks else "")


def as_latex(table: ResultsTable) -> str:
    header, *rows = (
        " & ".join(cell.translate(_LATEX) for cell in line) + r" \\" for line in [table.header, *table.rows]
    )
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    comment = rf"% Needs \usepackage{{booktabs}}. {table.caption.translate(_LATEX)}".rstrip()
    lines = [comment, rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    lines += [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {note.translate(_LATEX)}}} \\" for note in table.notes
    ]
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


def as_html(table: ResultsTable) -> str:
    def line(cells: list[str], tag: str) -> str:
        kinds = ["text" if column < table.text_columns else "number" for column in range(len(cells))]
        inner = "".join(
            f'<{tag} class="{kind}">{html.escape(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{inner}</tr>"

    body = "\n".join(line(row, "td") for row in table.rows)
    return f"<table><caption>{html.escape(table.remarks)}</caption>\n{line(table.header, 'th')}\n{body}</table>"
