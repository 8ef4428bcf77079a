"""The rules of the design that import-linter cannot hold."""

import ast
import re
from collections import Counter

from algorithms.registry import ALGORITHMS
from runners.tasks.registry import TASKS
from tests.support import ROOT

TREES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for package in ("netsim", "algorithms", "runners", "gossiplab")
    for path in (ROOT / package).rglob("*.py")
}


def test_no_type_name_is_defined_twice():
    def names(statement):
        if isinstance(statement, ast.ClassDef):
            return [statement.name]
        targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
        return [each.id for each in targets if isinstance(each, ast.Name) and re.match("[A-Z][a-z]", each.id)]

    counts = Counter(name for tree in TREES.values() for statement in tree.body for name in names(statement))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_general_layers_know_no_task_metric_or_method_by_name():
    particular = {*TASKS, *ALGORITHMS, *(metric for task in TASKS.values() for metric in task.metrics)}
    # The former is also a key of [network], and the latter a row of the topology command's plan.
    particular -= {"loss", "consensus"}
    found = [
        (path, node.value)
        for path, tree in TREES.items()
        if re.match("runners/(?!tasks|data)", path)
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in particular
    ]
    assert found == []
