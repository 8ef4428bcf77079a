"""Finding a scenario's file, on disk or among the bundled ones."""

import shlex
from pathlib import Path

from netsim.errors import InputError, suggest

# A wheel holds the checkout's scenarios/ beside this file, so that they take no top-level name in site-packages.
_IN_A_WHEEL = Path(__file__).resolve().with_name("bundled")
BUNDLED = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _IN_A_WHEEL.parents[2] / "scenarios"
DATA_SUFFIXES = {".csv", ".tsv", ".xlsx", ".svm", ".libsvm", ".npz"}


def bundled_names() -> list[str]:
    names = (path.relative_to(BUNDLED).with_suffix("").as_posix() for path in BUNDLED.rglob("*.toml"))
    return sorted(names, key=lambda name: name.rpartition("/"))


def find_bundled(name: str) -> Path:
    """`ring_k8` may also be written as in a checkout: `scenarios/ring_k8.toml`."""
    if (short := _short_name(name)) not in bundled_names():
        raise InputError(f"{name}: no such bundled scenario; {suggest(short, bundled_names())}")
    return BUNDLED / f"{short}.toml"


def find_scenario(name: str) -> Path:
    """The file on disk, or else the bundled scenario of that name."""
    # With the suffix too, or `ring_k8` would pass over the copy that the user has just edited.
    for path in Path(name), Path(f"{name}.toml"):
        try:
            if path.exists() and not path.is_dir():
                if path.suffix.lower() in DATA_SUFFIXES:
                    setting = shlex.quote(f"data.path={path}")
                    raise InputError(f"{path} is data, not a scenario; in its place, write: default --set {setting}")
                return path
        except OSError as error:
            raise InputError(f"{name}: cannot be read ({error.strerror})") from None
    path, short = Path(name), _short_name(name)
    if short in bundled_names():
        return find_bundled(short)
    if path.is_dir():
        raise InputError(f"{name} is a folder; name a scenario file, such as {path / 'scenario.toml'}")
    raise InputError(f"{name}: no such file, and no such bundled scenario; {suggest(short, bundled_names())}")


def _short_name(name: str) -> str:
    return Path(name).as_posix().removeprefix("scenarios/").removesuffix(".toml")
