"""A finished run's scenario, for the commands that build its model again."""

from netsim.errors import first_few
from runners.scenario.files import Override, parse_overrides
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import Draft
from runners.scenario.schema import Scenario
from runners.storage.results import SCENARIO, RunFolder
from runners.storage.toml_files import flatten, read_toml
from runners.tasks.registry import task_of

# What a run's training read need not exist any more.
NOT_NEEDED = "topology", "network", "data", "model.start_from", "algorithm", "compression", "faults"


def trained_scenario(run: RunFolder) -> Scenario:
    """As much of it as builds the model."""
    task = task_of(run, run.read_summary())
    removals = parse_overrides(f"{key}=" for key in NOT_NEEDED if key not in task.predicts_with)
    document = read_toml(run.path / SCENARIO)
    kept = [
        Override(tuple(key.split(".")), value) for key, value in flatten(document).items() if key in task.predicts_with
    ]
    return Draft(run.path / SCENARIO, document, [*removals, *kept], predicting=True).check()


def edited_code(run: RunFolder, scenario: Scenario) -> list[str]:
    edited = Fingerprints().edited_code(run.read_fingerprint() or {}, scenario, ["task", "model.name"])
    return [f"{first_few(edited)} changed after the run, so this may not be the trained model"] * bool(edited)
