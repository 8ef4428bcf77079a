"""The Communicator of all nodes at once. It does the collectives' arithmetic, and has a `Player` time them."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

import numpy as np
from scipy import sparse

from algorithms.annotations import Tensor
from algorithms.stacking import CannotStack, PerNode
from netsim.backends.endpoint import unused_tag, used_tag
from netsim.backends.simulated.player import CUT, Operation, Player, round_of
from netsim.backends.tape import COMPUTE, RECV, RING, SEND, START, WAIT, Tape
from netsim.communicator import PAIRS, Communicator, Pending, PendingSum, Work
from netsim.hardware.full_size import Magnifier
from netsim.mailbox import Tag
from netsim.payloads import Payload, is_tensor, join_parts, parts_of
from netsim.topologies.mixing import Mixing
from runners.tasks.stacked.states import NodeAxis

T = TypeVar("T")

MOST_KEPT = 256
# From this share of a matrix's entries on, the dense product is the faster.
DENSE_SHARE = 0.05


class StackedCommunicator(Communicator):
    """Without a player it only computes, as for a rehearsal."""

    def __init__(self, mixing: Mixing, axis: NodeAxis, magnifier: Magnifier) -> None:
        self.size, self.gossip_override = mixing.size, self._gossip
        self.player: Player | None = None
        self.tapes: Sequence[Tape] = ()
        self.sums: dict[Tag, Payload] = {}
        """The results of the all-reduces that have been started and not yet waited for."""
        self._mixing, self._axis, self._magnifier = mixing, axis, magnifier
        self._defined: dict[Hashable, tuple[int, list[Operation | None]]] = {}
        self._tensor_matrix = lru_cache(MOST_KEPT if mixing.repeats else 1)(self._to_tensor)

    @property
    def rank(self) -> NoReturn:  # type: ignore[override]
        raise CannotStack("the step reads the node's rank, or calls a collective in which the nodes' parts differ")

    def _refuse_messages(self, *_: Any, **__: Any) -> NoReturn:
        raise CannotStack("the step looks at the node's neighbours, or sends messages of its own")

    neighbours = send = recv = recv_any = poll = _refuse_messages

    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        """`work` may be a `PerNode`, with NaN where a node does not compute."""
        result = fn(*args)
        found: Any = work(result) if callable(work) else work
        works = np.broadcast_to(np.asarray(getattr(found, "values", found), float), self.size)
        price = () if steps == 1 and seconds is None else (float(steps),) if seconds is None else (0, float(seconds))
        if (
            (works < 0).any()
            or not (isinstance(found, PerNode) or found >= 0)
            or not all(0 <= each < math.inf for each in price)
        ):
            raise CannotStack("a computation has no sound price")
        factor = self._magnifier.factor

        def own(rank: int) -> Operation | None:
            return None if math.isnan(works[rank]) else (COMPUTE, float(works[rank]) * factor, *price)

        self.do((COMPUTE, works.tobytes() if isinstance(found, PerNode) else found, price), own)
        return result

    async def sum(self, value: Payload, members: Sequence[int]) -> Payload:
        self.do((RING, None, self._magnifier.measure(value)))
        return self._total(value)

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        tag = unused_tag(tag, self.sums)
        self.do((START, None, tag, self._magnifier.measure(value)))
        self.sums[tag] = self._total(value)
        return PendingSum(tag)

    async def finish_sum(self, tag: Tag) -> Payload:
        self.do((WAIT, used_tag(tag, self.sums)))
        return self.sums.pop(tag)

    async def swap(self, value: Payload, partners: Sequence[int]) -> Payload:
        size, key = self._magnifier.size_of(value), tuple(partners)
        self.do((SEND, key, size), lambda rank: None if key[rank] == rank else (SEND, (key[rank],), PAIRS, size))
        self.do((RECV, key), lambda rank: None if key[rank] == rank else (RECV, key[rank], PAIRS))
        return self._across(value, lambda stacked: stacked[np.array(partners)])

    def do(self, key: tuple[Any, ...], own: Callable[[int], Operation | None] | None = None) -> None:
        """Each node does its `own` operation of a tape, or else all do `key`. Equal keys stand for equal operations."""
        if self.player is None:
            return
        if key not in self._defined:
            if len(self._defined) == MOST_KEPT:
                self._defined.clear()
            operations: list[Operation | None] = [key] * self.size if own is None else list(map(own, range(self.size)))
            self._defined[key] = self.player.define(operations), operations
        number, operations = self._defined[key]
        self.player.add([number])
        for tape, operation in zip(self.tapes if key != (CUT,) else (), operations, strict=False):
            if operation is not None:
                tape.record(operation)

    async def _gossip(self, value: Payload, round: int) -> Payload:
        phase, size = round % self._mixing.period if self._mixing.repeats else round, self._magnifier.size_of(value)
        self.do(("gossip", phase, size), lambda rank: round_of(self._mixing, rank, phase, size))

        def mix(stacked: Any) -> Any:
            rows = stacked.reshape(self.size, math.prod(stacked.shape[1:]))
            if is_tensor(stacked):
                return (self._tensor_matrix(phase, rows.dtype, rows.device) @ rows).view(stacked.shape)
            return (self._mixing.matrix(phase).astype(rows.dtype) @ rows).reshape(stacked.shape)

        if not all(part.is_floating_point() if is_tensor(part) else part.dtype.kind == "f" for part in parts_of(value)):
            raise CannotStack("the step gossips numbers that are not floating-point")
        return self._across(value, mix)

    def _to_tensor(self, phase: int, dtype: Any, device: Any) -> Tensor:
        import torch

        matrix = sparse.coo_array(self._mixing.matrix(phase))
        places = torch.from_numpy(np.stack([matrix.row, matrix.col]))
        tensor = torch.sparse_coo_tensor(places, matrix.data, matrix.shape, dtype=dtype, check_invariants=True)
        return (tensor.to_dense() if matrix.nnz > DENSE_SHARE * self.size**2 else tensor.coalesce()).to(device)

    def _total(self, value: Payload) -> Payload:
        def total(stacked: Any) -> Any:
            return stacked.sum(0, dtype=stacked.dtype)

        return self._across(value, total, gives_stacked=False)

    def _across(self, value: Payload, function: Callable[[Any], Any], gives_stacked: bool = True) -> Payload:
        """Applies the function to each part's stack, be it of tensors or of arrays."""

        def apply(part: Any) -> Any:
            if is_tensor(part):
                return function(part)
            stacked = part.values if isinstance(part, PerNode) else np.broadcast_to(part, (self.size, *part.shape))
            return PerNode(function(stacked)) if gives_stacked else np.asarray(function(stacked))

        parts = self._axis.across(lambda stacked: list(map(apply, stacked)), parts_of(value), gives_stacked)
        return join_parts(parts, isinstance(value, tuple))
