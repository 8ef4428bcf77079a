"""Real signals at seeded moments. `pytest tests/runners/checkpoints/test_killed.py --kills 50 -s` is the long form."""

import signal
import time

import numpy as np
import pytest

from tests.runners.checkpoints.jobs import SMALL_LABELS, UNEVEN, Job, is_writing, rows_of, saved_step
from tests.support import summary_of

CONSENSUS = ["consensus", "topology.nodes=3", "topology.kind=path", "algorithm.size=50000"]
WITH_TORCH = ["ring_k8", "topology.nodes=3", "model.batch_norm=true", "model.dropout=0.2", "algorithm.lr=0.01"]
# Each with about how many steps its furthest node takes.
RUNS = [
    ([*CONSENSUS, "steps=400", "eval_every=3", "checkpoint_every=10"], 400),
    ([*WITH_TORCH, "algorithm.optimizer=adam", "steps=300", "eval_every=7", "checkpoint_every=5"], 300),
    ([*SMALL_LABELS, "data.rows=4000", "data.labels=2000", "checkpoint_every=1"], 30),
    (
        [
            *WITH_TORCH,
            "algorithm.name=se-dscgdm",
            "compression.kind=top-k",
            "faults.node_failure=0.1",
            "checkpoint_every=5",
        ],
        400,
    ),
]
KILLS_A_RUN = 4


@pytest.mark.parametrize("backend", ["sim", "mpi"])
def test_a_run_that_is_killed_again_and_again_ends_as_one_that_never_was(backend, simulate, tmp_path, request):
    stream, kills, mid_write, number = np.random.default_rng(0), 0, 0, 0
    while kills < request.config.getoption("--kills"):
        settings, steps = RUNS[number % len(RUNS)]
        settings, folder = [*settings, *UNEVEN, f"seed={number}"], tmp_path / f"killed-{number}"
        number += 1
        for share in np.sort(stream.uniform(-0.05, 0.9, KILLS_A_RUN)):
            with Job(backend, folder, *settings) as job:
                _kill(job, share * steps, stream.uniform(0, 0.02), kills % 2, None if backend == "sim" else kills % 3)
                if job.end() != 0:
                    assert "Traceback" not in job.log.read_text()
                    kills, mid_write = kills + 1, mid_write + is_writing(folder)
        with Job(backend, folder, *settings) as job:
            assert job.end() == 0, job.log.read_text()
        whole = simulate(*settings, "checkpoint_every=0")
        same = ["model_sha256", "bytes_sent", "messages_sent", "metrics", "steps"]
        for key in same + ["time_s", "time_shares", "busiest_link", "bytes_resent"] * (backend == "sim"):
            assert summary_of(folder)[key] == summary_of(whole)[key], key
        assert rows_of(folder, with_time=backend == "sim") == rows_of(whole, with_time=backend == "sim")
        times = [float(row[1]) for row in rows_of(folder)[1:]]
        assert times == sorted(times)
        assert summary_of(folder)["resumed"]
        assert not is_writing(folder)
    print(f"\n{backend}: {kills} kills in {number} runs, {mid_write} of them while a checkpoint was being written")


def _kill(job, step, delay_s, while_writing, rank):
    launched = time.time()
    written = job.folder / "scenario.toml"
    if job.wait_until(
        lambda: written.exists() and written.stat().st_mtime > launched and saved_step(job.folder) >= step
    ):
        time.sleep(delay_s)
        if job.wait_until(lambda: not while_writing or is_writing(job.folder)):
            job.send(signal.SIGKILL, rank)


@pytest.mark.parametrize(
    ("backend", "number", "rank"),
    [("sim", signal.SIGINT, None), ("mpi", signal.SIGTERM, None), ("mpi", signal.SIGINT, 2)],
    ids=["Ctrl-C", "SIGTERM to the launcher", "SIGINT to one rank"],
)
def test_a_signal_saves_and_ends_the_run_which_holds_its_folder_until_then(backend, number, rank, simulate, tmp_path):
    from runners import sim
    from tests.support import sets

    scenario, *overrides = [*CONSENSUS, "algorithm.size=10", "eval_every=50", *UNEVEN]
    folder = tmp_path / "stopped"
    with Job(backend, folder, scenario, *overrides, "steps=100_000_000") as job:
        assert job.wait_until(lambda: (folder / "metrics.csv").exists() and len(rows_of(folder)) > 2)
        for flag in "--resume", "--overwrite":
            assert sim.main([scenario, *sets(*overrides), "--out", str(folder), flag]) == 2
        job.send(number, rank)
        assert job.end() == 128 + number, job.log.read_text()
    step = saved_step(folder)
    assert f"stopped by {number.name}; `--resume --out {folder}` goes on from the checkpoint of step {step:,}" in (
        job.log.read_text()
    )
    overrides.append(f"steps={step + 60}")
    assert sim.main([scenario, *sets(*overrides), "--out", str(folder), "--resume"]) == 0
    with_time = backend == "sim"
    assert rows_of(folder, with_time) == rows_of(simulate(scenario, *overrides), with_time)


def test_a_stalled_run_says_who_waits_for_whom_and_then_goes_on(tmp_path):
    folder = tmp_path / "stalled"
    settings = *CONSENSUS, "algorithm.size=10", "steps=100_000_000", "checkpoint_every=100_000", "eval_every=100_000"
    with Job("mpi", folder, *settings, flags=["--stall-after", "0.5 s"]) as job:
        assert job.wait_until(lambda: (folder / "metrics.csv").exists() and rows_of(folder))
        time.sleep(0.3)
        job.send(signal.SIGSTOP, rank=2)
        try:
            assert job.wait_until(lambda: all(f"rank {rank} has waited" in job.log.read_text() for rank in (0, 1)))
            assert job.wait_until(lambda: "for tag 'gossip' from rank 2" in job.log.read_text())
        finally:
            job.send(signal.SIGCONT, rank=2)
        job.send(signal.SIGTERM, rank=0)
        assert job.end() == 143
