"""Counts floating-point operations by torch's own formulas."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch.utils.flop_counter import FlopCounterMode


def count_flops(work: Callable[[], object]) -> int:
    """`work` must change nothing, as it may run twice."""
    # The quick way leans on torch's private names, which any release may change.
    with suppress(ImportError, AttributeError, TypeError, NotImplementedError):
        if total := _count_quickly(work):
            return total
    with FlopCounterMode(display=False) as counter:
        work()
    return int(counter.get_total_flops())


def _count_quickly(work: Callable[[], object]) -> int:
    """FlopCounterMode first spends seconds on importing the compiler."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import flop_registry

    class Counter(TorchDispatchMode):
        total = 0

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            if formula := flop_registry.get(func.overloadpacket):
                self.total += formula(*args, **kwargs or {}, out_val=result)
            return result

    with Counter() as counter:
        work()
    return int(counter.total)
