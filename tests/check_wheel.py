"""The wheel in dist/, installed apart from the checkout and run from an empty folder. `make test-wheel` runs this."""

import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import PATH, ROOT, sets, summary_of

PACKAGES = "gossiplab", "runners", "algorithms", "netsim"
FEW_LABELS = sets("data.rows=200", "data.labels=40", "topology.nodes=2")


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    """A new environment, which borrows this one's dependencies, since torch takes gigabytes."""
    prefix = tmp_path_factory.mktemp("environment")
    venv.create(prefix, symlinks=True)
    install = ["--python", prefix / "bin/python", "install", "--no-deps", "--ignore-installed", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, cwd=prefix)
    (packages,) = prefix.glob("lib/python*/site-packages")
    # A folder that is added so keeps its own .pth files unread, and with them the editable checkout.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return prefix


@pytest.fixture
def shell(prefix, tmp_path, tmp_path_factory):
    """Runs a command in an empty folder, and returns what it printed."""
    unset = "PYTHONPATH", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"
    environment = {name: value for name, value in os.environ.items() if name not in unset} | {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{PATH}",
        "HOME": str(tmp_path_factory.getbasetemp()),
        "MPI4PY_LIBMPI": str(Path(sys.prefix, "lib")),
    }

    def run(command, *words, status=0, **variables):
        job = subprocess.run(
            [*command.split(), *words],
            cwd=tmp_path,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert job.returncode == status, job.stderr
        return job.stdout + job.stderr

    return run


def test_it_holds_the_packages_and_the_scenarios_and_nothing_else(wheel):
    sources = {path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    markers = {Path(package, "py.typed") for package in PACKAGES}
    tables = {Path("netsim/hardware/world.csv")}
    scenarios = (path.relative_to(ROOT / "scenarios") for path in (ROOT / "scenarios").rglob("*.toml"))
    with zipfile.ZipFile(wheel) as archive:
        held = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}
    assert held == sources | markers | tables | {"runners/scenario/bundled" / path for path in scenarios}


def test_the_checkout_is_out_of_reach(shell, prefix):
    code = f"import sys, importlib.util as u; print(*(u.find_spec(p).origin for p in {PACKAGES}), *sys.path, sep='\\n')"
    places = [Path(line) for line in shell("python -c", code).splitlines()]
    assert all(origin.is_relative_to(prefix) for origin in places[: len(PACKAGES)])
    assert ROOT not in places


def test_the_simulator_and_mpi_agree_on_a_bundled_scenario_and_its_copy(shell, tmp_path):
    assert "sweeps/topologies" in shell("gossiplab scenarios")
    shell("gossiplab scenarios ring_k8 -o mine.toml")
    short = sets("steps=5", "topology.nodes=2", "network.preset=world")
    shell("gossiplab sim mine.toml --out sim", *short)
    shell("mpirun -n 2 python -m runners.real scenarios/ring_k8.toml --out real", *short)
    assert summary_of(tmp_path / "sim")["model_sha256"] == summary_of(tmp_path / "real")["model_sha256"]


def test_ppdsparse_compiles_on_two_ranks_at_once_and_never_again_in_a_read_only_install(shell, prefix, tmp_path):
    (folder,) = prefix.glob("lib/python*/site-packages/algorithms/ppdsparse")
    # A file in the place of the cache's folder stops root too.
    (folder / "__pycache__").rename(folder / "unused")
    (folder / "__pycache__").touch()
    shell("mpirun -n 2 gossiplab real ppdsparse_k4 --out real", *FEW_LABELS)
    log = shell("python -m runners.sim ppdsparse_k4 --out sim", *FEW_LABELS, NUMBA_DEBUG_CACHE="1").splitlines()
    about_kernels = [line for line in log if line.startswith("[cache]") and "algorithms.ppdsparse" in line]
    assert about_kernels
    assert all("loaded from" in line and "/.cache/numba/" in line for line in about_kernels)
    assert summary_of(tmp_path / "sim")["model_sha256"] == summary_of(tmp_path / "real")["model_sha256"]


def test_a_sweep_and_its_plot_need_no_mpi_and_the_real_runner_says_what_to_install(shell, tmp_path):
    without_mpi = {"MPI4PY_LIBMPI": str(tmp_path / "none.so")}
    two_points = sets("steps=5", 'sweep.topology.kind=["ring", "star"]')
    shell("gossiplab sweep sweeps/consensus --out sweep --jobs 1", *two_points, **without_mpi)
    shell("python -m runners.plot sweep -o sweep.png", **without_mpi)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "pip install mpich" in shell("gossiplab real", status=2, **without_mpi)
