"""What each node has of a run under `evaluate_nodes`: its row of nodes.csv, and a folder with its own model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from netsim.backends import Account, Observation
from netsim.backends.timeline import ACTIVITIES
from netsim.errors import first_few
from runners.storage.results import (
    INPUTS,
    MODEL,
    NODE_FOLDERS,
    NODES,
    NODES_FIGURE,
    PREPROCESSING,
    SCENARIO,
    SUMMARY,
    RunFolder,
    write_model,
)
from runners.storage.saving import csv_text, save_text, writing
from runners.training.experiment import Experiment
from runners.training.node import NodeSnapshot


class NodeScores(NamedTuple):
    """Of one evaluation, in rank order."""

    rows: list[int]
    metrics: list[dict[str, float | None]]
    bytes_sent: list[int]
    """Where a run is cut short, its account also has what the fast nodes sent later."""

    @classmethod
    def of(cls, observation: Observation, order: Iterable[str]) -> Self:
        nodes: list[NodeSnapshot] = observation.records
        found = [node.own_metrics or {} for node in nodes]
        names = [name for name in order if any(name in own for own in found)]
        return cls(
            [node.rows for node in nodes],
            [{name: own.get(name) for name in names} for own in found],
            observation.bytes_by_node,
        )


class Handout(NamedTuple):
    """What the process of node 0 tells the others of a finished run."""

    home: RunFolder
    summary: dict[str, Any]
    fingerprint: dict[str, Any]
    own_metrics: list[dict[str, float | None]]


def files_of_nodes(nodes: int) -> list[str]:
    names = MODEL, PREPROCESSING, SCENARIO, INPUTS, SUMMARY
    return [NODES, NODES_FIGURE, *(f"{NODE_FOLDERS}/{rank}/{name}" for rank in range(nodes) for name in names)]


def nodes_csv(names: Sequence[str], scores: NodeScores, account: Account) -> str:
    columns: dict[str, Sequence[Any]] = {
        "rank": range(len(names)),
        "name": names,
        "rows": scores.rows,
        "bytes_sent": scores.bytes_sent,
        **_times(account),
        **{name: [own[name] for own in scores.metrics] for name in scores.metrics[0]},
    }
    return csv_text([columns, *zip(*columns.values(), strict=True)])


def retimed_nodes_csv(run: RunFolder, account: Account) -> str:
    """That of a run with the same numbers on other hardware."""
    cells = run.read_cells(NODES)
    # Only the names are text, and they have been guarded already.
    numbers = {name: [float(cell) if cell else None for cell in cells[name]] for name in list(cells)[4:]}
    columns: dict[str, Sequence[Any]] = {**cells, **numbers, **_times(account)}
    return csv_text([columns, *zip(*columns.values(), strict=True)])


def _times(account: Account) -> dict[str, Sequence[Any]]:
    return {f"{kind}_s": [float(timeline.seconds[kind]) for timeline in account.timelines] for kind in ACTIVITIES}


def describe_unscored(names: Sequence[str], scores: NodeScores) -> list[str]:
    """A warning, if the mean and the worst are not of all nodes."""
    metrics = [name for name in scores.metrics[0] if len({own[name] is None for own in scores.metrics}) > 1]
    lacking = [name for name, own in zip(names, scores.metrics, strict=True) if None in map(own.get, metrics)]
    return [
        f"the nodes' mean and worst {first_few(metrics)} leave out node {first_few(lacking)}, where the rows "
        "that are held out are too few to define it"
    ] * bool(lacking)


def save_node_models(experiment: Experiment, handout: Handout) -> None:
    """Of the nodes in this process. Each folder is enough to predict with, wherever it is taken."""
    files, toml = experiment.task.model_files(), experiment.scenario.to_toml()
    for rank, state in experiment.own_states.items():
        folder = start_node_folder(handout.home, rank, toml, handout.fingerprint)
        for name, text in files.items():
            save_text(folder.path / name, text)
        digest = write_model(folder.path / MODEL, experiment.task.weights_at(state))
        own = {"node": rank, "model_sha256": digest, "metrics": _finite(handout.own_metrics[rank])}
        folder.write_summary(handout.summary | own | {"files": [MODEL, *files]})


def start_node_folder(run: RunFolder, rank: int, toml: str, fingerprint: dict[str, Any]) -> RunFolder:
    folder = run.of_node(rank)
    with writing(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
    folder.write_scenario(toml, moves_with=run.path)
    folder.write_fingerprint(fingerprint)
    return folder


def _finite(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: value if value is not None and abs(value) < float("inf") else None for name, value in metrics.items()}
