"""What the compiled network models share: how they are compiled, and a timetable of what is due when.

The timetable is a binary heap of places in an array of entries, each with a `due`, a `ticket` and a `place`. Entries
that are due at once go in the order in which they were booked.
"""

from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

F = TypeVar("F")
NONE = -1
WAITING, TICKETS = range(2)
"""Places in `counts`."""
# Nothing here allocates, and without its runtime Numba compiles sooner and counts no references.
BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def part(function: F) -> F:
    """Of a kernel. Python cannot call it."""
    options: dict[str, Any] = BARE | {"no_cpython_wrapper": True}
    return cast(F, njit(**options)(function))


def record(numbers: str, indices: str) -> np.dtype[Any]:
    return np.dtype([*((name, "f8") for name in numbers.split()), *((name, "i4") for name in indices.split())], True)


def grown(table: np.ndarray, length: int) -> np.ndarray:
    longer = np.zeros((length, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer


@part
def book(entries: Any, timetable: Any, counts: Any, index: int, due: float) -> None:
    """Enter one in the timetable, or move it there."""
    book_with(entries, timetable, counts, index, due, draw_ticket(counts))


@part
def draw_ticket(counts: Any) -> int:
    """Never 0."""
    counts[TICKETS] += 1
    ticket: int = counts[TICKETS]
    return ticket


@part
def book_with(entries: Any, timetable: Any, counts: Any, index: int, due: float, ticket: float) -> None:
    entry = entries[index]
    entry.due, entry.ticket = due, ticket
    if entry.place == NONE:
        entry.place = counts[WAITING]
        counts[WAITING] += 1
    _sift(entries, timetable, counts[WAITING], index, entry.place)


@part
def pop(entries: Any, timetable: Any, counts: Any) -> int:
    first: int = timetable[0]
    counts[WAITING] -= 1
    _sift(entries, timetable, counts[WAITING], timetable[counts[WAITING]], 0)
    entries[first].place = NONE
    return first


@part
def _sift(entries: Any, timetable: Any, waiting: int, index: int, place: int) -> None:
    """Put an entry where it belongs in the heap, starting from a free place."""
    while True:
        other = (place - 1) // 2
        if place == 0 or not _is_before(entries[index], entries[timetable[other]]):
            other = 2 * place + 1
            if other + 1 < waiting and _is_before(entries[timetable[other + 1]], entries[timetable[other]]):
                other += 1
            if other >= waiting or not _is_before(entries[timetable[other]], entries[index]):
                break
        timetable[place] = timetable[other]
        entries[timetable[place]].place, place = place, other
    timetable[place], entries[index].place = index, place


@part
def _is_before(first: Any, second: Any) -> bool:
    before: bool = first.due < second.due or (first.due == second.due and first.ticket < second.ticket)
    return before
