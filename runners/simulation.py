"""A scenario's run in the simulator."""

from typing import NamedTuple

import networkx as nx

from netsim.backends.simulated import Simulation
from netsim.backends.tape import RecordingSimulation
from netsim.hardware import Processor
from netsim.mixing import Mixing
from runners import console
from runners.accounting import spans_to_keep
from runners.devices import DeviceRequest
from runners.experiment import Experiment
from runners.loop import train
from runners.recorder import Recorder
from runners.results import TAPE, RunFolder
from runners.saving import replacing
from runners.scenario.schema import Scenario


class Hardware(NamedTuple):
    """What a Simulation is built from."""

    mixing: Mixing
    network: nx.Graph
    processors: list[Processor]

    @classmethod
    def of(cls, scenario: Scenario, mixing: Mixing) -> "Hardware":
        network = scenario.network.graph(mixing, scenario.seed)
        return cls(mixing, network, scenario.compute.processors(mixing.size, scenario.seed))

    @property
    def notes(self) -> list[str]:
        return list(self.network.graph["notes"])


class SimulatedRun:
    def __init__(self, scenario: Scenario, device: DeviceRequest) -> None:
        self._experiment = Experiment(scenario, device, nodes_here=scenario.topology.nodes)
        self._hardware = Hardware.of(scenario, self._experiment.mixing)

    def show_plan(self) -> None:
        console.show_plan(self._experiment, {"backend": "simulator", "device": self._experiment.workload.device})
        console.show_remarks(self._hardware.notes, [])

    def train(self, folder: RunFolder, tracing: bool = False) -> int:
        """Returns the exit status."""
        backend = Simulation(*self._hardware, spans_to_keep(tracing, self._hardware.mixing.size))
        return self._train(backend, folder).finish(backend.account())

    def train_and_tape(self, folder: RunFolder) -> int:
        """Also leaves a tape in the folder, if the run can be replayed."""
        with replacing(folder.path / TAPE) as temporary, temporary.open("wb") as file:
            backend = RecordingSimulation(*self._hardware, file)
            recorder = self._train(backend, folder)
        # A run that diverged was stopped with its nodes at steps that depend on the network.
        if not backend.replayable or recorder.diverged_at is not None:
            (folder.path / TAPE).unlink()
        return recorder.finish(backend.account())

    def _train(self, backend: Simulation, folder: RunFolder) -> Recorder:
        recorder = Recorder(self._experiment, folder, {"backend": backend.name, "network_notes": self._hardware.notes})
        train(self._experiment, backend, recorder)
        return recorder
