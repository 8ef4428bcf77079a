import itertools
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Finds reference data that may not be redistributed, in a folder beside the checkout, or skips."""

    def find(name):
        if not (REFERENCE_DATA / name).exists():
            pytest.skip(f"needs {name} in a folder named 'shared' beside the checkout")
        return REFERENCE_DATA / name

    return find


@pytest.fixture
def simulate(tmp_path):
    """Runs the simulator's command in this process, and returns the result folder."""
    from runners import sim
    from tests.support import sets

    numbers = itertools.count()

    def run(scenario, *overrides, status=0):
        folder = tmp_path / f"run-{next(numbers)}"
        assert sim.main([str(scenario), *sets(*overrides), "--device", "cpu", "--out", str(folder)]) == status
        return folder

    return run


@pytest.fixture
def without_workers(monkeypatch):
    """A sweep's points run in this process, since starting a worker takes longer than they do."""
    from tests.manual import _work_in_this_process

    monkeypatch.setattr("runners.sweeps.workers.Workers.results", _work_in_this_process)


@pytest.fixture(autouse=True)
def _draw_only_where_asked(request, monkeypatch):
    """A run's own figures take most of a small run's time."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("runners.plotting.run_figures.draw_run", lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="how often test_killed.py kills a run, on each backend")


def pytest_configure(config):
    # The other tests expect the CPU's bits, also from a command whose device is `auto`.
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU, and `make test-gpu`")
