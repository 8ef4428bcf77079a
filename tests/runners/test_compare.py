"""Here the real run is a simulated one in disguise. test_calibrate.py compares a true one."""

import json
import shutil

import pytest

import gossiplab
from runners import compare, sim
from tests.support import sets, summary_of


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare") / "sim"
    # Each step computes for 6 ms, and communicates for 5 + 4 ms.
    settings = sets("topology.nodes=2", "steps=10", "compute.step_time=6 ms", "network.bandwidth=8 Mbit/s")
    assert sim.main(["consensus", *settings, "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def check(simulated, tmp_path, capsys):
    def run(replace=("", ""), order=1, **summary):
        real = shutil.copytree(simulated, tmp_path / "real")
        (real / "summary.json").write_text(json.dumps(summary_of(real) | {"backend": "mpi"} | summary))
        (real / "scenario.toml").write_text((real / "scenario.toml").read_text().replace(*replace))
        status = compare.main([str(simulated), str(real)][::order])
        return status, *(" ".join(text.split()) for text in capsys.readouterr())

    return run


def test_the_time_is_split_and_drawn(check, tmp_path):
    shares = {"computing": 0.25, "sending": 0.5, "waiting": 0.25}
    status, out, err = check(("6 ms", "1 s"), time_s=0.2, time_shares=shares)
    assert (status, err) == (0, "")
    assert "models identical" in out
    assert "bytes equal: 80,000" in out
    assert "compute 0.06 s 0.05 s +20.0% communication 0.09 s 0.15 s -40.0% total 0.15 s 0.2 s -25.0%" in out
    assert (tmp_path / "real/comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("computing_s", "transit_s", "row", "origin"),
    [
        (0.12, 0.009, "rank 1 0.12 s -50% 0.009 s +0% 0.009 s +0%", "rank 1's compute"),
        (0.06, 0.018, "rank 1 0.06 s +0% 0.018 s -50% 0.009 s +0%", "the messages from rank 1"),
    ],
)
def test_the_error_is_traced_to_a_rank(check, computing_s, transit_s, row, origin):
    nodes = [
        {"computing_s": 0.06, "transit_s": {"1": 0.009}},
        {"computing_s": computing_s, "transit_s": {"0": transit_s}},
    ]
    _, out, err = check(time_s=0.21, by_node=nodes)
    assert row in out
    assert f"the error arose most in {origin}, which took more time" in err


def test_a_run_outside_the_calibration_is_warned_of(simulate, tmp_path, capsys):
    measured_on = '[measured_on]\nranks = 4\nhosts = 1\nmpi_library = "MPICH 5"\nlargest_message = "1 kB"'
    (tmp_path / "p.toml").write_text(f'format_version = 1\n[network]\nlatency = "1 ms"\n{measured_on}')
    predicted = simulate(
        "consensus", "topology.nodes=2", "steps=2", f"profile={tmp_path}/p.toml", "network.latency=2 ms"
    )
    real = shutil.copytree(predicted, tmp_path / "real")
    differences = {"backend": "mpi", "hosts": 1, "mpi_library": "Open MPI 5"}
    (real / "summary.json").write_text(json.dumps(summary_of(real) | differences))
    assert compare.main([str(predicted), str(real)]) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "outside what was calibrated" in line]
    for warning, words in zip(warnings, ["ranks = 4", "had Open MPI 5", "had 1 kB", "network.latency"], strict=True):
        assert words in warning


def test_the_python_api_returns_the_verdict(check, simulated, tmp_path):
    check(time_s=0.3, bytes_sent=7)
    verdict = gossiplab.compare(gossiplab.Run(simulated), tmp_path / "real", output=tmp_path / "new/figure.svg")
    assert (verdict.same_model, verdict.same_bytes, verdict.error) == (True, False, pytest.approx(-0.5))
    assert (verdict.measured_s["total"], verdict.figure.exists()) == (0.3, True)


def test_other_bytes_fail_and_other_settings_are_named(check):
    status, out, err = check(("seed = 0", "seed = 1"), bytes_sent=7)
    assert status == 1
    assert "bytes differ: 80,000 simulated, 7 real" in out
    assert "seed is 0 in the simulated run and 1 in the real one" in err


def test_another_model_fails_and_the_native_all_reduce_is_blamed(check):
    status, out, err = check(("native_all_reduce = false", "native_all_reduce = true"), model_sha256="0")
    assert (status, "models differ" in out, "MPI sums in its own order" in err) == (1, True, True)


def test_a_clock_of_both_backends_is_no_measurement(check, tmp_path):
    status, out, err = check(resumed=[{"step": 4, "backend": "sim", "warm": False}])
    assert (status, "predicted" in out, "mixes both backends" in err) == (0, False, True)
    assert not (tmp_path / "real/comparison.png").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"order": -1}, "swap them"),
        ({"backend": "sim"}, "both hold simulated runs"),
        ({"status": "diverged"}, "holds no finished run"),
        ({"time_s": "long"}, "is damaged"),
        ({"format_version": 99}, "needs a newer gossiplab"),
    ],
)
def test_the_wrong_folders_are_refused(check, changes, message):
    status, out, err = check(**changes)
    assert (status, out, message in err) == (2, "", True)


def test_an_unfinished_run_is_refused(simulated, tmp_path, capsys):
    assert compare.main([str(simulated), str(tmp_path)]) == 2
    assert "holds no finished run" in capsys.readouterr().err
