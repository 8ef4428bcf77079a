"""A study's results as a table: a row for each setting, with the mean over seeds and its confidence interval."""

import html
import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from runners.common.formatting import setting_label
from runners.common.metrics import BUSIEST, Metric
from runners.scenario.fingerprints import flat_settings
from runners.studies.outcomes import ALONE, COSTS_TO_TARGET, NOT_SET, REFERENCE, SEED, TO_TARGET
from runners.studies.study import GAP, NODES, TASK, Group, Study
from runners.studies.uncertainty import CONFIDENCE, can_tell_apart, half_width

if TYPE_CHECKING:
    import pandas as pd

PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
SPENT = "steps", "time_s", "bytes_sent", BUSIEST
COUNTS = "nodes", "steps", "messages_sent", "steps_to_target"
# Settings compete only where these are the same.
CONDITIONS = {TASK, NODES, "data", "network", "compute", "faults", "full_size", "stop", "backend"}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}", "\n": " ", PLUS_MINUS: r"$\pm$"}
    | {"\N{LESS-THAN OR EQUAL TO}": r"$\le$", "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$"}
    | {"\N{GREEK SMALL LETTER LAMDA}": r"$\lambda$"}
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
    best: Collection[tuple[int, int]] = ()
    """The row and the column of each cell that is marked."""

    @property
    def remarks(self) -> str:
        return " ".join(filter(None, [self.caption, *self.notes]))

    def lines(self, escape: Callable[[str], str], marked: str) -> list[list[str]]:
        """The header and the rows. `marked` has a place for a cell."""
        return [
            [(marked if (row, column) in self.best else "{}").format(escape(cell)) for column, cell in enumerate(line)]
            for row, line in enumerate([self.header, *self.rows], -1)
        ]


def results_table(study: Study, asked: Sequence[str] = (), by: Sequence[str] = ()) -> ResultsTable:
    """The `asked` numbers take the place of the headline metric. The keys `by` come first, and order the rows."""
    compared = list(dict.fromkeys([*by, *study.factors]))

    def places(group: Group) -> list[tuple[int, int]]:
        return [(study.place(key, group.labels[key]), study.axes[key].index(group.labels[key])) for key in by]

    groups = sorted(study.groups(by), key=places)
    graphs_differ = len({summary[GAP] for summary in study.with_references_apart().summaries}) > 1
    budgets = [cost for run in study.runs for cost in run.outcome.budget]
    # Without a target, the costs of a run that [stop] ended would look like those of one that it never did.
    stopped = study.target is None and any(summary.get("ended_by") for summary in study.summaries)
    were_cut = bool(budgets) or stopped or any(run.outcome.ended_early for run in study.runs)
    costs = [*["steps"] * were_cut, *(COSTS_TO_TARGET if study.target else ("time_s", "bytes_sent")), *budgets]
    numbers = list(dict.fromkeys([*["spectral_gap"] * graphs_differ, *(asked or study.headlines), *costs]))
    keys = [*compared, *study.tuned_keys]
    header = [*keys, *map(study.label_of, numbers)]
    rows = [
        [*map(group.cell, compared), *group.runs[0].tuned.values()] + [_cell(study, group, each) for each in numbers]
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
    contests = _contests(study, groups) if seeds > 1 else []
    best = [
        (winner, column)
        for column, number in enumerate(numbers, len(keys))
        # No setting is better for having been cut short sooner.
        if number not in (GAP, "nodes", *study.formulas, *SPENT * were_cut)
        for contest in contests
        if (winner := _best_row(study, contest, number)) is not None
    ]
    caption = [f"Mean over {seeds} seeds {PLUS_MINUS} its {CONFIDENCE:.0%} confidence interval."] * (seeds > 1)
    caption += ["The best is marked where a t-test tells it from the next."] * (seeds > 1 < len(groups))
    caption += [f"Target: {study.goal}."] * (study.target is not None)
    caption += ["Alone, a metric is the mean over the sites' own models."] * (ALONE in study.axes.get(REFERENCE, ()))
    caption += ["An unpaid run reports a mean that its messages could not have made."] * any(
        run.outcome.unpaid for run in study.runs
    )
    caption += ["A run that worsened ended far worse than it began."] * any(run.outcome.worsened for run in study.runs)
    return ResultsTable(
        header, rows, len(keys), " ".join(caption), [*study.notes, *filter(None, [study.budget_note])], best
    )


def _contests(study: Study, groups: list[Group]) -> list[dict[int, Group]]:
    """The rows that ran under the same conditions. Their records tell, as a case's name or a table's label does not."""
    records = {
        row: flat_settings(first.folder.read_fingerprint() or {}) | {"backend": first.summary["backend"]}
        for row, group in enumerate(groups)
        if (first := next((each for each in group.outcomes if each.summary), None))
    }
    # An earlier release recorded fewer keys.
    shared = [key for key in next(iter(records.values()), ()) if all(key in each for each in records.values())]
    keys = [key for key in shared if key not in study.tuned_keys and {key, key.partition(".")[0]} & CONDITIONS]
    contests: dict[str, dict[int, Group]] = defaultdict(dict)
    for row, record in records.items():
        contests[repr([record[key] for key in keys])][row] = groups[row]
    return list(contests.values())


def _best_row(study: Study, contest: dict[int, Group], number: str) -> int | None:
    """That with the best mean: if all its seeds have the number, and tell it from the next."""
    sign = 1 if study.definitions[number].direction == "min" else -1
    scores: dict[int, dict[str, float]] = {}
    for row, group in contest.items():
        pairs = zip(group.runs, group.competing_values(number), strict=True)
        if by_seed := {run.labels.get(SEED, ""): sign * value for run, value in pairs if not np.isnan(value)}:
            scores[row] = by_seed
    if len(scores) < 2:
        return None
    first, second, *_ = sorted(scores, key=lambda row: np.mean(list(scores[row].values())))
    is_whole = len(scores[first]) == len(contest[first].runs)
    is_visible = _cell(study, contest[first], number) != _cell(study, contest[second], number)
    return first if is_whole and is_visible and can_tell_apart(scores[first], scores[second]) else None


def _cell(study: Study, group: Group, number: str) -> str:
    metric, values = study.definitions[number], group.values(number) / study.divisor_of(number)
    known = values[~np.isnan(values)]
    finished = sum(run.outcome.status == "finished" for run in group.runs)
    if len(known) == 0:
        if group.runs[0].is_reference and number not in group.runs[0].outcome.numbers:
            return ""
        if (
            finished
            and number in TO_TARGET
            and "true" not in (each.details.get("reached_target") for each in group.outcomes)
        ):
            return "not reached"
        return "undefined" if finished and any(number in run.outcome.numbers for run in group.runs) else ""
    text = _format(known.mean(), known.mean(), number, metric)
    if len(known) > 1 and np.ptp(known) > 1e-9 * abs(known.mean()):
        text += f" {PLUS_MINUS} {_format(half_width(known), known.mean(), number, metric)}"
    return text + (f" ({len(known)} of {len(values)})" if len(known) < finished else "")


def _format(value: float, mean: float, number: str, metric: Metric) -> str:
    """With as many decimals as give the mean three or four digits."""
    if metric.vanishes or 0 < abs(mean) < 1e-3 or abs(mean) >= 1e9:
        return f"{value:.2e}" if value == mean else f"{value:.1e}"
    if mean == 0 or (number in COUNTS and mean == int(mean)):
        return f"{value:,.0f}"
    digits = 3 if number in ("spectral_gap", "time_s", "bytes_sent", BUSIEST, *TO_TARGET) else 4
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(mean))))}f}"


