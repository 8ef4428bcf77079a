"""Many nodes' shares of a task, which a step takes for one node's."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from algorithms.annotations import Tensor
from algorithms.stacking import CannotStack, PerNode
from algorithms.tasks import Buffers, DifferentiableTask, Gradient, Task
from netsim import Communicator
from netsim.communicator import Work, complete
from netsim.payloads import is_tensor
from netsim.views import View
from runners.tasks.stacked.states import NodeAxis, Stacker, map_leaves, map_tensors, the_same

T = TypeVar("T")

# A group of nodes is taken in one call. Beyond these its activations need much memory, and the call saves nothing.
MOST_FLOPS_A_GROUP, MOST_PARAMETERS_A_GROUP = 2e9, 2**24


class StackedTask(Task):
    def __init__(self, shares: Sequence[Any]) -> None:
        self.shares, self.seed, self.axis = shares, shares[0].seed, NodeAxis(len(shares))

    @property
    def rank(self) -> NoReturn:  # type: ignore[override]
        raise CannotStack("the step reads the node's rank, or draws from the node's own random stream")


class StackedGradients(StackedTask, DifferentiableTask):
    """It takes each node's gradient by itself, which suits any task. A subclass takes them together."""

    def __init__(self, shares: Sequence[Any]) -> None:
        super().__init__(shares)
        self.ranks = np.array([share.rank for share in shares])
        self._rows = np.array([share.rows for share in shares])
        self.rows, self.fewest_rows = PerNode.of(self._rows), shares[0].fewest_rows
        # Counting them runs the model, which cannot be done within a step.
        self._flops_a_row: float = shares[0].flops(1)
        self._groups: dict[tuple[Any, int], Groups | None] = {}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = self.shares[0].shapes
        return shapes

    def initial_model(self) -> tuple[Tensor, Buffers]:
        start: tuple[Tensor, Buffers] = self.shares[0].initial_model()
        return start

    def flops(self, rows: int) -> float:
        return self._flops_a_row * rows

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int, **sizes: int) -> Gradient:
        rows = self.alike(np.minimum(self._rows, getattr(rows, "values", rows)))
        found: Gradient = self.axis.across(
            lambda state: self._gradients(state[0], state[1], t, rows, **sizes), (x, buffers)
        )
        return found

    def groups(self, rows: Any, positives: int) -> "Groups | None":
        if (rows, positives) not in self._groups:
            sizes = self._batch_sizes(self._rows.max() if rows == "all" else rows, positives)
            parts = []
            for kind in np.unique(sizes, axis=0):
                (places,) = np.nonzero((sizes == kind).all(1))
                flops, parameters = max(self.flops(kind[1:].sum()), 1), len(self.initial_model()[0])
                most = max(1, int(min(MOST_FLOPS_A_GROUP / flops, MOST_PARAMETERS_A_GROUP / parameters)))
                parts += np.array_split(places, -(-len(places) // most))
            self._groups[rows, positives] = Groups(self, parts) if len(parts) > 1 else None
        return self._groups[rows, positives]

    @property
    def positives(self) -> Any:
        raise CannotStack("the method has a loss of its own, and the nodes' passes cannot be taken in one call")

    def part(self, places: np.ndarray) -> Self:
        return type(self)([self.shares[place] for place in places])

    @staticmethod
    def alike(sizes: np.ndarray) -> int:
        if not isinstance(size := PerNode.of(sizes), int):
            raise CannotStack("the step takes batches by itself, and some nodes have too few rows for a whole one")
        return size

    def _batch_sizes(self, rows: int, positives: int) -> np.ndarray:
        """For each node: whether it takes any batch, and how large the batch's parts are."""
        added = [min(share.positives, positives) if positives else 0 for share in self.shares]
        return np.stack([self._rows >= self.fewest_rows, np.minimum(self._rows, rows), added], 1)

    def _gradients(self, x: Tensor, buffers: Buffers, t: int, rows: int, **sizes: int) -> Gradient:
        """Of stacked tensors."""
        found = [
            share.gradient(x[place], tuple(buffer[place] for buffer in buffers), t, rows, **sizes)
            for place, share in enumerate(self.shares)
        ]
        if any(type(each) is not Gradient for each in found):
            raise CannotStack("a pass of the model changes the parameters")
        stacked: Gradient = Stacker().stack(found)
        return stacked


class Groups:
    """Nodes whose batches differ in size, or that are too many for one call, take their gradients group by group."""

    def __init__(self, task: StackedGradients, parts: list[np.ndarray]) -> None:
        self._axis, self._parts = task.axis, [(places, task.part(places)) for places in parts]
        self._back = np.argsort(np.concatenate(parts))

    async def each(self, comm: Communicator, function: Callable[[Any, Any, Any], Awaitable[T]], state: Any) -> T:
        """`function(comm, task, state)`, which computes once at most."""
        works = np.full(self._axis.nodes, np.nan)
        result: T = self._axis.across(lambda stacked: self._each(comm, function, stacked, works), state)
        await comm.compute(tuple, work=PerNode(works))  # type: ignore[arg-type]
        return result

    def _each(self, comm: Communicator, function: Callable[..., Any], state: Any, works: np.ndarray) -> Any:
        import torch

        wholes: dict[int, tuple[Tensor, Tensor]] = {}

        def call(places: np.ndarray, task: StackedGradients) -> Any:
            def select(tensor: Tensor) -> Tensor:
                part = tensor[places[0] : places[-1] + 1] if places[-1] - places[0] < len(places) else tensor[places]
                wholes[id(part)] = tensor, part
                return part

            meter = _WorkMeter(comm)
            result = task.axis.map(lambda own: complete(function(meter, task, own)), map_tensors(select, state))
            works[places] = meter.work
            return result

        def join(leaves: Sequence[Any], field: str) -> Any:
            if not is_tensor(leaves[0]):
                return the_same(leaves, field)
            if all(id(leaf) in wholes for leaf in leaves):
                return wholes[id(leaves[0])][0]
            return torch.cat(list(leaves))[self._back]

        return map_leaves(join, [call(*part) for part in self._parts])


class _WorkMeter(View):
    def __init__(self, inner: Communicator) -> None:
        self.inner, self.work = inner, np.nan

    async def compute(
        self, fn: Callable[..., T], *args: Any, work: Work[T], steps: float = 1, seconds: float | None = None
    ) -> T:
        result = fn(*args)
        self.work = work(result) if callable(work) else work
        return result
