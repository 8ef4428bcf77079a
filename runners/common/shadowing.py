"""Our packages have common names, which a researcher's own files may have too. A process can hold only one of each."""

import ast
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

OUR_PACKAGES = "netsim", "algorithms", "runners"


def put_ours_first() -> None:
    """`python -m` and PYTHONPATH put the user's folder first on the path, where its algorithms.py would hide ours."""
    ours = Path(__file__).resolve().parents[2]

    def hides_ours(folder: str) -> bool:
        specs = (PathFinder.find_spec(name, [folder]) for name in OUR_PACKAGES)
        return Path(folder).resolve() != ours and any(spec and spec.origin for spec in specs)

    sys.path.sort(key=hides_ours)


def hidden_file(module: str, folders: Iterable[Path]) -> Path | None:
    """The user's own file that this module's name would mean, if the name were not one of ours."""
    if module.partition(".")[0] not in OUR_PACKAGES:
        return None
    stem = module.replace(".", "/")
    theirs = (folder for folder in folders if not (folder / "gossiplab/__init__.py").is_file())
    files = (folder / name for folder in theirs for name in (f"{stem}.py", f"{stem}/__init__.py"))
    return next((file for file in files if file.is_file()), None)


def hidden_imports(source: bytes, path: Path) -> Iterator[Path]:
    """The user's own files that this one means to import, and in whose place it would get ours."""
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            continue
        yield from filter(None, (hidden_file(module, [path.parent, Path.cwd()]) for module in modules))
