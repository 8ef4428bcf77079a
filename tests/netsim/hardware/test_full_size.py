"""[full_size] against closed forms, on two nodes that hold ten numbers each."""

import pytest

from runners import sim
from tests.support import mpirun, sets, summary_of

PARAMETERS, STEPS, STEP_S, BYTES_PER_S = 10**10, 6, 0.8, 1.25e10
LARGE = [
    "least_squares",
    f"steps={STEPS}",
    "topology.nodes=2",
    "network={latency='0 ms', bandwidth='100 Gbit/s', fabric='switch'}",
    f"compute.step_time={STEP_S} s",
    "full_size={parameters=1e10, bits=16}",
]
TRANSFER_S = 2 * PARAMETERS / BYTES_PER_S


@pytest.mark.parametrize(
    ("overrides", "rounds", "stall_s"),
    [
        (["algorithm.name=dsgd"], 6, TRANSFER_S),
        (["algorithm.name=allreduce-sgd", "full_size.overlap=0.75"], 6, TRANSFER_S - 0.75 * STEP_S),
        (["algorithm={name='diloco', period=3}", "full_size.overlap=0.5"], 2, TRANSFER_S - 0.5 * STEP_S),
        (["algorithm.name=dsgd", "full_size.overlap=0.5", "network.bandwidth=1000 Gbit/s"], 6, 0),
    ],
)
def test_a_round_stalls_for_the_transfer_less_what_the_step_hides(overrides, rounds, stall_s, simulate):
    summary = summary_of(simulate(*LARGE, *overrides))
    assert summary["bytes_sent"] == rounds * 2 * 2 * PARAMETERS
    assert summary["time_s"] == pytest.approx(STEPS * STEP_S + rounds * stall_s)
    assert summary["time_shares"]["computing"] == pytest.approx(STEPS * STEP_S / summary["time_s"])
    assert summary["full_size"]["parameters"] == PARAMETERS
    assert summary["model_sha256"] == summary_of(simulate(*LARGE, *overrides, "full_size="))["model_sha256"]


def test_pieces_are_even_although_the_small_models_are_not(simulate):
    summary = summary_of(simulate(*LARGE, "algorithm.name=allreduce-sgd", "topology.nodes=8"))
    assert summary["time_s"] == pytest.approx(STEPS * (STEP_S + 2 * 7 / 8 * TRANSFER_S))


@pytest.mark.parametrize(
    ("overrides", "message_bytes"),
    [
        (["full_size.bits="], 8 * PARAMETERS),
        (["algorithm.name=sgp"], 2 * PARAMETERS + 8),
        (["compression={kind='top-k', fraction=0.1}"], (2 + 4) * PARAMETERS // 10),
        (["compression={kind='quantisation', bits=4}"], PARAMETERS // 2 + 8),
    ],
)
def test_what_is_sent_grows_with_the_model_and_the_plan_says_so(overrides, message_bytes, simulate, capsys):
    assert summary_of(simulate(*LARGE, *overrides))["bytes_sent"] == STEPS * 2 * message_bytes
    output = capsys.readouterr()
    assert f" {2 * message_bytes:,}\n" in output.out
    assert "charged as for 10,000,000,000 parameters" in output.err


def test_work_grows_with_the_model(simulate):
    settings = "topology.nodes=1", "compute={speed='1 GFLOP/s'}"
    large, small = (summary_of(simulate(*LARGE, *settings, *more))["time_s"] for more in ([], ["full_size="]))
    assert large / small == pytest.approx(PARAMETERS / 10)


@pytest.mark.parametrize(
    ("scenario", "table", "message"),
    [("consensus", "{bits=16}", "say how large the model is"), ("ppdsparse_k4", "{parameters=9}", "remove the table")],
)
def test_a_table_that_means_nothing_is_refused(scenario, table, message, capsys):
    assert sim.main([scenario, *sets(f"full_size={table}"), "--dry-run"]) == 2
    assert message in capsys.readouterr().err


def test_mpi_refuses_it(tmp_path):
    job = mpirun(2, "-m", "runners.real", LARGE[0], *sets(*LARGE[1:]), "--out", tmp_path / "run")
    assert job.returncode == 2
    assert "--set full_size=" in job.stderr
