"""A simulated run in which every step is watched: what it sends and receives, and what it does to its state."""

from collections import Counter
from collections.abc import Iterable

from netsim import Communicator
from netsim.backends.simulated import Simulation
from netsim.mailbox import Tag
from netsim.payloads import Payload
from netsim.views import View
from runners.checkpoints.states import UnsavableError, pack, record_classes_in
from runners.scenario.schema import Scenario
from runners.tasks.devices import CPU
from runners.training.experiment import Experiment
from runners.training.node import Node


class Audit:
    def __init__(self, scenario: Scenario) -> None:
        self.ledger: Counter[tuple[int, int, int, Tag]] = Counter()
        """By step, source, target and tag: the messages sent, less those received."""
        self.depends_on_timing = False
        self.first_change: int | None = None
        """The first step that changed the state that it was given."""
        self.unsavable: str | None = None
        self._experiment = Experiment(scenario, CPU)
        Simulation(*self._experiment.hardware()).run(self._run_node)

    async def _run_node(self, comm: Communicator) -> None:
        scenario, node = self._experiment.scenario, Node(self._experiment, comm.rank)
        while node.steps != scenario.steps and not scenario.algorithm.is_done(node.state):
            given, before = node.state, self._packed(node.state)
            await node.step(_Bookkeeper(comm, self, node.steps))
            if self._packed(given) != before:
                self.first_change = min(self.first_change or node.steps, node.steps)
        try:
            node.pack()
        except UnsavableError as error:
            self.unsavable = str(error)

    @staticmethod
    def _packed(state: object) -> bytes | None:
        try:
            return pack(state, {kind.__name__: kind for kind in record_classes_in(state)})
        except UnsavableError:
            return None


class _Bookkeeper(View):
    def __init__(self, inner: Communicator, audit: Audit, t: int) -> None:
        super().__init__(inner)
        self._audit, self._t = audit, t

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        targets = list(to) if isinstance(to, Iterable) else [to]
        self._audit.ledger.update((self._t, self.rank, target, tag) for target in targets)
        super().send(payload, targets, tag)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        payload = await super().recv(source, tag)
        self._audit.ledger[self._t, source, self.rank, tag] -= 1
        return payload

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        self._audit.depends_on_timing = True
        return await super().recv_any(tag)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        self._audit.depends_on_timing = True
        return super().poll(tag)
