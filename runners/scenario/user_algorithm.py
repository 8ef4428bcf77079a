"""The user's own Algorithm class, checked for the mistakes that would otherwise surface deep inside a run."""

import inspect
from pathlib import Path
from typing import get_args

from algorithms.base import Algorithm, Collective, Direction
from algorithms.compression import COMPRESSIONS
from algorithms.descent import Descent
from netsim.errors import InputError, suggest
from netsim.faults import Fault
from runners.common.user_code import load_reference, problem_with_class, resolve_reference, short_name
from runners.tasks.registry import TASKS

PARAMETERS = {
    "init": ["task"],
    "step": ["comm", "task", "state", "t"],
    "finish": ["comm", "task", "state"],
    "restart": ["comm", "task", "state"],
    "evaluated_state": ["task", "state"],
}
HEEDED_BY = {
    "gamma": ["accumulate"],
    "optimizer": ["descend"],
    "weight_decay": ["descend"],
    "lr_warmup": ["learning_rate", "descend"],
    "clip_norm": ["gradient"],
}


def user_algorithm(written: str, folders: list[Path]) -> type[Algorithm]:
    """The class, under its reference as its name."""
    reference = resolve_reference(written, folders)
    found = load_reference(reference)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"{written} is no algorithm; name a subclass of gossiplab.Descent or gossiplab.Averaging")
    if problem := _problem_with(found):
        raise InputError(f"{written} {problem}")
    members: dict[str, object] = {"name": reference, "__module__": found.__module__}
    if issubclass(found, Descent):
        declared = {key for kind in _own_classes(found) for key in inspect.get_annotations(kind)}
        members["reserved_options"] = declared & _names_used(found)
    return type(found.__name__, (found,), members)


def unheeded_options(algorithm: Algorithm) -> list[str]:
    """Warnings of options that are set, which every gradient method inherits but this one's code never gets to."""
    if not isinstance(algorithm, Descent):
        return []
    named = _names_used(type(algorithm))
    return [
        f"algorithm.{key} seems to have no effect, as {short_name(algorithm.name)} does not call `{methods[0]}`"
        for key, methods in HEEDED_BY.items()
        if getattr(algorithm, key) != Descent.model_fields[key].default and not named & {key, *methods}
    ]


def _own_classes(algorithm: type[Algorithm]) -> list[type]:
    return [kind for kind in algorithm.__mro__ if kind not in Descent.__mro__]


def _names_used(algorithm: type[Algorithm]) -> set[str]:
    members = (member for kind in _own_classes(algorithm) for member in vars(kind).values())
    return {name for member in members if inspect.isfunction(member) for name in member.__code__.co_names}


def _problem_with(algorithm: type[Algorithm]) -> str | None:
    instead_of_init = "and make a node's first state in `init(self, task)`"
    if problem := problem_with_class(algorithm, Algorithm, PARAMETERS, instead_of_init):
        return problem
    if not getattr(algorithm, "tasks", None):
        return "works with no task; derive it from gossiplab.Descent or gossiplab.Averaging"
    declared = [("tasks", algorithm.tasks, list(TASKS)), ("tolerates", algorithm.tolerates, get_args(Fault))]
    declared.append(("default_compression", [algorithm.default_compression or "none"], list(COMPRESSIONS)))
    declared.append(("compresses", algorithm.compresses, get_args(Collective)))
    if not isinstance(algorithm.metric_directions, dict):
        return 'must give metric_directions as a dict, such as {"drift": "min"}'
    declared.append(("metric_directions", list(algorithm.metric_directions.values()), get_args(Direction)))
    for attribute, words, known in declared:
        if isinstance(words, str):
            return f"must list its {attribute}: write [{words!r}]"
        if unknown := [word for word in words if word not in known]:
            return f"has {unknown[0]!r} in {attribute}, which is unknown; {suggest(str(unknown[0]), known)}"
    for task in algorithm.tasks:
        if not issubclass(algorithm, base := TASKS[task].algorithm_base):
            return f"has {task!r} in tasks, which needs a subclass of {base.__name__}"
    return None
