"""A profile: the hardware as `gossiplab calibrate` measured it, and the work that its compute time belongs to."""

import tomllib
from pathlib import Path, PurePath
from typing import Any

import tomli_w
from pydantic import ValidationError

from netsim.errors import InputError, first_few
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from netsim.options import Options
from runners.common.formatting import setting_label
from runners.scenario.fingerprints import is_default
from runners.scenario.messages import explain
from runners.scenario.schema import MENUS, Scenario
from runners.storage.records import VERSION, check_version, decoding, versioned
from runners.storage.toml_files import flatten, read_toml

PROFILE_TABLES: dict[str, type[Options]] = {"network": NetworkModel, "compute": ComputeModel}
MACHINE, WORK = "measured_on", "measured_with"
HEADING = f"""# Measured by gossiplab calibrate. In a scenario that names this file as its `profile`, these
# [network] and [compute] replace its own. The compute time is that of the settings in [{WORK}].
"""
# What a scenario adds to the hardware on purpose. Calibration measures none of it, so it stays.
MISHAPS = {"loss", "loss_timeout", "jitter", "straggling", "straggler_slowdown"}
WORK_TABLES = "algorithm", "model", "data", "compression"
MAKE_ONE = "make one with `mpirun -n K gossiplab calibrate -o FILE`"


def profile_text(tables: dict[str, Any], machine: dict[str, Any], scenario: Scenario) -> str:
    document = versioned({**tables, MACHINE: machine, WORK: _work_of(scenario)})
    return HEADING + tomli_w.dumps(document)


def read_profile(path: Path, own: dict[str, Any]) -> dict[str, Any]:
    """The tables that replace a scenario's `own`. One rank measures no network."""
    document = _read_checked(path)
    tables = {}
    for name in document.keys() & PROFILE_TABLES:
        replaced = own[name] if isinstance(own.get(name), dict) else {}
        tables[name] = {key: replaced[key] for key in replaced.keys() & MISHAPS} | document[name]
    return tables


def with_coding_speed(scenario: Scenario, speed: str) -> Scenario:
    given = scenario.compression.model_dump(mode="json", exclude_unset=True)
    return scenario.model_copy(update={"compression": scenario.compression.model_validate(given | {"speed": speed})})


def with_measured_coding(scenario: Scenario) -> Scenario:
    """A profile's speed of compression holds for the kind that was measured, unless the scenario has its own."""
    if scenario.profile is None or getattr(scenario.compression, "speed", True) is not None:
        return scenario
    then = flatten(_read_checked(scenario.profile).get(WORK, {}))
    if "compression.speed" not in then or then.get("compression.kind") != _work_of(scenario)["compression"]["kind"]:
        return scenario
    with decoding(scenario.profile, MAKE_ONE):
        return with_coding_speed(scenario, then["compression.speed"])


def describe_calibration(scenario: Scenario) -> dict[str, Any] | None:
    """For a run's summary: where its profile was measured, and how the run departs from it."""
    if scenario.profile is None:
        return None
    document, overridden = _read_checked(scenario.profile), []
    for name, options in PROFILE_TABLES.items():
        if name in document:
            measured, used = options.model_validate(document[name]), getattr(scenario, name)
            overridden += [
                f"{name}.{key}" for key, value in used if key not in MISHAPS and value != getattr(measured, key)
            ]
    machine = {key: str(value) for key, value in document.get(MACHINE, {}).items()}
    return {"measured_on": machine, "overridden": overridden, "warnings": profile_warnings(scenario)}


def profile_warnings(scenario: Scenario) -> list[str]:
    """How the scenario differs from the one that its profile was measured with."""
    if scenario.profile is None:
        return []
    document = _read_checked(scenario.profile)
    figures = {key: value for key, value in document.get("compute", {}).items() if key in ("step_time", "speed")}
    in_use = scenario.compute.model_dump(mode="json")
    # A figure that was overridden is the user's own.
    if not figures or WORK not in document or any(in_use[key] != value for key, value in figures.items()):
        return []
    if scenario.full_size.parameters and "step_time" in figures:
        return [
            f"compute.step_time comes from {scenario.profile.name}, which timed the small model, and [full_size] does "
            "not scale it. Give the large model's with --set compute.step_time=..."
        ]
    then, now = flatten(document[WORK]), flatten(_work_of(scenario))
    # Another algorithm or model has other options, which say nothing more.
    selectors = {f"{table}.{menu.selector}" for table, menu in MENUS.items()} | {"data.name"}
    renamed = {key.split(".")[0] for key in selectors if then.get(key) != now.get(key)}
    # A key that came with a later release than the profile changes nothing by its default.
    now = {key: value for key, value in now.items() if key in then or not _is_default(scenario, key)}
    # The compute time does not include what is charged at this speed.
    if "compression.speed" in then and "compression.speed" in now:
        now["compression.speed"] = then["compression.speed"]
    changes = [
        f"{key} = {setting_label(then.get(key, 'unset'))} (here {setting_label(now.get(key, 'unset'))})"
        for key in then | now
        if then.get(key) != now.get(key) and (key in selectors or key.split(".")[0] not in renamed)
    ]
    if not changes:
        return []
    key = next(iter(figures))
    return [
        f"compute.{key} may not fit this run: {scenario.profile.name} measured it with "
        f"{first_few(changes)}. "
        f"Calibrate with this scenario, or give your own with --set compute.{key}=..."
    ]


def _is_default(scenario: Scenario, dotted: str) -> bool:
    table, key, *_ = dotted.split(".")
    options = getattr(scenario, table)
    return key in type(options).model_fields and is_default(options, key)


def _work_of(scenario: Scenario) -> dict[str, Any]:
    document = tomllib.loads(scenario.to_toml())
    return {
        # The same file lies elsewhere on another machine.
        name: {
            key: PurePath(value).name if key in ("name", "kind", "path") and isinstance(value, str) else value
            for key, value in document[name].items()
            if key not in _costless_keys(getattr(scenario, name))
        }
        for name in WORK_TABLES
        if name in document
    }


def _costless_keys(options: Options) -> set[str]:
    return {key for base in type(options).__mro__ for key in getattr(base, "costless_keys", ())}


def _read_checked(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    if VERSION in document:
        with decoding(path, MAKE_ONE):
            check_version(path, document)
    if VERSION not in document or not document.keys() & PROFILE_TABLES.keys():
        raise InputError(f"{path} is not a profile; {MAKE_ONE}")
    tables = *PROFILE_TABLES, MACHINE, WORK
    for name, table in document.items():
        if name != VERSION and not (name in tables and isinstance(table, dict)):
            raise InputError(f"{path}: {name}: a profile holds only the tables {', '.join(tables)}")
    for name, options in PROFILE_TABLES.items():
        folders = {key: [path.parent] for key in options.model_fields}
        try:
            checked = options.model_validate(document.get(name, {}), context=folders)
        except ValidationError as error:
            key, message = explain(error, options, (name,))
            raise InputError(f"{path}: {'.'.join(key)}: {message}") from None
        for file_key, value in checked:
            if isinstance(value, Path):
                document[name][file_key] = str(value)
    return document
