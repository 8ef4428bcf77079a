"""A scenario's run in the simulator."""

from typing import Literal, NamedTuple

import networkx as nx

from netsim.backends.simulated import Simulation
from netsim.hardware.compute_model import Processor
from netsim.topologies.mixing import Mixing
from runners.cli import console
from runners.scenario.profile import profile_warnings
from runners.scenario.schema import Scenario
from runners.storage.results import TAPE, RunFolder
from runners.storage.tapes import write_tapes
from runners.tasks.devices import DeviceRequest
from runners.training.accounting import spans_to_keep
from runners.training.experiment import Experiment
from runners.training.loop import Start, train
from runners.training.recorder import Recorder
from runners.training.request import Request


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
    def __init__(self, request: Request, device: DeviceRequest) -> None:
        self._request, scenario = request, request.scenario
        self._experiment = Experiment(scenario, device, nodes_here=scenario.topology.nodes)
        self._hardware = Hardware.of(scenario, self._experiment.mixing)
        self._experiment.warnings += profile_warnings(scenario)

    def show_plan(self) -> None:
        setting = {"backend": "simulator", "device": self._experiment.workload.device}
        console.show_plan(self._experiment, setting | self._request.describe())
        console.show_remarks(self._hardware.notes, [])

    def train(self, folder: RunFolder, tracing: bool = False, leave_tape: bool = False) -> int:
        """Returns the exit status. A tape is left only if the run can be replayed."""
        scenario, checkpoint = self._request.scenario, self._request.checkpoint
        taping: Literal["this", "any"] | None = None
        if not scenario.algorithm.asynchronous and (leave_tape or scenario.checkpoint_every != 0):
            taping = "any" if leave_tape else "this"
        backend = Simulation(*self._hardware, spans_to_keep(tracing, scenario.topology.nodes), taping)
        about = {"backend": backend.name, "network_notes": self._hardware.notes}
        recorder = Recorder(self._experiment, self._request, folder, about)
        start = checkpoint and Start(checkpoint.about, checkpoint.take_nodes())
        with recorder.advising():
            train(self._experiment, backend, recorder, start)
            tapes = [node.tape for node in backend.nodes if node.tape is not None]
            # A run that was stopped has its nodes at steps that depend on the network.
            if leave_tape and len(tapes) == len(backend.nodes) and recorder.ran_to_its_end:
                write_tapes(folder.path / TAPE, tapes)
            return recorder.finish(backend.account())
