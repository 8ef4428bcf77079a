"""The checks of a sweep's points that need their graphs built and their data read."""

from runners.devices import DeviceRequest
from runners.experiment import Experiment, mixing_for
from runners.simulation import Hardware
from runners.sweeps.definition import Point, blaming


def check_points(points: list[Point], device: str) -> None:
    """Builds each distinct graph and network, and loads each distinct data set and model."""
    seen: set[str] = set()

    def is_new(*parts: object) -> bool:
        key = repr([(getattr(part, "name", None), part) for part in parts])
        new = key not in seen
        seen.add(key)
        return new

    for point in points:
        scenario = point.scenario
        with blaming(point.labels):
            strict = scenario.algorithm.needs_doubly_stochastic
            if is_new(scenario.topology, scenario.seed, strict, scenario.network, scenario.compute):
                Hardware.of(scenario, mixing_for(scenario))
            if is_new(scenario.data, scenario.model, scenario.topology.nodes):
                Experiment(scenario, DeviceRequest(device), nodes_here=scenario.topology.nodes)
