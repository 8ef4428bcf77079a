"""Which points of a sweep are trained, and which are timed from the tape of one that differs only in hardware."""

from collections.abc import Iterator
from pathlib import Path

from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from runners.storage.results import TAPE
from runners.sweeps.definition import Point
from runners.sweeps.folder import SweepFolder
from runners.sweeps.jobs import replay_point, train_point
from runners.sweeps.workers import Job, Workers
from runners.training.reporter import Reporter


def run_points(
    points: list[Point], folder: SweepFolder, jobs: int, device: str, reporter: type[Reporter]
) -> Iterator[tuple[Point, str | None]]:
    """Runs those that are not finished. Yields each, with its error if it failed, as it ends."""
    with Workers(jobs) as workers:
        waiting: dict[str, list[Point]] = {}

        def train(point: Point, taped: bool) -> None:
            workers.queue.append(Job(train_point, (folder.prepare(point), device, taped, reporter), point))

        def follow(source: Path, followers: list[Point]) -> None:
            for point in followers:
                if (source / TAPE).exists():
                    workers.queue.append(Job(replay_point, (folder.prepare(point), source, reporter), point))
                else:
                    train(point, taped=False)

        for group in _group_by_numbers(points):
            to_do = [point for point in group if not folder.is_finished(point)]
            finished = [folder.path_of(point) for point in group if folder.is_finished(point)]
            if taped := [path for path in finished if (path / TAPE).exists()]:
                follow(taped[0], to_do)
            elif to_do:
                train(to_do[0], taped=len(to_do) > 1)
                waiting[to_do[0].folder_name] = to_do[1:]
        for point, error in workers.results():
            source = folder.path_of(point)
            if error is not None:
                (source / TAPE).unlink(missing_ok=True)
            follow(source, waiting.pop(point.folder_name, []))
            yield point, error


def _group_by_numbers(points: list[Point]) -> list[list[Point]]:
    same_hardware = {"network": NetworkModel(), "compute": ComputeModel()}
    groups: dict[str, list[Point]] = {}
    for point in points:
        # The hardware decides which nodes are batched together, and with that the last bits.
        scenario = point.scenario if point.scenario.batch_nodes else point.scenario.model_copy(update=same_hardware)
        groups.setdefault(scenario.to_toml(), []).append(point)
    return list(groups.values())
