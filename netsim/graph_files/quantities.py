"""A file's latencies and bandwidths, from the way that they are written to seconds and to bytes a second."""

import re
from collections.abc import Iterable
from functools import cached_property

from netsim.graph_files.headings import DIMENSIONS, Measure

_NUMBER = re.compile(r"([+-]?[\d.,]+(?:[eE][+-]?\d+)?)(.*)", re.ASCII | re.DOTALL)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_WITH_POINT = re.compile(r"[+-]?(\d*(\.\d*)?([eE].*)?|[1-9]\d{0,2}(,\d{3})+(\.\d+)?)")
_SWAPPED = str.maketrans(".,", ",.")
EXAMPLES = {"latency": ("ms", "latency_ms"), "bandwidth": ("Mbit/s", "bandwidth_Mbps")}


class Quantities:
    """1.000 and 1,000 may each be one or a thousand. `decimal` decides, or else those `values` that show their mark.

    If none does, a point is a decimal one. Semicolons go with decimal commas, so between them that leaves a `doubt`.
    """

    def __init__(self, values: Iterable[object], decimal: str | None, has_semicolons: bool) -> None:
        self._values, self._decimal, self._has_semicolons = values, decimal, has_semicolons
        self.doubt: str | None = None

    def parse(self, value: object, measure: Measure, unit: str | None) -> float:
        """`unit` is for a bare number. Raises ValueError."""
        text = self._with_point(value) if isinstance(value, str) else str(value)
        if (number := _NUMBER.fullmatch(text)) and not number[2]:
            if unit is None:
                example, heading = EXAMPLES[measure]
                raise ValueError(
                    f"the {measure} {str(value)[:40]!r} has no unit, and its heading names none as clearly as "
                    f'{heading} does; set network.{measure}_unit, as in "{example}"'
                )
            text = f"{text} {unit}"
        return float(DIMENSIONS[measure].parse(text))

    def _with_point(self, text: str) -> str:
        if not (readings := _readings(text)):
            return text
        if self._decimal:
            if self._decimal not in readings:
                raise ValueError(f'{text[:40]!r} does not fit network.decimal = "{self._decimal}"')
            return readings[self._decimal]
        if len(distinct := set(readings.values())) == 1:
            return distinct.pop()
        if len(self._marks_shown) == 1:
            return readings[min(self._marks_shown)]
        doubt = (
            f"{text[:40]!r} leaves the decimal mark in doubt: it is {readings['.'][:40]} if that is a point, and "
            f'{readings[","][:40]} if it is a comma; set network.decimal to "." or ","'
        )
        if "." not in text or self._marks_shown:
            raise ValueError(doubt)
        if self._has_semicolons:
            self.doubt = self.doubt or doubt
        return readings["."]

    @cached_property
    def _marks_shown(self) -> set[str]:
        each = map(_readings, {value for value in self._values if isinstance(value, str)})
        return {mark for readings in each if len(readings) == 1 for mark in readings}


def _readings(text: str) -> dict[str, str]:
    """By each decimal mark that it can have: the same with a point, and without marks for thousands."""
    if (parts := _NUMBER.fullmatch(_SPACED_THOUSANDS.sub("", text.strip()))) is None:
        return {}
    number, unit = parts.groups()
    spellings = {".": number, ",": number.translate(_SWAPPED)}
    return {mark: spelt.replace(",", "") + unit for mark, spelt in spellings.items() if _WITH_POINT.fullmatch(spelt)}