def as_values(labels: Sequence[str]) -> list[Any]:
    """A key's labels for a DataFrame: numbers or booleans if all were such, and else text, even a name like "007"."""
    known = [label for label in dict.fromkeys(labels) if label != NOT_SET]
    values = dict(zip(known, known, strict=True))
    with suppress(ValueError):
        parsed = {label: json.loads(label) for label in known}
        if all(isinstance(value, int | float) and setting_label(value) == label for label, value in parsed.items()):
            values = parsed
    return [values.get(label, math.nan) for label in labels]


def curves_table(study: Study) -> "pd.DataFrame":
    """A row for each evaluation of each run."""
    import pandas as pd

    runs = [run for run in study.runs if run.outcome.table]
    labels = [run.labels | run.tuned for run in runs]
    keys = pd.DataFrame({key: as_values([each[key] for each in labels]) for key in labels[0]}, index=range(len(runs)))
    keys["status"] = [run.outcome.verdict for run in runs]
    keys["folder"] = [str(run.outcome.folder.path) for run in runs]
    curves = pd.concat([pd.DataFrame(run.outcome.table) for run in runs], keys=range(len(runs))).droplevel(1)
    # Such as `gradient_norm`, which is both a key and a metric.
    keys = keys.rename(columns={name: f"{name}_setting" for name in curves})
    return keys.join(curves).reset_index(drop=True).astype({"step": int, "bytes_sent": int})


def as_text(table: ResultsTable) -> str:
    lines = table.lines(str, "*{}")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust if column < table.text_columns else str.rjust for column in range(len(widths))]
    text = [
        "  ".join(align(cell, width) for cell, align, width in zip(line, aligns, widths, strict=True)) for line in lines
    ]
    return "\n".join([*text, *filter(None, [table.remarks])]) + "\n"


def as_markdown(table: ResultsTable) -> str:
    header, *rows = table.lines(lambda cell: cell.translate(_MARKDOWN), "**{}**")
    rule = ["---" if column < table.text_columns else "---:" for column in range(len(header))]
    text = "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *rows])
    return text + (f"\n{table.remarks.translate(_MARKDOWN)}\n" if table.remarks else "")


def as_latex(table: ResultsTable) -> str:
    cells = table.lines(lambda cell: cell.translate(_LATEX), r"\textbf{{{}}}")
    header, *rows = (" & ".join(line) + r" \\" for line in cells)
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
        inner = "".join(f'<{tag} class="{kind}">{cell}</{tag}>' for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{inner}</tr>"

    header, *rows = table.lines(html.escape, "<strong>{}</strong>")
    body = "\n".join(line(row, "td") for row in rows)
    return f"<table><caption>{html.escape(table.remarks)}</caption>\n{line(header, 'th')}\n{body}</table>"
