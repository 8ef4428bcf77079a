"""Vogels, Karimireddy and Jaggi: "PowerSGD: Practical Low-Rank Gradient Compression", NeurIPS 2019.

    M_i = v_i + e_i;  P = orthonormalise(sum of M_i Q);  Q <- sum of M_i^T P;  every member gets P Q^T
    e_i <- M_i - P P^T M_i

Q starts normal and the same on all nodes, and is kept from round to round, so each is one step of a power iteration.
"""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from pydantic import PositiveInt

from algorithms.annotations import Tensor
from algorithms.base import Collective
from algorithms.compression.arrays import beside, form_of, in_form, library
from algorithms.compression.base import Lossy
from algorithms.compression.coding import CodingView
from algorithms.compression.sums import is_compressible, with_errors
from algorithms.tasks import DifferentiableTask, Task
from netsim import InputError
from netsim.payloads import Array, Payload, join_parts, parts_of

OTHER_KINDS = "choose top-k, random-k, quantisation or half"


class PowerSgd(Lossy):
    """PowerSGD, for all-reduces: each parameter is reshaped into a matrix and sent as two low-rank factors.

    Vectors, and matrices that are no larger than their factors, are summed exactly.
    """

    name = "powersgd"

    rank: PositiveInt = 1
    """The rank of the approximation, which is the number of columns of each factor."""

    def explain_growth(self, collectives: Collection[Collective]) -> str:
        return "it sends vectors as they are, and so matrices that are small for its rank"

    def check_use(self, method: str, collectives: Collection[Collective]) -> None:
        if set(collectives) != {"all_reduce"}:
            raise InputError(
                "compression.kind: powersgd needs factors that all nodes share, and finds them by all-reduces, so it "
                f"cannot act on {'the gossip' if collectives else 'the messages'} of {method}; {OTHER_KINDS}"
            )

    def message_for(self, values: np.ndarray, task: Callable[[], Task]) -> Payload:
        shapes = self._shapes(values, task())
        matrices = [shape for shape in shapes if len(shape) == 2]
        exact = sum(shape[0] for shape in shapes if len(shape) == 1)
        counts = *(self.rank * sum(shape[side] for shape in matrices) for side in (0, 1)), exact
        return tuple(np.zeros(count, values.dtype) for count in counts)

    async def all_reduce(self, view: CodingView, value: Payload, members: Sequence[int]) -> Payload:
        given = [part for part in parts_of(value) if is_compressible(part)]
        others = tuple(part for part in parts_of(value) if not is_compressible(part))
        if not given:
            return await view.inner.sum(value, members)
        parts, label = [self.flat(part) for part in given], view.label("sum ")
        key = view.key(label, parts)
        layouts = [self._shapes(part, view.setup.task) for part in given]

        def split(flats: Sequence[Tensor], dimensions: int) -> list[Tensor]:
            """Views of the matrices, or of the vectors."""
            pieces = (piece for flat, shapes in zip(flats, layouts, strict=True) for piece in _views(flat, shapes))
            return [piece for piece in pieces if piece.ndim == dimensions]

        def project() -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
            wanted = with_errors(view, key, parts)
            ms = split(wanted, 2)
            qs = view.memory.get(f"{key} Q") or [self._first_q(view, label, i, m) for i, m in enumerate(ms)]
            return wanted, qs, [m @ q for m, q in zip(ms, qs, strict=True)]

        def reflect() -> tuple[list[Tensor], list[Tensor]]:
            ps = [library(p).linalg.qr(p).Q for p in summed_ps]
            return ps, [m.T @ p for m, p in zip(split(wanted, 2), ps, strict=True)]

        def rebuild() -> list[Tensor]:
            totals = [part.new_empty(len(part)) for part in parts]
            for total, m, p, own, q in zip(split(totals, 2), split(wanted, 2), ps, own_qs, qs, strict=True):
                library(p).mm(p, q.T, out=total)
                m.addmm_(p, own.T, alpha=-1)
            for total, error, exact in zip(split(totals, 1), split(wanted, 1), vectors, strict=True):
                total.copy_(exact)
                error.zero_()
            view.memory |= {key: wanted, f"{key} Q": list(map(_next_q, qs, last_qs))}
            return totals

        # The two products are the encoding, and the error and the result are a decoding each.
        wanted, last_qs, own_ps = await view.charged(project, parts, passes=0.5)
        (summed_ps, vectors), others = await _sum(view, members, [own_ps, split(wanted, 1)], others)
        ps, own_qs = await view.charged(reflect, parts, passes=0.5)
        (qs,), _ = await _sum(view, members, [own_qs], ())
        totals, rest = iter(await view.charged(rebuild, parts, passes=2)), iter(others)
        summed = [in_form(next(totals), form_of(x)) if is_compressible(x) else next(rest) for x in parts_of(value)]
        return join_parts(summed, isinstance(value, tuple))

    def _shapes(self, array: Array, task: Task) -> list[tuple[int, ...]]:
        """Of its matrices and vectors. A vector as long as the model is taken for one; any other array stands alone."""
        shapes = [tuple(array.shape)]
        if isinstance(task, DifferentiableTask) and shapes == [(sum(map(math.prod, task.shapes.values())),)]:
            shapes = list(task.shapes.values())
        sides = [(math.prod(shape[:1]), math.prod(shape[1:])) for shape in shapes]
        return [(n, m) if self.rank * (n + m) < n * m else (n * m,) for n, m in sides]

    def _first_q(self, view: CodingView, label: str, index: int, matrix: Tensor) -> Tensor:
        drawn = view.stream(label, index, 0)().standard_normal((matrix.shape[1], self.rank))
        q: Tensor = beside(drawn, matrix).to(matrix.dtype, copy=True)
        return q


def _next_q(q: Tensor, last: Tensor) -> Tensor:
    """Columns of length one. After a matrix of zeros the last one stays, since a zero would stay for good."""
    lengths = q.square().sum(0).sqrt()
    return (q / lengths).where(lengths > 0, last)


def _views(flat: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    pieces = flat.split_with_sizes([math.prod(shape) for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


async def _sum(
    view: CodingView, members: Sequence[int], groups: list[list[Tensor]], others: tuple[Array, ...]
) -> tuple[list[list[Tensor]], tuple[Array, ...]]:
    """One all-reduce, in which each group of tensors is one array."""
    flats = [library(group[0]).cat([each.reshape(-1) for each in group]) for group in groups if group]
    totals = iter(await view.inner.sum((*flats, *others), members) if flats or others else ())
    sums = [_views(next(totals), [each.shape for each in group]) if group else [] for group in groups]
    # A tuple's parts may differ in precision, and were joined in the highest.
    typed = [[a.to(b.dtype) for a, b in zip(*pair, strict=True)] for pair in zip(sums, groups, strict=True)]
    return typed, tuple(totals)
