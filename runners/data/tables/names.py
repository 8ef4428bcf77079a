"""Names a table's columns, and finds the ones that a scenario or a trained model asks for."""

from collections import Counter
from pathlib import Path

from netsim.errors import InputError, suggest
from runners.data.examples import canonical, listing
from runners.data.layout import TableLayout

USUAL_LABELS = ("label", "target", "class", "y")


def name_columns(header: list[str] | None, width: int) -> list[str]:
    """Distinct names: a nameless column is called by its number, and repeated names are counted."""
    if header is None:
        return [str(number) for number in range(1, width + 1)]
    given = [" ".join(name.split()) for name in (header + [""] * width)[:width]]
    names = [name or f"unnamed {number}" for number, name in enumerate(given, 1)]
    total = Counter(names)
    seen: Counter[str] = Counter()
    for column, name in enumerate(names):
        if total[name] > 1:
            seen[name] += 1
            names[column] = f"{name} ({seen[name]})"
    return names


def positions(wanted: list[str], names: list[str]) -> dict[str, int]:
    """Where each wanted name is, if anywhere. Case matters only between names that differ in nothing else."""
    exact = {name: column for column, name in enumerate(names)}
    claimed = set(wanted)
    loose = {canonical(name): column for name, column in exact.items() if name not in claimed}
    found = {name: exact.get(name, loose.get(canonical(name))) for name in wanted}
    return {name: column for name, column in found.items() if column is not None}


def find_column(path: Path, key: str, wanted: str | int, names: list[str], has_header: bool) -> int:
    """The position of the column that a [data] key gives by name, or by number from 1 or back from -1."""
    if isinstance(wanted, int):
        if abs(wanted) > len(names):
            raise InputError(f"data.{key}: {path} has {len(names)} columns, so no column {wanted}")
        return wanted - 1 if wanted > 0 else len(names) + wanted
    if found := positions([wanted], names):
        return found[wanted]
    if not has_header:
        raise InputError(
            f"data.{key}: {path} has no header, so no column {wanted!r}; give a number from 1 to {len(names)}, "
            "or set data.header = true if its first row does name the columns"
        )
    parts = [part.strip() for part in wanted.split(",")]
    if key in ("ignore", "categorical") and len(parts) == len(positions(parts, names)):
        as_list = ", ".join(f'"{part}"' for part in parts)
        raise InputError(f"data.{key}: write several columns as a list, as in --set 'data.{key}=[{as_list}]'")
    guess = suggest(wanted, names)
    raise InputError(
        f"data.{key}: {path} has no column {wanted!r}; its columns are {listing(names, 30)}"
        + (f"; {guess}" if guess.endswith("?") else "")
    )


def match_columns(path: Path, names: list[str], has_header: bool, like: TableLayout) -> dict[str, int]:
    """Where the training file's columns are in a later file: by name if both have a header, else by place."""
    if has_header and like.header:
        found = positions(like.names, names)
        if absent := [name for name in like.features if name not in found]:
            raise InputError(
                f"{path} lacks the column{'s' * (len(absent) > 1)} {listing(map(repr, absent))} that training "
                f"used; its columns are {listing(names, 30)}"
            )
        return found
    unlabelled = [name for name in like.names if name != like.label]
    if len(names) == len(unlabelled):
        return {name: column for column, name in enumerate(unlabelled)}
    if len(names) != len(like.names):
        raise InputError(
            f"{path} has {len(names)} columns, but the training data had {len(unlabelled)} and the label; "
            "give the same columns in the same order"
        )
    order = like.names
    if len(named := positions(list(USUAL_LABELS[:-1]), names)) == 1:
        (label,) = named.values()
        order = [*unlabelled[:label], like.label, *unlabelled[label:]]
    return {name: column for column, name in enumerate(order)}
