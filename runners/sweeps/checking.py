"""The checks of a sweep's points that need their graphs built and their data read."""

from netsim.errors import InputError
from netsim.topologies.mixing import Mixing
from runners.scenario.schema import Scenario
from runners.sweeps.definition import Sweep, blaming
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment, check_fit
from runners.training.simulated_run import Hardware


def check_points(sweep: Sweep, device: str) -> bool:
    """Builds each distinct graph and network, and loads each distinct data set and model.

    Returns whether any point uses a GPU.
    """
    seen: set[str] = set()
    latest: dict[str, Mixing] = {}
    on_gpu = False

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
            if is_new(*_workload_settings(scenario)):
                workload = Experiment(scenario, DeviceRequest(device), nodes_here=scenario.topology.nodes).workload
                on_gpu |= workload.device != "cpu"
                if sweep.target is not None and sweep.target.metric not in workload.goals:
                    raise InputError(
                        f"target.metric: this run does not aim at {sweep.target.metric!r}, but at "
                        f"{', '.join(workload.goals)}. val_* need data.validation, and gradient_norm its own key"
                    )
    return on_gpu


def _workload_settings(scenario: Scenario) -> tuple[object, ...]:
    """All for which a workload may refuse a run. Not the whole algorithm, or each learning rate would load the data."""
    single_rows = getattr(scenario.algorithm, "batch_size", None) == 1
    switches = scenario.gradient_norm, scenario.batch_nodes, single_rows
    return scenario.task, scenario.data, scenario.model, scenario.topology.nodes, switches


def _identity(*parts: object) -> str:
    return repr([(getattr(part, "name", None), part) for part in parts])
