"""Mistakes in a user's step that Python reports obscurely, or only with a warning."""

import linecache
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from netsim.errors import InputError

_NEVER_AWAITED = r"coroutine '(?:.*\.)?(\w+)' was never awaited"


def mend_for(error: Exception) -> str | None:
    if isinstance(error, TypeError | AttributeError) and "coroutine" in str(error):
        return "a call such as `gossip` or `self.gradient` lacks its `await`"
    if isinstance(error, ValidationError) and error.errors()[0]["type"] == "frozen_instance":
        return "all nodes share the method's object; keep what a node remembers in its state"
    return None


@contextmanager
def watching_awaits() -> Iterator[Callable[[], None]]:
    """Gives a check that raises once a coroutine has been dropped. The run would go on without its messages."""
    dropped: list[str] = []
    show = warnings.showwarning

    def note(message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        match = re.match(_NEVER_AWAITED, str(message))
        # The collector may come upon another program's coroutine, such as a notebook's, at any line. So the line must
        # hold the call, whose name may be a part of the coroutine's: `gossip` gives `gossip_by_messages`.
        calls = re.findall(r"(\w+)\(", linecache.getline(filename, lineno))
        if name := next((call for call in calls if match and call in (match[1], *match[1].split("_"))), None):
            dropped.append(f"{filename}, line {lineno}: `{name}` was called but never ran; put `await` before it")
        else:
            show(message, category, filename, lineno, *rest)

    def check() -> None:
        if dropped:
            raise InputError(dropped[0])

    with warnings.catch_warnings():
        warnings.filterwarnings("default", _NEVER_AWAITED, RuntimeWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        yield check
