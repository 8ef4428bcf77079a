"""Timing a CNN run on another network by replaying its tape, beside running it there in full.

Both are a sweep's own jobs, from a scenario file to a finished folder with its figure, in a process that is warm.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import show_ratio

from netsim.backends.simulated.player import Player
from runners.cli.runs import ConsoleReporter
from runners.scenario.files import BUNDLED
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.storage.archive import read_tapes
from runners.storage.results import METRICS, SCENARIO, SUMMARY, TAPE, RunFolder
from runners.sweeps.jobs import replay_point, train_point
from runners.training.experiment import Hardware

STEPS = 100


def point(folder: Path, name: str, *overrides: str) -> Path:
    settings = [f"data.path={folder}/images.npz", "model.name=cnn", f"steps={STEPS}", *overrides]
    (folder / name).mkdir()
    scenario = load_scenario(BUNDLED / "default.toml", settings)
    (folder / name / SCENARIO).write_text(scenario.to_toml())
    RunFolder(folder / name).write_fingerprint(Fingerprints().of(scenario))
    return folder / name


def cpu_seconds(job: Callable[[], str | None]) -> float:
    started = time.process_time()
    if error := job():
        sys.exit(error)
    return time.process_time() - started


def play(path: Path, source: Path) -> None:
    scenario = load_scenario(path / SCENARIO)
    tapes = read_tapes(source / TAPE, scenario.topology.nodes)
    Player(*Hardware.of(scenario, scenario.topology.mixing(scenario.seed))[1:]).replay(tapes)


def main(folder: Path) -> None:
    stream = np.random.default_rng(0)
    np.savez(
        folder / "images.npz",
        x=stream.integers(256, size=(2000, 32, 32, 3), dtype=np.uint8),
        y=np.arange(2000) % 5 == 0,
    )
    taped = point(folder, "taped")
    cpu_seconds(lambda: train_point(taped, "cpu", taped=True, reporter=ConsoleReporter))
    full, replayed = (point(folder, name, "network.preset=home") for name in ("full", "replayed"))
    in_full = cpu_seconds(lambda: train_point(full, "cpu", taped=False, reporter=ConsoleReporter))
    by_replay = min(cpu_seconds(lambda: replay_point(replayed, taped, ConsoleReporter)) for _ in range(3))
    alone = min(cpu_seconds(lambda: play(replayed, taped)) for _ in range(3))
    ends = [json.loads((path / SUMMARY).read_text())["time_s"] for path in (full, replayed)]
    if ends[0] != ends[1] or (full / METRICS).read_text() != (replayed / METRICS).read_text():
        sys.exit("the replay's times are not the full run's")
    for what, taken in ("replaying a CNN run's tape", alone), ("the same with its folder and figure", by_replay):
        show_ratio(f"{what}, over the full run", in_full / taken, f"{taken:.3f} against {in_full:.1f} s", at_least=100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
