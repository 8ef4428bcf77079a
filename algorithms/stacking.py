"""What a method meets when one call of its step serves all nodes, whose states are stacked along a hidden axis.

For tensors, torch.vmap hides that axis. `PerNode` does the same for NumPy arrays and for numbers such as `task.rows`.
"""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class CannotStack(BaseException):
    """The step does something that differs from node to node, and the message says what. No step should catch it."""


class PerNode(NDArrayOperatorsMixin):
    """A number or an array for each node. It takes arithmetic, and refuses all that would mix up the nodes."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.shape, self.ndim, self.dtype = values.shape[1:], values.ndim - 1, values.dtype
        self.itemsize, self.nbytes = values.itemsize, values.nbytes // len(values)

    @classmethod
    def of(cls, numbers: np.ndarray) -> Any:
        """A plain number where all nodes have the same."""
        return numbers[0].item() if (numbers == numbers[0]).all() else cls(numbers)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain = all(isinstance(each, PerNode | np.ndarray | np.generic | int | float) for each in inputs)
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or options.keys() - {"out"} or not is_plain:
            self._refuse(ufunc.__name__)
        # `n *= 2` makes a new number, and does not change `task.rows`.
        if "out" in options and not options["out"][0].ndim:
            del options["out"]
        ndim = max(getattr(each, "ndim", 0) for each in inputs)

        def aligned(each: Any) -> Any:
            return np.expand_dims(each.values, tuple(range(1, 1 + ndim - each.ndim))) if type(each) is PerNode else each

        return PerNode(ufunc(*map(aligned, inputs), **{key: tuple(map(aligned, out)) for key, out in options.items()}))

    def __bool__(self) -> bool:
        if self.ndim or self.values.any() != self.values.all():
            raise CannotStack("the step branches on a number that differs from node to node")
        return bool(self.values[0])

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("a function of NumPy")

    def _refuse(self, what: str) -> NoReturn:
        raise CannotStack(f"the step applies {what} to a node's own numbers, which take only arithmetic")
