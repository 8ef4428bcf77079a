"""The checks of a sweep's points that need their graphs built and their data read."""

from netsim.errors import InputError
from netsim.topologies.mixing import Mixing
from runners.scenario.schema import Scenario
from runners.sweeps.definition import Sweep, blaming
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment, Hardware, check_fit
from runners.training.node import Node


def check_points(sweep: Sweep, device: str) -> bool:
    """Builds each distinct graph and network, and loads each distinct data set and model.

    Returns whether any point uses a GPU.
    """
    seen: set[str] = set()
    latest: dict[str, Mixing] = {}
    on_gpu, target = False, sweep.target

    def is_new(*parts: object) -> bool:
        key = _identity(*parts)
        new = key not in seen
        seen.add(key)
        return new

    for point in sweep.points:
        scenario = point.scenario
        with blaming(point.labels):
            graph = _identity(scenario.topology, scenario.seed)
            # Optimal weights take seconds, so successive points share them.
            if graph not in latest:
                latest = {graph: scenario.topology.mixing(scenario.seed)}
            check_fit(scenario, latest[graph])
            if is_new(graph, scenario.network, scenario.compute):
                Hardware.of(scenario, latest[graph])
            # A metric that the task lacks may be one that the method reports.
            reporting = target is not None and target.metric not in scenario.definition.metrics
            if is_new(*_task_settings(scenario), reporting and scenario.algorithm.name):
                experiment = Experiment(scenario, DeviceRequest(device))
                on_gpu |= experiment.task.device != "cpu"
                goals = experiment.task.goals + (Node(experiment, 0).reported_names if reporting else [])
                if target is not None and target.metric not in goals:
                    raise InputError(
                        f"target.metric: this run does not aim at {target.metric!r}, but at {', '.join(goals)}. "
                        "Other metrics may need a key, such as data.validation"
                    )
    return on_gpu


def _task_settings(scenario: Scenario) -> tuple[object, ...]:
    """All for which a task may refuse a run. Not the whole algorithm, or each learning rate would load the data."""
    single_rows = getattr(scenario.algorithm, "batch_size", None) == 1
    switches = scenario.gradient_norm, scenario.batch_nodes, single_rows
    return scenario.task, scenario.data, scenario.model, scenario.topology.nodes, switches


def _identity(*parts: object) -> str:
    return repr([(getattr(part, "name", None), part) for part in parts])
