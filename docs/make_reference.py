"""Writes the reference of scenario keys from the classes that check them: python docs/make_reference.py [FILE]"""

# ruff: noqa: E402
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from netsim.options import Choice, Options

# Reading the fields' docstrings parses each class's source, so it is left off where a run starts.
Options.model_config["use_attribute_docstrings"] = Choice.model_config["use_attribute_docstrings"] = True

from algorithms.auprc.method import ApMethod
from algorithms.descent import Descent
from algorithms.multilabel.dealing import DealtMethod
from netsim.topologies import Topology
from runners.scenario.schema import MENUS, TABLES, Scenario
from runners.studies.outcomes import Criterion, Target
from runners.tasks.modules.models import Model, UserModel
from runners.tasks.registry import TASKS

PAGE = Path(__file__).parent / "reference/scenario-keys.md"
INTRODUCTION = """\
This page lists every key of a [scenario](scenarios.md), table by table. A default that depends on other settings is
given in the key's description. `python docs/make_reference.py` generates the page from the code.

In the formulas, K is the number of nodes, W the mixing matrix, x a node's model, g its gradient, eta the learning rate
and t the step. The AUPRC methods have [further symbols](../explanation/auprc.md#the-objective). In the
[low-communication methods](algorithms.md#low-communication-methods), z is the shared model and v its momentum."""
# Where a menu's default does not hold.
EXCEPTIONS = {
    "model": ", but `transformer` for the `language` task and `task` for a task of your own",
    "algorithm": ", unless the scenario's `task` [needs another method](tasks.md)",
    "compression": ", unless [the method has its own](algorithms.md)",
}
# Keys that several choices share are listed once, under these headings.
FAMILIES: dict[str, dict[type[Options], str]] = {
    "topology": {Topology: "Every topology"},
    "model": {Model: "Every model"},
    "algorithm": {
        Descent: "Every gradient method",
        ApMethod: "Every AUPRC method",
        DealtMethod: "Every method that distributes labels, trees or clusters",
    },
}


def default_of(options: type[Options], key: str) -> str:
    default = options.model_fields[key].default
    if default is None or options.model_fields[key].is_required():
        return ""
    return f"`{json.dumps(getattr(default, 'text', default))}`"


def meaning_of(options: type[Options], key: str) -> str:
    """A subclass that only changes a default inherits the description."""
    fields = (getattr(base, "model_fields", {}).get(key) for base in options.__mro__)
    text = next(field.description for field in fields if field is not None and field.description)
    choices = get_args(options.model_fields[key].annotation)
    if choices[1:] == (type(None),):
        choices = get_args(choices[0])
    if len(choices) > 1 and all(isinstance(choice, str) for choice in choices):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return " ".join(text.split()).replace("|", r"\|")


def table(options: type[Options], listed_under: tuple[type[Options], ...] = ()) -> Iterator[str]:
    bases = [base for base in listed_under if issubclass(options, base) and base is not options]
    keys = [
        key
        for key in options.model_fields
        if not (options is Scenario and key in TABLES)
        and not any(
            key in base.model_fields and default_of(base, key) == default_of(options, key) for base in bases[-1:]
        )
    ]
    if keys:
        rows = (f"| `{key}` | {default_of(options, key)} | {meaning_of(options, key)} |" for key in keys)
        yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def menu(name: str, choices: Mapping[str, type[Choice]]) -> Iterator[str]:
    yield f"## [{name}]"
    yield (
        f"The key `{MENUS[name].selector}` selects one of the entries below.\n"
        f"Its default is `{MENUS[name].default}`{EXCEPTIONS.get(name, '')}."
    )
    families = FAMILIES.get(name, {})
    for family, heading in families.items():
        yield f"### {heading}"
        yield from table(family, tuple(families))
    for choice in choices.values():
        summary, _, rest = inspect.cleandoc(choice.__doc__ or "").partition("\n\n")
        yield f"### `{choice.name}`"
        yield summary
        if rest:
            yield f"```text\n{rest}\n```" if name == "algorithm" else rest
        yield from table(choice, tuple(families))


def data_tables() -> Iterator[str]:
    """Keys that several tasks share are listed once."""
    users = {task.data_options: name for name, task in TASKS.items() if task.data_options}
    bases = tuple(sorted(users, key=lambda options: len(options.__mro__)))
    for options in dict.fromkeys(base for each in users for base in bases if issubclass(each, base)):
        *others, last = [f"`{name}`" for other, name in users.items() if issubclass(other, options)]
        extends = any(issubclass(options, base) for base in bases if base is not options)
        for rows in table(options, bases):
            yield f"## [data]{', further keys' * extends} for {', '.join(others)}{' and ' * bool(others)}{last}"
            yield rows


def sections() -> Iterator[str]:
    yield "# Scenario keys"
    yield INTRODUCTION
    yield "## Top level"
    yield from table(Scenario)
    yield "## Tasks"
    yield "\n".join(
        [
            "| `task` | Learning problem |",
            "|---|---|",
            *(f"| `{name}` | {task.__doc__} |" for name, task in TASKS.items()),
        ]
    )
    yield from menu("topology", MENUS["topology"].choices)
    for name in TABLES:
        if name not in (*MENUS, "data"):
            yield f"## [{name}]"
            yield from table(Scenario.model_fields[name].annotation)
    yield from data_tables()
    yield from menu("model", {**MENUS["model"].choices, UserModel.name: UserModel})
    yield from menu("algorithm", MENUS["algorithm"].choices)
    yield from menu("compression", MENUS["compression"].choices)
    yield "## [target], in a sweep"
    yield from table(Target)
    yield "## [tune], in a sweep"
    yield from table(Criterion)


def render() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1] if sys.argv[1:] else PAGE).write_text(render(), encoding="utf-8")
