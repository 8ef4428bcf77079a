"""The names of graphs that came from Python. A file's name cannot hold every text, so the name lies beside the file."""

from pathlib import Path

GRAPH_SUFFIX = ".graphml"


def name_file(graph: Path) -> Path:
    return graph.with_suffix(".name")


def graph_name(setting: object, folder: Path) -> str | None:
    """If the setting is the path of such a graph, which may start at `folder`."""
    if not isinstance(setting, str) or not setting.endswith(GRAPH_SUFFIX):
        return None
    try:
        return name_file(folder / setting).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
