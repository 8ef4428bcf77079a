"""McMahan et al.: "Communication-Efficient Learning of Deep Networks from Decentralized Data", AISTATS 2017. The
server's optimisers are from Reddi et al.: "Adaptive Federated Optimization", ICLR 2021."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import model_validator

from algorithms.annotations import Mixing, Tensor
from algorithms.base import MessageSizes
from algorithms.compression import sums
from algorithms.compression.coding import CodingView
from algorithms.descent import Rate, Share
from algorithms.low_communication.outer import Momentum, OuterDescent, OuterState
from algorithms.optimizers import Adam, HeavyBall, Sgd
from algorithms.tasks import DifferentiableTask
from netsim import Communicator, gather
from netsim.seeding import random_stream

SERVER = 0
ROWS_BYTES = 8
FEDADAM_DEFAULTS = {"outer_lr": 0.01, "outer_momentum": 0.9}


class FedAvg(OuterDescent):
    """Federated averaging. Node 0 is the server, whose z is evaluated, and like the others also a client.

    every period steps, for newly drawn clients:  x <- z;  then period times  x <- x - eta g
    on the server:  d = the clients' mean of z - x, weighted by their rows;  v <- mu v + d;  z <- z - beta v
    """

    name = "fedavg"
    compresses: ClassVar = set()

    participation: Share = 1.0
    """The fraction of the nodes that are drawn as clients in each round. The count is rounded, and is at least one."""
    outer_lr: Rate = 1.0
    """beta: the server's learning rate. With 1, z becomes the clients' mean. With FedAdam the default is 0.01."""
    outer_momentum: Momentum = 0.0
    """mu: the server's momentum coefficient. With FedAdam the default is 0.9."""
    outer_optimizer: Literal["sgd", "adam"] = "sgd"
    """The server's optimiser. `adam` is FedAdam, with beta2 = 0.99, epsilon = 0.001 and no bias correction."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_fedadams_rates(cls, table: dict[str, Any]) -> dict[str, Any]:
        return FEDADAM_DEFAULTS | table if table.get("outer_optimizer") == "adam" else table

    def outer_rule(self) -> Sgd:
        gamma = 1 - self.outer_momentum
        return Adam(gamma, 0.99, 1e-3, corrects_bias=False) if self.outer_optimizer == "adam" else HeavyBall(gamma)

    async def step(self, comm: Communicator, task: DifferentiableTask, state: OuterState, t: int) -> OuterState:
        clients = draw_clients(comm.size, self._count(comm.size), task.seed, t // self.period)
        if t % self.period == 0:
            if comm.rank == SERVER:
                comm.send((state.z, *state.buffers), sorted(clients - {SERVER}), "model")
            if comm.rank in clients:
                z, *buffers = (state.z, *state.buffers) if comm.rank == SERVER else await comm.recv(SERVER, "model")
                # A client remembers nothing from its last round but what compression has held back.
                x = sums.with_unsent(comm, z)
                state = replace(state, x=x, z=z, buffers=tuple(buffers), **self._inner_rule().init(z)._asdict())
        if comm.rank in clients:
            state = await self.inner_step(comm, task, state, t)
        if (t + 1) % self.period or comm.rank not in (group := clients | {SERVER}):
            return state
        rows = np.array(task.rows * (comm.rank in clients), np.int64)
        model = await _pack(comm, state) if comm.rank in clients else ()
        reports = await gather(comm, (rows, *model, *state.buffers), root=SERVER, group=group)
        if reports is None:
            return state
        return self._serve(state, [await _unpack(comm, state, each) for each in reports if each[0]])

    def _serve(self, state: OuterState, reports: list[tuple[Any, ...]]) -> OuterState:
        if not reports:
            return state
        rows, *columns = zip(*reports, strict=True)
        x, *buffers = (_weighted_mean(copies, [int(count) for count in rows]) for copies in columns)
        z, v = self.outer_step(state.z, state.outer[0], state.z - x)
        return replace(state, z=z, buffers=tuple(buffers), outer=(v,))

    def evaluated_state(self, task: Any, state: OuterState) -> OuterState | None:
        return super().evaluated_state(task, state) if task.rank == SERVER else None

    def bytes_per_round(self, mixing: Mixing, model_bytes: int) -> float:
        """On average, as the server is among the clients in some rounds, and without a model's buffers."""
        return self._count(mixing.size) * (mixing.size - 1) / mixing.size * (2 * model_bytes + ROWS_BYTES)

    def planned_bytes(self, mixing: Mixing, sizes: MessageSizes) -> float:
        """The server's model goes out whole."""
        return (
            self.bytes_per_round(mixing, sizes.whole_bytes) + self.bytes_per_round(mixing, sizes.sent(sizes.parameters))
        ) / 2

    def _count(self, nodes: int) -> int:
        return max(1, round(self.participation * nodes))


async def _pack(comm: Communicator, state: OuterState) -> tuple[Any, ...]:
    """A client's model, or under compression a code of its change."""
    if not isinstance(comm, CodingView):
        return (state.x,)
    return await sums.encode(comm, comm.compressor, state.z - state.x, sums.FIRST_SUM)


async def _unpack(comm: Communicator, state: OuterState, report: tuple[Any, ...]) -> tuple[Any, ...]:
    if not isinstance(comm, CodingView):
        return report
    end = len(report) - len(state.buffers)
    change = await sums.decode(comm, comm.compressor, [report[1:end]], sums.forms_of(state.z), sums.FIRST_SUM, comm.t)
    return report[0], state.z - change, *report[end:]


# Every node asks in every step of a round.
@lru_cache(256)
def draw_clients(nodes: int, count: int, seed: int, round: int) -> frozenset[int]:
    return frozenset(random_stream(seed, "clients", step=round).choice(nodes, count, replace=False).tolist())


def _weighted_mean(copies: tuple[Tensor, ...], weights: list[int]) -> Tensor:
    """Counts, constants and buffers whose sizes differ are the first client's."""
    first = copies[0]
    if not first.is_floating_point() or all(each.shape != first.shape or each.equal(first) for each in copies[1:]):
        return first
    total = first.new_zeros(first.shape)
    for each, weight in zip(copies, weights, strict=True):
        total.add_(each, alpha=weight / sum(weights))
    return total
