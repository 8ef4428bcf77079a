"""References for classes, modules and data sets from the caller's own process, which cannot be saved as files.

A reference holds a digest of what the thing does. Two that differ are then two points of a sweep, and one that has
been edited does not resume the other's run.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CellType
from typing import Any

from algorithms.registry import ALGORITHMS
from gossiplab._references_v1 import as_first_released, released_defaults
from netsim.errors import first_few
from netsim.payloads import is_tensor
from runners.common.digests import Digests
from runners.common.user_code import hand_in, short_name

_DIGESTED: dict[str, tuple[Any, Digests]] = {}
_GONE = object()


def name_algorithm(kind: type) -> str:
    if ours := [name for name, algorithm in ALGORITHMS.items() if algorithm is kind]:
        return ours[0]
    return _refer(kind, kind, as_first_released(kind.__module__, kind, repr(released_defaults(kind))))


def name_model(model: Any) -> str:
    """Of a torch module, or of a function or class that makes one."""
    if not hasattr(type(model), "state_dict"):
        maker = model.func if isinstance(model, partial) else model
        name = getattr(maker, "__name__", "")
        released = as_first_released(maker.__module__, model, name)
        return _refer(model, model, released, name if name.isidentifier() else "model")
    # A copy, since the caller may go on to train or change theirs.
    kept = _copy_of(model)
    settings = [[value for key, value in vars(part).items() if key[0] != "_"] for part in kept.modules()]
    released = as_first_released(type(kept).__module__, type(kept), repr(kept), dict(kept.state_dict()), settings)
    return _refer(partial(_copy_of, kept), kept, released, design=Digests(kept, leaving_out=kept.parameters()).whole)


def name_object(thing: Any) -> str:
    """Of a data set, a loss or a task. No item is loaded for it."""
    return _refer(thing, thing)


def _refer(thing: Any, known_by: Any, released: bytes = b"", name: str = "", design: str = "") -> str:
    name = name or getattr(known_by, "__name__", type(known_by).__name__)
    digests = Digests(known_by)
    reference = hand_in(thing, name if name.isidentifier() else "function", digests, released, design)
    _DIGESTED[reference] = known_by, digests
    return reference


@contextmanager
def as_handed_in(references: Iterable[object]) -> Iterator[list[str]]:
    """Within the block, each name that their code reads means what it did then, whatever a notebook has redefined.

    Gives warnings of what has been changed in place.
    """
    with ExitStack() as stack:
        warnings = []
        for reference in (each for each in references if isinstance(each, str) and each in _DIGESTED):
            thing, then = _DIGESTED[reference]
            for holder, name, value in then.bindings:
                now = holder.cell_contents if isinstance(holder, CellType) else holder.get(name, _GONE)
                if now is not value:
                    stack.callback(_bind, holder, name, now)
                    _bind(holder, name, value)
            values = Digests(thing).values
            if changed := [place[1] for place, digest in then.values.items() if values.get(place, digest) != digest]:
                warnings.append(
                    f"{first_few(changed)} changed after {short_name(reference)} was given to the run, "
                    "so this may not be the code that was trained"
                )
        yield warnings


def _bind(holder: dict[str, Any] | CellType, name: str, value: Any) -> None:
    if isinstance(holder, CellType):
        holder.cell_contents = value
    elif value is _GONE:
        del holder[name]
    else:
        holder[name] = value


def _copy_of(module: Any) -> Any:
    """deepcopy alone refuses lazy buffers and the weights that pruning computes, and drops a parameter's hooks."""
    from torch.nn.parameter import is_lazy

    values = (value for part in module.modules() for value in vars(part).values())
    stand_ins = {id(each): each.detach() for each in values if is_tensor(each) and not each.is_leaf}
    lazy: list[Any] = [each for each in module.buffers() if is_lazy(each)]
    stand_ins |= {id(each): type(each)(dtype=each.dtype) for each in lazy}
    copied = copy.deepcopy(module, stand_ins)
    for original, parameter in zip(module.parameters(), copied.parameters(), strict=True):
        for hook in () if is_lazy(original) else (original._backward_hooks or {}).values():
            parameter.register_hook(hook)
    return copied
