"""A number of a run that is a formula of its others, such as 1/(1 - lambda). The text is parsed, and never run."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from netsim.errors import InputError, suggest
from runners.common.metrics import Metric, Metrics
from runners.studies.study import GAP, SHORT_NAMES, Study

LAMBDA, MEAN = "\N{GREEK SMALL LETTER LAMDA}", "mean"
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"sqrt": np.sqrt, "log": np.log}
LONGEST = 100
GRAMMAR = f"a formula has up to {LONGEST} characters: numbers, columns, lambda, + - * / ^, sqrt(), log() and {MEAN}()"


def is_formula(text: str) -> bool:
    return re.search(rf"[-+*/^(]|^(lambda|{LAMBDA})$", text) is not None


def with_formula(study: Study, text: str, option: str) -> Study:
    """Each run gets a number of that name, or None where the formula is undefined."""
    written = re.sub(r"\blambda\b", LAMBDA, text.strip())
    metric, columns = Metric(written.replace("_", " "), "min"), {key for run in study.runs for key in run.outcome.table}
    runs, numbers = [], study.numbers
    try:
        if len(text) > LONGEST:
            raise SyntaxError
        tree = ast.parse(written.replace("^", "**"), mode="eval").body
        for run in study.runs:
            with np.errstate(all="ignore"):
                curves = _known(columns, run.outcome.compared_curves)
                value = float(_value(tree, _known(numbers, run.outcome.compared), curves))
            more = {text: value if np.isfinite(value) else None}
            metrics = Metrics(run.outcome.metrics | {text: metric})
            runs.append(replace(run, outcome=replace(run.outcome, numbers=run.outcome.numbers | more, metrics=metrics)))
    except InputError as error:
        raise InputError(f"{option} {text}: {error}") from None
    except (SyntaxError, ValueError):
        raise InputError(f"{option} {text[:LONGEST]}: {GRAMMAR}") from None
    return replace(study, runs=runs, formulas=(*study.formulas, text))


def _known(names: Collection[str], values: Mapping[str, Any]) -> dict[str, Any]:
    known = {name: np.asarray(values.get(name), dtype=float) for name in names}
    known = {short: known[name] for short, name in SHORT_NAMES.items() if name in known} | known
    # Unlike the column, the short name says in which unit it counts.
    known |= {"mb": known["bytes_sent"] / 1e6} if "bytes_sent" in known else {}
    return known | ({LAMBDA: 1 - known[GAP]} if GAP in known else {})


def _value(node: ast.expr, known: Mapping[str, Any], curves: Mapping[str, Any]) -> Any:
    """Within `mean`, a name stands for its column of metrics.csv."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name):
            if name not in known:
                raise InputError(f"these runs have no number called {name}; {suggest(name, known)}")
            return known[name]
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](_value(left, known, curves), _value(right, known, curves))
        case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](_value(operand, known, curves))
        case ast.Call(ast.Name(id=name), [argument], []) if name in FUNCTIONS:
            return FUNCTIONS[name](_value(argument, known, curves))
        case ast.Call(ast.Name(id=name), [argument], []) if name == MEAN:
            return np.mean(_value(argument, {**known, **curves}, curves))
    raise SyntaxError
