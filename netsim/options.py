"""The base of everything that a scenario configures.

A field with its docstring is the only declaration of an option: validation, error messages and the
scenario reference all come from it. Modules that declare options import nothing heavy at their top,
so that a mistake in a scenario is reported at once.
"""

from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Immutable, validated settings. Unknown keys, NaN and values of another type are refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Choice(Options):
    """Options that a scenario picks by name, such as a topology or an algorithm."""

    name: ClassVar[str]


C = TypeVar("C", bound=Choice)


def by_name(*choices: type[C]) -> dict[str, type[C]]:
    return {choice.name: choice for choice in choices}
