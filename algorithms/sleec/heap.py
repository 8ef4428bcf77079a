"""The largest few of many values, in a binary heap whose root is the least of them."""

from typing import Any

from algorithms.multilabel.parts import part


@part
def replace_least(values: Any, items: Any, value: Any, item: Any) -> None:
    at = 0
    while 2 * at + 1 < len(values):
        child = 2 * at + 1
        child += child + 1 < len(values) and values[child + 1] < values[child]
        if values[child] >= value:
            break
        values[at], items[at] = values[child], items[child]
        at = child
    values[at], items[at] = value, item
