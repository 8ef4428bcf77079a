"""Quantities written with a unit, such as "5 ms". Only the listed units are read, so none is misread."""

import re
from decimal import Decimal
from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator

_PREFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
# So that no time overflows, which would look like a deadlock.
_LARGEST = 1e30
_NUMBER_AND_UNIT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*([^\d\s,.].*)?", re.ASCII)


def _with_prefixes(unit: str, size: str) -> dict[str, Decimal]:
    return {prefix + unit: factor * Decimal(size) for prefix, factor in _PREFIXES.items()}


class Quantity(float):
    """A value in base units that remembers how it was written."""

    text: str

    def __new__(cls, value: float, text: str = "") -> Self:
        quantity = super().__new__(cls, value)
        quantity.text = text
        return quantity


class Dimension:
    def __init__(self, units: dict[str, Decimal], aliases: dict[str, str], example: str, zero: bool) -> None:
        self._factors = units | {alias: units[unit] for alias, unit in aliases.items()}
        self.units = tuple(units)
        self._mend = f'write it like "{example}", with one of the units {", ".join(units)}'
        self._zero_allowed = zero

    def knows(self, unit: str) -> bool:
        return unit in self._factors

    def parse(self, written: object) -> Quantity:
        if isinstance(written, Quantity):
            return written
        text = " ".join(str(written).split())
        match = _NUMBER_AND_UNIT.fullmatch(text)
        if match is None:
            raise ValueError(f"{written!r} is not a finite number with a unit; {self._mend}")
        number, unit = match.groups()
        if unit not in self._factors:
            problem = "has no unit" if unit is None else f"has the unknown unit {unit!r}"
            raise ValueError(f"{written!r} {problem}; {self._mend}")
        value = float(Decimal(number) * self._factors[unit])
        if value > _LARGEST or (0 < value < 1 / _LARGEST and not self._zero_allowed):
            raise ValueError(f"{written!r} is too {'large' if value > 1 else 'small'}; {self._mend}")
        if value < 0 or (value == 0 and not self._zero_allowed):
            raise ValueError(f"must be {'zero or more' if self._zero_allowed else 'above zero'}, not {written!r}")
        return Quantity(value, text)


TIME = Dimension(
    {
        "ns": Decimal("1e-9"),
        "us": Decimal("1e-6"),
        "ms": Decimal("1e-3"),
        "s": Decimal(1),
        "min": Decimal(60),
    },
    {"\N{MICRO SIGN}s": "us", "\N{GREEK SMALL LETTER MU}s": "us"},
    example="5 ms",
    zero=True,
)
BANDWIDTH = Dimension(
    _with_prefixes("bit/s", "0.125") | _with_prefixes("B/s", "1"),
    {prefix + alias: prefix + "bit/s" for prefix in _PREFIXES for alias in ("bps", "b/s")},
    example="100 Mbit/s",
    zero=False,
)
SPEED = Dimension(
    _with_prefixes("FLOP/s", "1"),
    {prefix + "FLOPS": prefix + "FLOP/s" for prefix in _PREFIXES},
    example="10 GFLOP/s",
    zero=False,
)
SIZE = Dimension(_with_prefixes("B", "1"), {}, example="45 MB", zero=False)

_as_written = PlainSerializer(lambda quantity: quantity.text, return_type=str)
Seconds = Annotated[float, PlainValidator(TIME.parse), _as_written]
Bytes = Annotated[float, PlainValidator(SIZE.parse), _as_written]
BytesPerSecond = Annotated[float, PlainValidator(BANDWIDTH.parse), _as_written]
FlopsPerSecond = Annotated[float, PlainValidator(SPEED.parse), _as_written]
