"""Any algorithm's state as bytes, without pickling.

The bytes are a length, a JSON tree, and then the contents of the tree's arrays. A dataclass or NamedTuple is
rebuilt only from the classes that the reader offers, so a file can never call for code.
"""

import dataclasses
import json
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from netsim.errors import InputError
from netsim.payloads import is_tensor

LENGTH = struct.Struct("<Q")
COLLECTIONS = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset}
ARRAY_TYPE = re.compile(r"[<>|][biufc]\d+")
TENSOR_ITEM_SIZES = {
    **dict.fromkeys(["bool", "uint8", "int8"], 1),
    **dict.fromkeys(["uint16", "int16", "float16", "bfloat16"], 2),
    **dict.fromkeys(["uint32", "int32", "float32"], 4),
    **dict.fromkeys(["uint64", "int64", "float64", "complex64"], 8),
    "complex128": 16,
}


class UnsavableError(TypeError):
    """A state holds something that cannot be stored."""


def is_record_class(value: object) -> bool:
    return isinstance(value, type) and (
        dataclasses.is_dataclass(value) or (issubclass(value, tuple) and hasattr(value, "_fields"))
    )


def record_classes_in(value: Any) -> Iterator[type]:
    if is_record_class(type(value)):
        yield type(value)
        value = _fields_of(value)
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from record_classes_in(item)


def pack(state: Any, classes: Mapping[str, type]) -> bytes:
    contents: list[Any] = []

    def store(array: np.ndarray) -> int:
        contents.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return array.nbytes

    def encode(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is bytes:
            return ["bytes", store(np.frombuffer(value, np.uint8))]
        if isinstance(value, np.ndarray | np.generic) and ARRAY_TYPE.fullmatch(value.dtype.str):
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["array", store(np.asarray(value)), value.dtype.str, shape]
        is_dense_tensor = is_tensor(value) and str(value.layout) == "torch.strided"
        if is_dense_tensor and (dtype := str(value.dtype).removeprefix("torch.")) in TENSOR_ITEM_SIZES:
            from netsim.tensors import TensorPort

            raw = TensorPort.bytes_of(value.detach().cpu().contiguous()) if value.numel() else np.empty(0, np.uint8)
            return ["tensor", store(raw), dtype, value.shape]
        if classes.get(kind.__name__) is kind:
            return ["record", kind.__name__, {name: encode(field) for name, field in _fields_of(value).items()}]
        if kind is dict:
            return ["dict", *([encode(key), encode(item)] for key, item in value.items())]
        if COLLECTIONS.get(kind.__name__) is kind:
            return [kind.__name__, *map(encode, value)]
        raise UnsavableError(
            f"the algorithm's state holds a {kind.__name__}. Keep it to numbers, text, arrays and tensors, in tuples, "
            "lists, sets, dicts, or dataclasses and NamedTuples of the algorithm's own module"
        )

    tree = json.dumps(encode(state), separators=(",", ":")).encode()
    return b"".join([LENGTH.pack(len(tree)), tree, *contents])


def with_entry(packed: bytes, key: str, value: Any) -> bytes:
    """A packed dict with one more entry."""
    entry = pack({key: value}, {})
    (first, contents), (second, more) = _split(packed), _split(entry)
    tree = json.dumps(first + second[1:], separators=(",", ":")).encode()
    return b"".join([LENGTH.pack(len(tree)), tree, memoryview(packed)[contents:], memoryview(entry)[more:]])


def _split(packed: bytes) -> tuple[Any, int]:
    """The tree, and where the contents begin."""
    position = LENGTH.size + int.from_bytes(packed[: LENGTH.size], "little")
    return json.loads(packed[LENGTH.size : position]), position


def unpack(packed: bytes, classes: Mapping[str, type], device: str) -> Any:
    def array(raw: np.ndarray, dtype: str, shape: list[int] | None) -> Any:
        values = raw.copy().view(dtype)
        return values[0] if shape is None else values.reshape(shape)

    def tensor(raw: np.ndarray, dtype: str, shape: list[int]) -> Any:
        from netsim.tensors import TensorPort

        values = TensorPort.open("cpu", staged=False).allocate(dtype, shape, on_device=True)
        if len(raw):
            TensorPort.bytes_of(values)[:] = raw
        return values.to(device)

    return _decode(packed, array, tensor, lambda name, fields: _rebuild(_class_for(name, fields, classes), fields))


def skim(packed: bytes) -> Any:
    """What `unpack` gives, but with plain numbers, and None for each array, tensor and record."""

    def number(raw: np.ndarray, dtype: str, shape: list[int] | None) -> Any:
        return raw.view(dtype).item() if shape is None else None

    return _decode(packed, number, lambda *_: None, lambda *_: None)


def _decode(packed: bytes, array: Callable[..., Any], tensor: Callable[..., Any], record: Callable[..., Any]) -> Any:
    tree, position = _split(packed)

    def fetch(size: int, item_size: int, shape: list[int]) -> np.ndarray:
        nonlocal position
        # NumPy vouches for the shape, and the bytes at hand bound it.
        if size != item_size * np.broadcast_to(np.zeros((), f"V{item_size}"), shape).size:
            raise ValueError("a shape does not fit its bytes")
        position += size
        return np.frombuffer(packed, np.uint8, size, position - size)

    def decode(node: Any) -> Any:
        match node:
            case ["bytes", int(size)]:
                return fetch(size, 1, [size]).tobytes()
            case ["array", int(size), str(dtype), list() | None as shape] if ARRAY_TYPE.fullmatch(dtype):
                return array(fetch(size, np.dtype(dtype).itemsize, shape or []), dtype, shape)
            case ["tensor", int(size), dtype, list(shape)]:
                return tensor(fetch(size, TENSOR_ITEM_SIZES[dtype], shape), dtype, shape)
            case ["record", str(name), dict(fields)]:
                return record(name, {field: decode(item) for field, item in fields.items()})
            case ["dict", *pairs]:
                return {decode(key): decode(item) for key, item in pairs}
            case [collection, *items]:
                return COLLECTIONS[collection](map(decode, items))
            case list() | dict():
                raise ValueError("an unknown node")
        return node

    value = decode(tree)
    if position != len(packed):
        raise ValueError("bytes are left over")
    return value


def _class_for(name: str, fields: dict[str, Any], classes: Mapping[str, type]) -> type:
    """The one class that can take these fields. The name only decides among several, so a class may be renamed."""
    fitting = {}
    for other, kind in classes.items():
        names, defaults = _field_names(kind), _defaults_of(kind)
        if fields.keys() <= set(names) <= fields.keys() | defaults.keys():
            fitting[other] = kind
    if name not in fitting and len(set(fitting.values())) != 1:
        raise InputError(
            f"the checkpoint holds a {name} of {', '.join(fields)}, and the algorithm now has no such class; "
            "undo the change to its state, or start again with --overwrite in place of --resume"
        )
    return fitting.get(name) or fitting.popitem()[1]


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else list(kind._fields)


def _defaults_of(kind: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(kind):
        return dict(kind._field_defaults)
    return {field.name: field.default for field in dataclasses.fields(kind) if field.default is not dataclasses.MISSING}


def _fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _field_names(record)}


def _rebuild(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    # Not through __init__, whose __post_init__ would work on the values a second time.
    record: Any = object.__new__(kind)
    fields = _defaults_of(kind) | fields
    for name in _field_names(kind):
        object.__setattr__(record, name, fields[name])
    return record
