"""References for classes, modules and data sets from the caller's own process, which cannot be saved as files.

A reference holds a digest of what the thing does. Two that differ are then two points of a sweep, and one that has
been edited does not resume the other's run.
"""

import copy
import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CellType, CodeType
from typing import Any

from algorithms.descent import Descent
from algorithms.registry import ALGORITHMS
from netsim.errors import first_few
from netsim.payloads import is_tensor
from runners.checkpoints.states import UnsavableError, pack
from runners.common.digests import Digests
from runners.common.user_code import hand_in, short_name

_DIGESTED: dict[str, tuple[Any, Digests]] = {}
_GONE = object()


def name_algorithm(kind: type) -> str:
    if ours := [name for name, algorithm in ALGORITHMS.items() if algorithm is kind]:
        return ours[0]
    return _refer(kind, kind, _as_first_released(kind.__module__, kind, repr(_released_defaults(kind))))


def name_model(model: Any) -> str:
    """Of a torch module, or of a function or class that makes one."""
    if not hasattr(type(model), "state_dict"):
        maker = model.func if isinstance(model, partial) else model
        name = getattr(maker, "__name__", "")
        released = _as_first_released(maker.__module__, model, name)
        return _refer(model, model, released, name if name.isidentifier() else "model")
    # A copy, since the caller may go on to train or change theirs.
    kept = _copy_of(model)
    settings = [[value for key, value in vars(part).items() if key[0] != "_"] for part in kept.modules()]
    released = _as_first_released(type(kept).__module__, type(kept), repr(kept), dict(kept.state_dict()), settings)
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


def _as_first_released(module: str, *things: Any) -> bytes:
    """What the first release knew these by, so that its folders resume. This and all below must stay as they are."""
    seen: dict[int, Any] = {}

    def walk(thing: Any) -> Iterator[bytes]:
        if isinstance(thing, set | frozenset):
            # Their order changes from one process to the next.
            yield repr(sorted(map(repr, thing))).encode()
        elif isinstance(thing, tuple | list | dict | partial | CodeType) or _is_code_in(module, thing):
            # Only code is looked at once. Whether two equal tuples are one object is a matter of chance.
            if not callable(thing) or id(thing) not in seen:
                seen[id(thing)] = thing
                for part in _parts(thing):
                    yield from walk(part)
        else:
            # A lazy layer's weights raise ValueError.
            with suppress(UnsavableError, ValueError):
                yield pack(thing, {})

    return b"".join(walk(things))


def _released_defaults(kind: type) -> list[tuple[str, Any]]:
    """Without the options that it has come to inherit since."""
    names = "positives_per_batch batch_size lr lr_schedule lr_drops lr_horizon optimizer gamma weight_decay"
    inherited = names.split() if issubclass(kind, Descent) else []
    bases = (base for base in reversed(kind.__mro__) if base not in Descent.__mro__)
    declared = (name for base in bases for name in inspect.get_annotations(base))
    fields = getattr(kind, "model_fields", {})
    return [(name, fields[name].default) for name in dict.fromkeys([*inherited, *declared]) if name in fields]


def _is_code_in(module: str, thing: Any) -> bool:
    return (inspect.isfunction(thing) or inspect.isclass(thing)) and thing.__module__ == module


def _parts(thing: Any) -> list[Any]:
    if inspect.isclass(thing):
        members = [(name, member) for name, member in vars(thing).items() if name == "__init__" or name[:2] != "__"]
        unwrapped = [(name, getattr(each, "fget", getattr(each, "__func__", each))) for name, each in members]
        return [*thing.__bases__, *(pair for pair in unwrapped if pair[0] != "model_config")]
    if inspect.isfunction(thing):
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        named = [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *enclosed, *named]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    return list(thing.items() if isinstance(thing, dict) else thing)


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]
