"""Puts what pydantic found wrong into a user's words."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from netsim.errors import suggest
from netsim.options import Options
from runners.scenario.files import Key
from runners.scenario.schema import MENUS, TABLES, Menu, Scenario, tables_for
from runners.tasks.registry import TASKS, tasks_with_key

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "list_type": "a list, such as [1, 2]",
    "dict_type": "a table",
    "model_type": "a table",
}
_BOUNDS = {"gt": "above {}", "ge": "{} or more", "lt": "below {}", "le": "{} or less"}


def explain(error: ValidationError, options: type[Options], table: Key) -> tuple[Key, str]:
    """The key and the message of one problem. An unknown key goes first, as it often causes the others."""
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key = tuple(str(part) for part in problem["loc"][:1])
    if len(problem["loc"]) == 3 and isinstance(problem["loc"][1], int):
        return table + key, f"entry {problem['loc'][1] + 1}, {problem['loc'][2]}: {_wrong_value(problem)}"
    if problem["type"] == "extra_forbidden":
        return table + key, _unknown_key(key[0], options, table)
    return table + key, _wrong_value(problem)


def _wrong_value(problem: ErrorDetails) -> str:
    context, found = problem.get("ctx", {}), _as_written(problem["input"])
    if problem["type"] == "value_error":
        return str(context["error"])
    if problem["type"] in _EXPECTED:
        return f"expected {_EXPECTED[problem['type']]}, got {found}"
    if problem["type"] in ("missing", "extra_forbidden"):
        return "this key is needed" if problem["type"] == "missing" else "unknown key"
    if problem["type"] == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{found} is unknown; {suggest(str(problem['input']), choices)}"
    for bound, wording in _BOUNDS.items():
        if bound in context:
            limit = context[bound]
            return f"must be {wording.format(f'{limit:g}' if isinstance(limit, float) else f'{limit:,}')}, not {found}"
    return f"{problem['msg']}; got {found}"


def _as_written(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (f"the text {value!r}" if isinstance(value, str) else str(value))[:80]


def _unknown_key(key: str, options: type[Options], table: Key) -> str:
    menu = MENUS.get(table[0]) if table else None
    if menu and (owners := [name for name, choice in menu.choices.items() if key in choice.model_fields]):
        return f"not an option of {options.name}, but of {', '.join(owners)}"  # type: ignore[attr-defined]
    if table == ("data",) and (owners := tasks_with_key(key)):
        tasks = " or ".join(f'"{task}"' for task in owners)
        return f"not a key of this task; remove it, or set task = {tasks} at the top of the file"
    known = [*([menu.selector] if menu else []), *options.model_fields]
    # A menu's own selector is a better guess for `name` or `kind` than any other table's.
    if menu and key in ("name", "kind", "type"):
        return f"unknown key; did you mean {menu.selector!r}?"
    if homes := [home for home, keys in _keys_by_table().items() if key in keys and (home,) != table]:
        return f"unknown key here; it belongs under {' or '.join(f'[{home}]' for home in homes)}"
    if table and key in Scenario.model_fields and key not in TABLES:
        return "unknown key here; it belongs at the top of the file, before any [table]"
    return f"unknown key; {suggest(key, known)}"


def _keys_by_table() -> dict[str, set[str]]:
    keys: dict[str, set[str]] = {table: set() for table in TABLES}
    for task in TASKS:
        for table, checker in tables_for(task).items():
            for options in checker.choices.values() if isinstance(checker, Menu) else [checker]:
                keys[table].update(options.model_fields)
    return keys
