"""The user's own Compressor class, checked for the mistakes that would otherwise give wrong numbers without a word."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithms.compression import COMPRESSIONS, Compression, Compressor
from netsim.errors import InputError
from netsim.payloads import is_tensor, size_of
from runners.common.user_code import (
    load_reference,
    problem_with_class,
    resolve_reference,
    running_user_code,
    short_name,
)

PARAMETERS = {"encode": ["values", "stream"], "decode": ["code", "count", "stream"]}
# Half precision's rounding passes, and no code that fails to add.
ADDING_TOLERANCE = 0.02


def user_compressor(written: str, folders: list[Path]) -> type[Compressor]:
    """The class, under its reference as its name."""
    reference = resolve_reference(written, folders)
    found = load_reference(reference)
    if not (isinstance(found, type) and issubclass(found, Compressor)):
        raise InputError(f"{written} is no compressor; name a subclass of gossiplab.Compressor")
    if problem := problem_with_class(found, Compressor, PARAMETERS, "as in `fraction: float = 0.1`"):
        raise InputError(f"{written} {problem}")
    return type(found.__name__, (found,), {"name": reference, "__module__": found.__module__})


class Trial(NamedTuple):
    warnings: list[str]
    has_fixed_size: bool = True


def try_out(compressor: Compression, count: int, dtype: str, device: str) -> Trial:
    """Runs a user's compressor on random values of the model's kind. Raises InputError for what cannot work."""
    if compressor.name in COMPRESSIONS:
        return Trial([])
    import torch

    assert isinstance(compressor, Compressor)
    name, draws = short_name(compressor.name), np.random.default_rng(0)

    def require(holds: object, problem: str) -> None:
        if not holds:
            raise InputError(f"compression.kind: {name} {problem}")

    def stream() -> np.random.Generator:
        return np.random.default_rng(1)

    def same(first: Any, second: Any) -> bool:
        return all(a.shape == b.shape and a.equal(b) for a, b in zip(first, second, strict=True))

    def encode(values: Any) -> Any:
        code = compressor.encode(given := values.clone(), stream)
        is_code = isinstance(code, tuple) and code and all(map(is_tensor, code))
        require(is_code, "must return a tuple of tensors from `encode`, as in `return (signs, scale)`")
        require(given.equal(values), "changes the values that `encode` is given; work on a copy")
        return code

    def decode(code: Any) -> Any:
        values = compressor.decode(given := tuple(each.clone() for each in code), count, stream)
        is_flat = is_tensor(values) and values.shape == (count,) and values.is_floating_point()
        require(is_flat, "must return a flat tensor of `count` floats from `decode`")
        require(values.device == a.device, "must leave what it decodes on the device of the code")
        require(same(*([t.nan_to_num() for t in each] for each in (given, code))), "changes the code in `decode`")
        return values

    a, b = (torch.from_numpy(draws.standard_normal(count).astype(dtype) * scale).to(device) for scale in (1, 3))
    with running_user_code(f"compression.kind: {name}"):
        first, second, blank = codes = [encode(values) for values in (a, b, 0 * a)]
        require(len(set(map(len, codes))) == 1, "must return as many tensors from `encode`, whatever the values")
        kept = decode(first)
        require(kept.isfinite().all(), "decodes ordinary numbers as NaN or infinite")
        repeats = same([*encode(a), decode(first)], [*first, kept])
        require(repeats, "gives other results a second time; remember nothing, and draw only from `stream()`")
        if compressor.additive:
            mend = "declares `additive`, but the sum of two codes is no code of the sum; remove that line"
            apart = kept + decode(second)
            # The sum of places, or of arrays that differ in size, may well raise.
            with running_user_code(f"compression.kind: {name} {mend}. Decoding that sum"):
                together = decode(tuple(map(torch.add, first, second)))
            require((together - apart).norm() <= ADDING_TOLERANCE * apart.norm(), mend)
        warnings = []
        if not decode(blank).isfinite().all():
            warnings.append(f"{name} decodes zeros as NaN or infinite, so a run diverges once it has nothing to send")
        if (error := float((kept - a).norm() / a.norm())) >= 1:
            warnings.append(
                f"{name} errs by {error:.3g} times the length of random values, and only errors below 1 are made up "
                "for; shrink what it decodes, and leave out any factor that makes it unbiased"
            )
    return Trial(warnings, len(set(map(size_of, codes))) == 1)
