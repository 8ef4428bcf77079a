"""The runs between which training together should lie: each site alone, and all data pooled."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from netsim.errors import InputError, suggest
from runners.data.site_files import SiteFiles
from runners.scenario.files import Override
from runners.scenario.schema import Scenario
from runners.studies.outcomes import ALONE, POOLED, SEED

KEY = "references"
LABELS = {"alone": ALONE, "pooled": POOLED}
# They decide what there is to learn, so each of their values gets its own references.
PROBLEM = SEED, "task", "steps", "data", "model", "topology.nodes"
COMMUNICATION = "faults", "compression", "full_size", "stop"
SURROUNDINGS = "topology", "network", "compute", "profile"


def check_references(path: Path, listed: Any) -> list[str]:
    """Returns their labels."""
    if not isinstance(listed, list):
        raise InputError(f'{path}: {KEY}: expected a list at the top of the file, such as ["alone", "pooled"]')
    for name in listed:
        if not isinstance(name, str) or name not in LABELS:
            raise InputError(f"{path}: {KEY}: {name!r} is unknown; {suggest(str(name), LABELS)}")
    return [LABELS[name] for name in dict.fromkeys(listed)]


def keys_that_matter(swept: Mapping[str, list[dict[str, Any]]], tuned: Iterable[str]) -> list[str]:
    """Of any other key, a reference takes the first value. `swept` has the dotted keys that each listed value sets."""

    def is_of_problem(key: str) -> bool:
        return key in PROBLEM or key.partition(".")[0] in PROBLEM

    def problems(values: list[dict[str, Any]]) -> set[str]:
        return {repr(sorted((key, each[key]) for key in filter(is_of_problem, each))) for each in values}

    return [
        *(key for key, values in swept.items() if is_of_problem(key) or len(problems(values)) > 1),
        *(key for key in tuned if key.partition(".")[0] not in (*COMMUNICATION, *SURROUNDINGS)),
    ]


def overrides_for(reference: str, together: Scenario) -> list[Override]:
    """What makes that reference of a run."""
    data = {} if together.data is None else type(together.data).model_fields
    if "partition" not in data:
        raise InputError(f"{KEY}: the {together.task} task has no data that are shared out to sites; remove the key")
    settings: dict[str, Any] = dict.fromkeys(COMMUNICATION)
    if reference == ALONE:
        settings |= {"alone": True, "evaluate_nodes": True}
    else:
        settings |= dict.fromkeys([*SURROUNDINGS, "data.partition", "data.alpha"]) | {"topology.nodes": 1}
        settings |= _pooling(together.data) if "pool" in data else {}
        # As many rows in a step as all nodes take together.
        for key in "batch_size", "positives_per_batch":
            if isinstance(rows := getattr(together.algorithm, key, None), int):
                settings[f"algorithm.{key}"] = rows * together.topology.nodes
    return [Override(tuple(key.split(".")), value, swept=True) for key, value in settings.items()]


def _pooling(data: Any) -> dict[str, Any]:
    """The files are listed, since a pattern would also take those that no node of the run has."""
    files = {f"data.{key}": list(map(str, each.paths)) for key, each in data if isinstance(each, SiteFiles)}
    return files | {"data.pool": bool(files) or data.partition == "column", "data.partition": "iid"}
