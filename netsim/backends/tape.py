"""Recording what each node computes, sends and receives, so that a run can be timed on other hardware.

A program that only uses `recv` does the same things in the same order on any network, so a replay makes the
very events of a full run, without its arithmetic. One that uses `recv_any` or `poll` leaves no usable tape.

A tape is HEADER and then fixed-size records, in the order in which they happened.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

import networkx as nx

from netsim.backends import Observation, Review
from netsim.backends.simulated import SimulatedCommunicator, Simulation
from netsim.communicator import Communicator
from netsim.errors import InputError
from netsim.hardware import Processor
from netsim.mailbox import Message, Tag
from netsim.mixing import Mixing
from netsim.payloads import Array, Payload, size_of

T = TypeVar("T")

HEADER = b"gossiplab tape 1\n"
# Node, operation, peer, tag number, and bytes or floating-point operations.
RECORD = struct.Struct("<IBIId")
COMPUTE, SEND, RECV, OBSERVE, END = range(5)
RECORDS_A_READ = 4096


class RecordingSimulation(Simulation):
    """A simulation that writes its tape to a file as it goes."""

    def __init__(self, mixing: Mixing, network: nx.Graph, processors: Sequence[Processor], file: BinaryIO) -> None:
        super().__init__(mixing, network, processors)
        self.nodes = [_RecordingCommunicator(rank, mixing, self) for rank in self.ranks]
        self.replayable = True
        self._file = file
        self._tag_numbers: dict[Tag, int] = {}
        file.write(HEADER)

    def record(self, node: int, operation: int, peer: int = 0, tag: Tag = 0, amount: float = 0) -> None:
        number = self._tag_numbers.setdefault(tag, len(self._tag_numbers))
        self._file.write(RECORD.pack(node, operation, peer, number, amount))

    def observe(self, comm: Communicator, shown: tuple[Array, ...], review: Review) -> None:
        self.record(comm.rank, OBSERVE)
        super().observe(comm, shown, review)

    def node_ended(self, rank: int) -> None:
        self.record(rank, END)
        super().node_ended(rank)


class _RecordingCommunicator(SimulatedCommunicator):
    _simulation: RecordingSimulation

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        self._simulation.replayable = False
        return super().poll(tag)

    async def compute(self, fn: Callable[..., T], *args: Any, work: float | Callable[[T], float]) -> T:
        result = fn(*args)
        flops = work(result) if callable(work) else work
        self._simulation.record(self.rank, COMPUTE, amount=flops)
        return await super().compute(lambda: result, work=flops)

    def _transmit(self, payload: Payload, targets: list[int], tag: Tag) -> None:
        super()._transmit(payload, targets, tag)
        for target in targets:
            self._simulation.record(self.rank, SEND, target, tag, size_of(payload))

    async def _next(self, source: int | None, tag: Tag) -> Message:
        if source is None:
            self._simulation.replayable = False
        else:
            self._simulation.record(self.rank, RECV, source, tag)
        return await super()._next(source, tag)


def replay(tape: BinaryIO, simulation: Simulation) -> list[Observation]:
    """The costs that each observation of the recorded run would have had in this simulation."""
    player = _Player(tape, len(simulation.nodes))
    observations: list[Observation] = []

    def review(observation: Observation) -> bool:
        observations.append(observation._replace(shown=[]))
        return True

    async def play(comm: Communicator) -> None:
        node = simulation.nodes[comm.rank]
        for operation, peer, tag, amount in player.operations(node.rank):
            if operation == COMPUTE:
                await node.compute(tuple, work=amount)
            elif operation == SEND:
                node.send_blank(int(amount), peer, tag)
            elif operation == RECV:
                await node.recv(peer, tag)
            else:
                simulation.observe(node, (), review)

    simulation.run(play)
    return observations


class _Player:
    """Deals a tape's records out to their nodes, reading no further ahead than the fastest node has come."""

    def __init__(self, tape: BinaryIO, nodes: int) -> None:
        self._tape = tape
        self._unplayed: list[deque[tuple[Any, ...]]] = [deque() for _ in range(nodes)]
        if tape.read(len(HEADER)) != HEADER:
            raise InputError("the tape is damaged, or needs a newer gossiplab")

    def operations(self, node: int) -> Iterator[tuple[Any, ...]]:
        unplayed = self._unplayed[node]
        while True:
            while not unplayed:
                self._read_on()
            record = unplayed.popleft()
            if record[0] == END:
                return
            yield record

    def _read_on(self) -> None:
        chunk = self._tape.read(RECORD.size * RECORDS_A_READ)
        if not chunk or len(chunk) % RECORD.size:
            raise InputError("the tape is cut short")
        for record in RECORD.iter_unpack(chunk):
            if record[0] >= len(self._unplayed) or record[1] > END:
                raise InputError("the tape is damaged")
            self._unplayed[record[0]].append(record[1:])
