"""What a sweep checks before any point runs: each point's graph, data and model, and that all hosts have the same."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from algorithms.tasks import DifferentiableTask
from netsim.errors import InputError, first_few
from netsim.limits import usable_cores
from netsim.topologies.mixing import Mixing
from runners.common.file_log import guarding_inputs
from runners.scenario.files import Override
from runners.scenario.fingerprints import Fingerprints, differences
from runners.scenario.schema import Scenario
from runners.studies.outcomes import POOLED, REFERENCE, TO_TARGET
from runners.sweeps.definition import Sweep, blaming, load_sweep
from runners.tasks.devices import DeviceRequest, gpu_count, processes_that_fit
from runners.training.experiment import COPIES_IN_A_STEP, Experiment, Hardware, check_fit

SMALL_FLOPS_A_ROW = 2e7


def check_points(sweep: Sweep, device: str) -> tuple[dict[str, Fingerprints], int]:
    """Builds each distinct graph and network, and loads each distinct data set and model.

    Returns what records each point's reads, by its folder's name, and how many points suit this machine at a time.
    """
    seen: set[str] = set()
    latest: dict[str, Mixing] = {}
    by_task: dict[str, Fingerprints] = {}
    by_point: dict[str, Fingerprints] = {}
    jobs = len(usable_cores())
    wanted = {name: table.metric for name, table in [("target", sweep.target), ("tune", sweep.tuning)] if table}
    wanted = {name: metric for name, metric in wanted.items() if name != "tune" or metric not in TO_TARGET}

    def is_new(*parts: object) -> bool:
        key = _identity(*parts)
        new = key not in seen
        seen.add(key)
        return new

    for point in sweep.points:
        scenario = point.scenario
        fingerprints = by_task.setdefault(_identity(*_task_settings(scenario)), Fingerprints())
        by_point[point.folder_name] = fingerprints
        with blaming(point.labels), fingerprints.log.watching():
            fingerprints.meet(scenario)
            graph = _identity(scenario.topology, scenario.seed)
            # Optimal weights take seconds, so successive points share them.
            if graph not in latest:
                latest = {graph: scenario.topology.mixing(scenario.seed)}
            check_fit(scenario, latest[graph])
            if is_new(graph, scenario.network, scenario.compute):
                Hardware.of(scenario, latest[graph])
            # A metric that the task lacks may be one that the method reports.
            reporting = any(metric not in scenario.definition.metrics for metric in wanted.values())
            if is_new(*_task_settings(scenario), reporting and scenario.algorithm.name, latest[graph].names):
                experiment = Experiment(scenario, DeviceRequest(device))
                if POOLED in sweep.axes.get(REFERENCE, ()) and not experiment.task.can_pool():
                    raise InputError('references: Datasets that are given by node cannot be pooled; remove "pooled"')
                if experiment.task.data_names:
                    experiment.hardware()
                if experiment.task.device != "cpu":
                    jobs = min(jobs, _jobs_on_gpus(experiment))
                for name, metric in wanted.items():
                    experiment.check_goal(f"{name}.metric", metric)
            fingerprints.of(scenario)
    # They all share what they know of the files.
    fingerprints.log.check_unchanged()
    return by_point, jobs


def _jobs_on_gpus(experiment: Experiment) -> int:
    """A small model waits for its core and not for the GPU. Of a large one, the activations' size is not known."""
    task = experiment.task
    if cast(DifferentiableTask, task.share(0)).flops(1) > SMALL_FLOPS_A_ROW:
        return gpu_count()
    states = COPIES_IN_A_STEP * experiment.mixing.size * task.model_bytes
    return gpu_count() * max(1, processes_that_fit(states))


def _task_settings(scenario: Scenario) -> tuple[object, ...]:
    """All for which a task may refuse a run. Not the whole algorithm, or each learning rate would load the data."""
    single_rows = getattr(scenario.algorithm, "batch_size", None) == 1
    switches = scenario.stop.metric, scenario.gradient_norm, scenario.batch_nodes, scenario.evaluate_nodes, single_rows
    return scenario.task, scenario.data, scenario.model, scenario.topology.nodes, switches


def _identity(*parts: object) -> str:
    return repr([(getattr(part, "name", None), part) for part in parts])


def compare_host(
    path: Path, overrides: Sequence[Override | str], device: str, records: dict[str, dict[str, Any]], worker: int = 0
) -> str | None:
    """Why this host cannot run the points as rank 0 has recorded them. Or it would fail one point after another."""
    try:
        with guarding_inputs():
            own = records_of(sweep := load_sweep(path, overrides), check_points(sweep, device)[0])
    except InputError as error:
        return str(error)
    changed = [path.name] if own.keys() != records.keys() else []
    for name, record in records.items():
        changed = changed or differences(record, own[name]).changed
    return f"{first_few(changed)} differs from rank 0's; give every host the same files" if changed else None


def records_of(sweep: Sweep, fingerprints: dict[str, Fingerprints]) -> dict[str, dict[str, Any]]:
    return {point.folder_name: fingerprints[point.folder_name].of(point.scenario) for point in sweep.points}
