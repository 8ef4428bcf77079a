"""Runs this process's node, and keeps a clock that stands still while the nodes are observed."""

from contextlib import suppress
from typing import TypeVar

import numpy as np

from netsim.backends import Account, Backend, Halt, LinkLoad, Observation, Program, Review
from netsim.backends.mpi.communicator import MpiCommunicator, complete
from netsim.backends.mpi.wire import Wire
from netsim.backends.mpi.world import World
from netsim.backends.timeline import Timeline
from netsim.collectives import broadcast, gather
from netsim.communicator import Communicator
from netsim.mixing import Mixing
from netsim.payloads import Array

T = TypeVar("T")


class MpiBackend(Backend):
    """Runs one program."""

    name = "mpi"

    def __init__(self, world: World, mixing: Mixing, wire: Wire, most_spans: int = 0) -> None:
        self.ranks = range(world.rank, world.rank + 1)
        self._world = world
        self._wire = wire
        self._node = MpiCommunicator(world.comm, mixing, wire, world.oversubscribed, most_spans)
        # A second communicator, so that observing neither counts as sent nor mixes with the program's messages.
        self._observer = MpiCommunicator(world.comm, mixing, wire, world.oversubscribed)
        self._records: list[tuple[Timeline, dict[int, int]]] = []

    def run(self, program: Program[T]) -> dict[int, T]:
        results = {}
        with self._world.aborting_on_failure():
            self._world.comm.Barrier()
            self._node.clock.go_on_from(0)
            with suppress(Halt):
                results[self._node.rank] = complete(program(self._node))
            self._node.timeline.close(self._node.clock.stop())
            self._node.close()
            self._observer.close()
            self._records = self._world.comm.gather((self._node.timeline, self._node.bytes_sent_to)) or []
        return results

    def account(self) -> Account:
        """The real links are unknown, so the busiest is the pair of ranks with the most bytes."""
        loads = [
            LinkLoad(f"node {source} to node {target}", size, None)
            for source, (_, sizes) in enumerate(self._records)
            for target, size in sizes.items()
        ]
        busiest = max(loads, key=lambda load: load.bytes, default=None)
        return Account([timeline for timeline, _ in self._records], busiest)

    def observe(self, comm: Communicator, shown: tuple[Array, ...], review: Review) -> None:
        self._wire.synchronize()
        clock, timeline = self._node.clock, self._node.timeline
        timeline.hold_up(clock.stop())
        costs = np.array(clock.now()), np.array([comm.bytes_sent, comm.messages_sent])
        verdict = None
        if (reports := complete(gather(self._observer, (*costs, *shown)))) is not None:
            observation = Observation.merge(
                [Observation([tuple(arrays)], float(at), *sent.tolist()) for at, sent, *arrays in reports]
            )
            verdict = np.array(observation.time_s), np.array(review(observation))
        time_s, go_on = complete(broadcast(self._observer, verdict))
        if not go_on:
            raise Halt
        # All ranks leave together, so all go on from the time of the latest.
        clock.go_on_from(float(time_s))
        timeline.release(float(time_s))
