"""Stacks the nodes' states along a first axis, and calls functions that do not see that axis."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from algorithms.annotations import Tensor
from algorithms.stacking import CannotStack, PerNode
from netsim.payloads import copy_array, is_tensor


def map_leaves(function: Callable[[Sequence[Any], str], Any], trees: Sequence[Any], field: str = "state") -> Any:
    """One tree of the same form. `function` gets the trees' leaves at a place, and the name of the field that is in."""
    first = trees[0]
    kind: Any = type(first)
    if len(trees) > 1 and any(type(tree) is not kind or _keys(tree) != _keys(first) for tree in trees):
        raise CannotStack(f"the nodes' `{field}` differ in form")
    if (fields := _field_names(kind)) is not None:
        record = object.__new__(kind)
        for name in fields:
            object.__setattr__(record, name, map_leaves(function, [getattr(tree, name) for tree in trees], name))
        return record
    if kind is dict:
        return {key: map_leaves(function, [tree[key] for tree in trees], field) for key in first}
    if kind is list or issubclass(kind, tuple):
        names = getattr(kind, "_fields", None)
        columns = zip(zip(*trees, strict=True), names or [field] * len(first), strict=True)
        items = [map_leaves(function, column, name) for column, name in columns]
        return kind(items) if names is None else kind(*items)
    return function(trees, field)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaves, _: function(leaves[0]) if is_tensor(leaves[0]) else leaves[0], [tree])


def copied(tree: Any) -> Any:
    def copy(leaves: Sequence[Any], _: str) -> Any:
        if isinstance(leaf := leaves[0], PerNode):
            return PerNode(leaf.values.copy())
        return copy_array(leaf) if is_tensor(leaf) or isinstance(leaf, np.ndarray) else leaf

    return map_leaves(copy, [tree])


def are_equal(first: Any, second: Any) -> bool:
    def compare(leaves: Sequence[Any], _: str) -> None:
        a, b = (leaf.values if isinstance(leaf, PerNode) else leaf for leaf in leaves)
        is_equal = (a == b) | ((a != a) & (b != b))  # NaN equals itself here
        found.append(is_equal if isinstance(is_equal, bool) else bool(is_equal.all()))

    found: list[bool] = []
    map_leaves(compare, [first, second])
    return all(found)


def the_same(leaves: Sequence[Any], field: str) -> Any:
    """A leaf that is neither an array nor a tensor, and so is held once for all."""
    if not isinstance(leaves[0], bool | int | float | str | bytes | frozenset | None):
        raise CannotStack(f"the state's `{field}` holds a {type(leaves[0]).__name__}")
    if any(leaf != leaves[0] for leaf in leaves[1:]):
        raise CannotStack(f"the state's `{field}` is no tensor, and differs from node to node")
    return leaves[0]


class Stacker:
    """The tensors in the `padded` fields may differ in length, and are filled up with zeros."""

    def __init__(self, padded: Collection[str] = ()) -> None:
        self._padded = padded
        self._lengths: dict[str, list[int]] = {}

    def stack(self, states: Sequence[Any]) -> Any:
        return map_leaves(self._stack, states)

    def unstack(self, state: Any, rank: int) -> Any:
        def own(leaves: Sequence[Any], field: str) -> Any:
            if isinstance(leaf := leaves[0], PerNode):
                return leaf.values[rank]
            if is_tensor(leaf):
                return leaf[rank, : self._lengths[field][rank]] if field in self._lengths else leaf[rank]
            return leaf

        return map_leaves(own, [state])

    @staticmethod
    def checked(state: Any) -> Any:
        """A stacked state that a step has made."""

        def check(leaves: Sequence[Any], field: str) -> None:
            if not (is_tensor(leaves[0]) or isinstance(leaves[0], PerNode | np.ndarray | np.generic)):
                the_same(leaves, field)

        map_leaves(check, [state])
        return state

    def _stack(self, leaves: Sequence[Any], field: str) -> Any:
        if not (is_tensor(first := leaves[0]) or isinstance(first, np.ndarray | np.generic)):
            return the_same(leaves, field)
        if field in self._padded:
            from torch.nn.utils.rnn import pad_sequence

            self._lengths[field] = list(map(len, leaves))
            return pad_sequence(list(leaves), batch_first=True)
        if any(leaf.shape != first.shape or leaf.dtype != first.dtype for leaf in leaves):
            raise CannotStack(f"the nodes' `{field}` differ in shape")
        if not is_tensor(first):
            return PerNode(np.stack(leaves))
        import torch

        return torch.stack(list(leaves))


