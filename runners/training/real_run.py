"""A scenario's run under MPI. Every rank calls each method. Only rank 0 reads and writes the run's folder."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from netsim.errors import InputError
from netsim.topologies.from_files import FromFile
from netsim.units import TIME
from runners.cli import console
from runners.cli.command import SUCCESS
from runners.scenario.schema import Scenario
from runners.storage.destination import Destination
from runners.tasks.devices import DeviceRequest
from runners.training.request import Request

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World
    from runners.training.experiment import Experiment
    from runners.training.loop import Start

PATIENCE_S = TIME.parse("5 min")
NATIVE_NOTE = "MPI's own all-reduce sums in its own order, so this model's last bits may differ from any other run's"


class RealRun:
    def __init__(self, world: World, experiment: Experiment, request: Request | None) -> None:
        self._world, self._experiment, self._request = world, experiment, request
        self._device = experiment.workload.device
        self._staged = self._device != "cpu" and not world.cuda_aware

    @classmethod
    def prepare(
        cls, world: World, load: Callable[[int | None], Scenario], destination: Destination | None, device: str
    ) -> RealRun | None:
        """None if the run is finished already. `load` gives the scenario for a number of planned steps."""
        request = None
        with world.agreeing_on_input():
            if world.rank == 0:
                request = Request.of(load, None if destination is None else destination.check())
        planned = request.earlier.planned_steps if request and request.earlier else None
        has_work, planned = world.comm.bcast((request is not None, planned))
        if not has_work:
            return None
        with world.agreeing_on_input():
            # Imported only now, so that bad input is answered at once.
            from runners.training.experiment import Experiment

            scenario = load(planned) if request is None else request.scenario
            experiment = Experiment(scenario, DeviceRequest(device, world.rank_on_host), nodes_here=1)
        if scenario.native_all_reduce:
            experiment.notes.append(NATIVE_NOTE)
        return cls(world, experiment, request)

    def show_plan(self) -> None:
        if self._request is None:
            return
        world, device = self._world, self._device
        crowding = ", more than there are cores, so times say little" if world.oversubscribed else ""
        if device != "cpu":
            device += " on rank 0, sent through " + ("pinned host memory" if self._staged else "CUDA-aware MPI")
        backend = f"{world.library}, {world.size} rank{'s' * (world.size != 1)}{crowding}"
        console.show_plan(self._experiment, {"backend": backend, "device": device} | self._request.describe())

    def train(self, destination: Destination, tracing: bool, patience_s: float = PATIENCE_S) -> int:
        """Returns the exit status."""
        from netsim.backends.mpi.backend import MpiBackend
        from netsim.backends.mpi.wire import Wire
        from runners.training.accounting import spans_to_keep
        from runners.training.loop import train
        from runners.training.recorder import Recorder

        world, experiment, recorder = self._world, self._experiment, None
        with world.agreeing_on_input():
            if self._request is not None:
                about = {"backend": MpiBackend.name, "mpi_library": world.library}
                recorder = Recorder(experiment, self._request, destination.claim(), about)
        advising = nullcontext if recorder is None else recorder.advising
        with world.aborting_on_failure(), advising():
            backend = MpiBackend(
                world,
                experiment.mixing,
                Wire(self._device, self._staged),
                spans_to_keep(tracing, world.size),
                experiment.scenario.native_all_reduce,
                patience_s,
                experiment.workload.model_bytes if self._device == "cpu" else 0,
            )
            train(experiment, backend, recorder, self._start())
        # The others wait, so that a script's ranks all learn of it if the results cannot be written.
        with world.agreeing_on_input(), advising():
            return SUCCESS if recorder is None else recorder.finish(backend.account())

    def _start(self) -> Start | None:
        from runners.training.loop import Start

        shares: list[Start | None] | None = None
        if self._request is not None:
            shares = [None] * self._world.size
            if (checkpoint := self._request.checkpoint) is not None:
                shares = [Start(checkpoint.about, {rank: packed}) for rank, packed in checkpoint.take_nodes().items()]
        return self._world.deal_out(shares)


def fitting_the_world(scenario: Scenario, source: str, ranks: int) -> Scenario:
    if (nodes := scenario.topology.nodes) != ranks:
        resize = "" if isinstance(scenario.topology, FromFile) else f", or add `--set topology.nodes={ranks}`"
        raise InputError(
            f"{source} has {nodes} nodes, but MPI started {ranks} rank{'s' * (ranks != 1)}. "
            f"Run it with `mpirun -n {nodes}`{resize}."
        )
    return scenario
