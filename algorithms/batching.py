"""Lets the simulated nodes of one process share a call.

A node's call is queued as its computation starts, and the queue is run when the first result is due. So each node
takes the simulated time that it would alone, and all that compute at that moment are served together.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from algorithms.annotations import Tensor
from netsim import Communicator

T = TypeVar("T")


@dataclass
class _Group:
    calls: list[tuple[Any, ...]] = field(default_factory=list)
    results: Sequence[Any] = ()


class Batcher:
    def __init__(self, cat: Callable[[list[Tensor]], Tensor]) -> None:
        self.cat = cat
        self._queued: dict[Hashable, _Group] = {}

    async def compute(
        self,
        comm: Communicator,
        alone: Callable[..., T],
        together: Callable[..., Sequence[T]],
        *args: Any,
        kind: Hashable,
        work: Callable[[Any], float],
    ) -> T:
        """`alone(*args)`, or this node's result from `together`, which gets each argument as a tuple over the nodes.

        Only calls of one `kind` go together. `work` is called before there is a result.
        """
        group = self._queued.get(kind) or self._queued.setdefault(kind, _Group())
        place = len(group.calls)
        group.calls.append(args)
        await comm.compute(tuple, work=work)
        if not group.results:
            calls = self._queued.pop(kind).calls
            group.results = [alone(*args)] if len(calls) == 1 else together(*zip(*calls, strict=True))
        result: T = group.results[place]
        return result