class NodeAxis:
    """The first axis of some nodes' stacked tensors. `map` hides it, and within that `across` shows it again."""

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self._marker: Tensor | None = None
        """Each node's place on the hidden axis. With it, torch calls `across` even where no other has the axis."""

    def map(self, function: Callable[[Any], Any], tree: Any) -> Any:
        """As if for each node. A tensor that the function only hands on comes back as the very one that went in."""
        if not (stacked := _tensors_in(tree)):
            return _without_tensors(function(tree))
        import torch

        def mapped(marker: Tensor, *own: Tensor) -> tuple[Tensor, ...]:
            self._marker = marker
            results.append(function(_with_tensors(tree, own)))
            given = {id(view): whole for view, whole in zip(own, stacked, strict=True)}
            found = _tensors_in(results[0])
            passed_on.extend(given.get(id(tensor)) for tensor in found)
            return marker, *(tensor for tensor, whole in zip(found, passed_on, strict=True) if whole is None)

        results: list[Any] = []
        passed_on: list[Tensor | None] = []
        try:
            new = iter(torch.vmap(mapped)(torch.arange(self.nodes), *stacked)[1:])
        finally:
            self._marker = None
        return _with_tensors(results[0], [next(new) if whole is None else whole for whole in passed_on])

    def hide(self, stacked: Tensor) -> Tensor:
        """Within `map`. It copies, and for a small tensor is still quicker than `across`."""
        return stacked[self._marker]

    def across(self, function: Callable[[Any], Any], tree: Any = (), gives_stacked: bool = True) -> Any:
        """The function gets and gives stacked tensors; or without `gives_stacked` gives one result for all nodes."""
        if self._marker is None:
            return function(_without_tensors(tree))

        def unmapped(*stacked: Tensor) -> tuple[Tensor, ...]:
            results.append(function(_with_tensors(tree, stacked)))
            return tuple(_tensors_in(results[0]))

        results: list[Any] = []
        tensors = _crossing().apply(unmapped, 0 if gives_stacked else None, self._marker, *_tensors_in(tree))
        return _with_tensors(results[0], tensors)


@cache
def _crossing() -> Any:
    import torch

    class Crossing(torch.autograd.Function):
        """Only its rule for vmap is ever used."""

        @staticmethod
        def setup_context(*_: Any) -> None: ...

        @staticmethod
        def forward(*_: Any) -> None: ...

        @staticmethod
        def vmap(info: Any, axes: Sequence[int | None], function: Any, axis: int | None, *tensors: Tensor) -> Any:
            stacked = (
                tensor.expand(info.batch_size, *tensor.shape) if at is None else tensor.movedim(at, 0)
                for tensor, at in zip(tensors[1:], axes[3:], strict=True)
            )
            results = function(*stacked)
            return results, (axis,) * len(results)

    return Crossing


def _without_tensors(tree: Any) -> Any:
    """Where the state has none, nothing would give them the axis."""
    if _tensors_in(tree):
        raise CannotStack("the step makes tensors, and the state has none")
    return tree


def _tensors_in(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, tree)
    return found


def _with_tensors(tree: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), tree)


def _keys(tree: Any) -> Any:
    return tree.keys() if type(tree) is dict else len(tree) if isinstance(tree, tuple | list) else None


@cache
def _field_names(kind: Any) -> list[str] | None:
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None
