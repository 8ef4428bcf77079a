"""The kernels' cache: never stale, never swapped, and never in the way of a run."""

import importlib
import sys
from pathlib import Path

import numba
import pytest
from numba.core import caching

import netsim
from tests.support import ROOT

KERNEL = """
from netsim.compiling import cached
from netsim.trial_helper import scaled

@cached()
def kernel(x):
    return scaled(x)
"""
HELPER = """
from numba import njit
from netsim import trial_constant

@njit
def scaled(x):
    return trial_constant.FACTOR * x
"""


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Imports the kernel as a new process would."""
    sources = {"trial_kernel": KERNEL, "trial_helper": HELPER, "trial_constant": "FACTOR = 2"}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(netsim, "__path__", [*netsim.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)

    def forget():
        for name in sources:
            sys.modules.pop(f"netsim.{name}", None)
            vars(netsim).pop(name, None)

    def start():
        forget()
        return importlib.import_module("netsim.trial_kernel").kernel

    yield start
    forget()


def answer_and_hits(kernel, argument=3):
    return kernel(argument), kernel.stats.cache_hits.total()


def test_a_kernel_is_kept_until_a_source_in_its_folder_changes(restart):
    assert answer_and_hits(restart()) == (6, 0)
    assert answer_and_hits(restart()) == (6, 1)
    Path("trial_constant.py").write_text("FACTOR = 5")
    assert answer_and_hits(restart()) == (15, 0)


def test_variants_that_are_saved_at_once_are_not_swapped(restart, monkeypatch):
    """A slow process lists its variant, a quick one that has not seen this saves its own, and the first goes on."""
    slow, quick = restart(), restart()
    save_data = caching.IndexDataCacheFile._save_data

    def after_the_other(files, *arguments):
        with monkeypatch.context() as other:
            other.setattr(caching.IndexDataCacheFile, "_save_data", save_data)
            other.setattr(caching.IndexDataCacheFile, "_load_index", lambda files: {})
            quick(0.25)
        save_data(files, *arguments)

    with monkeypatch.context() as race:
        race.setattr(caching.IndexDataCacheFile, "_save_data", after_the_other)
        slow(3)
    assert answer_and_hits(restart(), 0.25) == (0.5, 1)
    assert answer_and_hits(restart(), 3) == (6, 1)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_was_cut_short_is_replaced(suffix, restart):
    restart()(3)
    (path,) = Path("__pycache__").glob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert answer_and_hits(restart()) == (6, 0)
    assert answer_and_hits(restart()) == (6, 1)


def test_a_folder_that_fails_later_does_not_end_the_run(restart):
    kernel = restart()
    Path("__pycache__").rmdir()
    Path("__pycache__").touch()
    assert kernel(3) == 6


@pytest.mark.parametrize(("home", "hits"), [("{}/home", 1), ("{}/trial_kernel.py/home", 0), ("~", 0)])
def test_a_read_only_install_uses_the_home_or_no_cache(home, hits, restart, tmp_path, monkeypatch):
    # A file in a folder's place stops root too. "~" stays as it is for a user with no home at all.
    Path("__pycache__").touch()
    monkeypatch.setenv("HOME", home.format(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert answer_and_hits(restart()) == (6, 0)
    assert answer_and_hits(restart()) == (6, hits)
    assert len(list(tmp_path.rglob("*.nbc"))) == hits


def test_no_kernel_uses_numbas_cache_directly():
    sources = [path for package in ("netsim", "algorithms", "runners") for path in (ROOT / package).rglob("*.py")]
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["compiling.py"]
