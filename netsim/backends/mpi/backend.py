"""Runs this process's node, and keeps a clock that stands still while the nodes are observed."""

import time
from contextlib import suppress
from typing import TypeVar

import numpy as np

from netsim.backends import Backend, Halt, Observation, Program, Review
from netsim.backends.mpi.communicator import MpiCommunicator, complete
from netsim.backends.mpi.wire import Wire
from netsim.backends.mpi.world import World
from netsim.collectives import broadcast, gather
from netsim.communicator import Communicator
from netsim.mixing import Mixing
from netsim.payloads import Array

T = TypeVar("T")


class MpiBackend(Backend):
    """Runs one program."""

    name = "mpi"

    def __init__(self, world: World, mixing: Mixing, wire: Wire) -> None:
        self.ranks = range(world.rank, world.rank + 1)
        self._world = world
        self._wire = wire
        self._node = MpiCommunicator(world.comm, mixing, wire, world.oversubscribed)
        # A second communicator, so that observing neither counts as sent nor mixes with the program's messages.
        self._observer = MpiCommunicator(world.comm, mixing, wire, world.oversubscribed)
        self._origin = 0.0

    def run(self, program: Program[T]) -> dict[int, T]:
        results = {}
        with self._world.aborting_on_failure():
            self._world.comm.Barrier()
            self._origin = time.perf_counter()
            with suppress(Halt):
                results[self._node.rank] = complete(program(self._node))
            self._node.close()
            self._observer.close()
        return results

    def observe(self, comm: Communicator, shown: tuple[Array, ...], review: Review) -> None:
        self._wire.synchronize()
        costs = np.array(time.perf_counter() - self._origin), np.array([comm.bytes_sent, comm.messages_sent])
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
        self._origin = time.perf_counter() - float(time_s)
