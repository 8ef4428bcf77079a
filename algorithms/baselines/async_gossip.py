"""The update of Lian, Zhang, Zhang and Liu: "Asynchronous Decentralized Parallel Stochastic Gradient Descent",
ICML 2018, without its lock: there two nodes average at one instant, and here each mixes in what has arrived.

A node sends a neighbour one model to begin with, and then one for each that it gets. So a link never holds more
than two, however slow it or the neighbour is.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from algorithms.annotations import Mixing, Tensor
from algorithms.descent import Descent, State
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, InputError


@dataclass(frozen=True)
class AsyncState(State):
    owed: dict[int, int]
    """How many models each neighbour may be sent. One, where it is not listed."""
    ages: dict[int, int]
    """The steps since each neighbour's model was last mixed in."""
    staleness: float
    """The mean of the ages, over the neighbours and all steps so far."""


class AsyncGossip(Descent):
    """Asynchronous gossip SGD. A node never waits: it sends its model, takes a gradient, and mixes in what has come.

    x <- x - eta g + the sum of W_ij (x_j - x) over the neighbours j whose model has come, the newest of each
    """

    name = "async-gossip"
    default_compression = None
    tolerates: ClassVar = {"erasure", "link_failure", "node_failure"}
    asynchronous = True
    metric_directions: ClassVar = {"staleness": "min"}

    def check(self, mixing: Mixing) -> None:
        mixing.require_static_and_symmetric(self.name, "sgp")

    def init(self, task: DifferentiableTask) -> AsyncState:
        # Its steps would take no time, and the run would end with them.
        if task.rows < 2:
            raise InputError(
                f"{self.name} needs two rows on every node, and node {task.rank} has {task.rows}; "
                "lower topology.nodes, or share the rows out more evenly with data.partition"
            )
        return AsyncState(**vars(super().init(task)), owed={}, ages={}, staleness=0.0)

    async def step(self, comm: Communicator, task: DifferentiableTask, state: AsyncState, t: int) -> AsyncState:
        weights, neighbours = comm.neighbours(t)
        owed = dict.fromkeys(neighbours, 1) | state.owed
        due = [neighbour for neighbour in neighbours if owed[neighbour]]
        comm.send(state.x, due, "model")
        for neighbour in due:
            owed[neighbour] -= 1

        g, state = await self.gradient(comm, task, state, t)
        state = self.accumulate(state, g)
        x = self.descend(state, t)

        newest: dict[int, Tensor] = {}
        while (arrival := comm.poll("model")) is not None:
            source, model = arrival
            owed[source] = owed.get(source, 1) + 1
            if model is not None and source in neighbours:
                newest[source] = model
        for source in sorted(newest):
            x = x.add(newest[source] - state.x, alpha=weights[source])

        ages = {each: 0 if each in newest else state.ages.get(each, 0) + 1 for each in owed}
        staleness = state.staleness + (sum(ages.values()) / max(len(ages), 1) - state.staleness) / state.updates
        return replace(state, x=x, owed=owed, ages=ages, staleness=staleness)

    async def restart(self, comm: Communicator, task: DifferentiableTask, state: AsyncState) -> AsyncState:
        return replace(state, owed={})

    def report(self, state: AsyncState) -> dict[str, float]:
        return {"staleness": state.staleness}
