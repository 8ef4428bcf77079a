"""Messages and collectives that outlive their step keep every promise: on both backends, resumed, and replayed."""

import json
import shutil

import numpy as np
import pytest

from runners import sim
from runners.checkpoints.files import newest_first
from runners.sweeps.jobs import replay_point, train_point
from runners.training.reporter import Reporter
from tests.conformance.test_algorithms import RUN_EACH
from tests.support import mpirun, sets, summary_of

NODES, STEPS, SIZE = 3, 12, 20_000
METHODS = """
from typing import NamedTuple
import numpy as np
from gossiplab import Averaging, start_all_reduce, start_gossip

class Held(NamedTuple):
    x: np.ndarray
    pending: dict

class Late(Averaging):
    default_compression = None

    def init(self, task):
        return Held(self.first_vector(task), {})

    async def step(self, comm, task, state, t):
        x, pending, rank = state.x, dict(state.pending), comm.rank
        await comm.compute(tuple, work=1e3, steps=0.5)
        await comm.compute(tuple, work=0, seconds=0.001)
        comm.send((x, np.array(t)), (rank + 1) % comm.size, "old")
        pending["gossip", t] = await start_gossip(comm, x, t)
        pending["sum", t] = await start_all_reduce(comm, (x, np.array(1)), tag=t)
        if t >= 2:
            old, sent = await comm.recv((rank - 1) % comm.size, "old")
            assert sent == t - 2
            old *= 0.25
            x = 0.75 * x + old
        if t >= 1:
            x = 0.5 * x + 0.5 * await pending.pop(("gossip", t - 1)).wait(comm)
        # Each node waits in another step.
        if t >= (delay := 2 * rank):
            total, count = await pending.pop(("sum", t - delay)).wait(comm)
            total *= 0.1 / int(count)
            x = 0.9 * x + total
        return Held(x, pending)

class Packed(Late):
    default_compression = "top-k"
    compresses = {"gossip", "all_reduce"}

    async def step(self, comm, task, state, t):
        x, pending = state.x, dict(state.pending)
        pending[t] = await start_gossip(comm, x, t), await start_all_reduce(comm, (x, np.array(1)), tag=t % 3)
        return Held(await self.merge(comm, x, *pending.pop(t - 2)) if t >= 2 else x, pending)

    async def finish(self, comm, task, state):
        x = state.x
        for started in state.pending.values():
            x = await self.merge(comm, x, *started)
        return Held(x, {})

    async def merge(self, comm, x, mixed, summed):
        total, count = await summed.wait(comm)
        return 0.5 * x + 0.4 * await mixed.wait(comm) + 0.1 * total / int(count)

class Early(Late):
    async def step(self, comm, task, state, t):
        if (comm.rank, t) == (0, 0):
            await comm.recv(1)
        if (comm.rank, t) == (1, 1):
            comm.send((), 0)
        return state

class Staggered(Late):
    async def step(self, comm, task, state, t):
        if t == comm.rank % 2:
            await start_all_reduce(comm, state.x)
        return state
"""
UNEVEN = [
    'network={fabric="switch", latency="3 ms", uplink="40 Mbit/s", latency_spread=0.9, uplink_spread=0.9}',
    'compute={step_time="50 ms", spread=0.9, jitter=0.5}',
]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late.py").write_text(METHODS)
    usual = f"algorithm.name={tmp_path}/late.py:Late", f"algorithm.size={SIZE}", f"topology.nodes={NODES}"
    usual += "topology.kind=path", "eval_every=2", f"steps={STEPS}"
    return lambda out, *more: ["default", *sets(*usual, *more), "--out", str(tmp_path / out), "--resume"]


def mean_by_matrices(first):
    w = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    history = [first]
    for t in range(STEPS):
        x = history[t]
        x = 0.75 * x + 0.25 * np.roll(history[t - 2], 1, axis=0) if t >= 2 else x
        x = 0.5 * x + 0.5 * w @ history[t - 1] if t >= 1 else x
        rows = [0.9 * x[i] + 0.1 * history[t - 2 * i].mean(0) if t >= 2 * i else x[i] for i in range(NODES)]
        history.append(np.array(rows))
    return history[-1].mean(0)


def outcome(folder, *keys):
    return [summary_of(folder)[key] for key in ("model_sha256", "bytes_sent", "messages_sent", *keys)]


def test_the_numbers_are_those_of_the_matrix_form(command, tmp_path):
    from safetensors.numpy import load_file

    from netsim.seeding import random_stream

    assert sim.main(command("run")) == 0
    first = np.array([random_stream(0, "consensus", rank).standard_normal(SIZE, np.float32) for rank in range(NODES)])
    np.testing.assert_allclose(load_file(tmp_path / "run/model.safetensors")["x"], mean_by_matrices(first), atol=1e-6)


@pytest.mark.parametrize(
    "hardware",
    [[], ["compute.send_overhead=1 ms", "compute.receive_speed=1 Gbit/s"], ["full_size={parameters=1e6, overlap=0.6}"]],
)
def test_a_run_resumes_to_the_same_bits_and_clock_from_any_step(hardware, command, tmp_path):
    settings = *UNEVEN, *hardware, "checkpoint_every=1"
    assert sim.main(command("whole", *settings)) == 0
    for steps in 1, 2, 5, 6, STEPS:
        assert sim.main(command("parts", *settings, f"steps={steps}")) == 0
    assert outcome("parts", "time_s", "time_shares") == outcome("whole", "time_s", "time_shares")

    # This checkpoint was taken while the fastest node ran on.
    rows = (tmp_path / "whole/metrics.csv").read_text()
    for path in newest_first(tmp_path / "whole")[0], tmp_path / "whole/summary.json":
        path.unlink()
    assert sim.main(command("whole", *settings)) == 0
    assert (tmp_path / "whole/metrics.csv").read_text() == rows
    assert outcome("parts") == outcome("whole")


def test_mpi_has_the_same_bits_and_either_backend_resumes_the_other(command):
    assert sim.main(command("whole")) == sim.main(command("mixed", "steps=3")) == 0
    commands = [command("real"), command("twice", "steps=5"), command("twice"), command("mixed", "steps=6")]
    job = mpirun(NODES, "-c", RUN_EACH, json.dumps(commands))
    assert job.returncode == 0, job.stderr
    # The second of these replays a tape that begins with messages which no tape has sent.
    assert sim.main(command("mixed", "steps=7")) == sim.main(command("mixed")) == 0
    assert outcome("real") == outcome("twice") == outcome("mixed") == outcome("whole")


def test_compressed_collectives_resume_on_either_backend_and_are_waited_for_at_the_end(command, tmp_path):
    packed = f"algorithm.name={tmp_path}/late.py:Packed", "algorithm.size=50", "eval_every=12"
    kinds = {kind: (*packed, f"compression={{kind='{kind}', speed='1 MB/s'}}") for kind in ("top-k", "random-k")}
    for kind, settings in kinds.items():
        assert sim.main(command(kind, *settings)) == sim.main(command(f"{kind} mixed", *settings, "steps=3")) == 0
    commands = [command(f"{kind} mixed", *settings, "steps=7") for kind, settings in kinds.items()]
    job = mpirun(NODES, "-c", RUN_EACH, json.dumps(commands))
    assert job.returncode == 0, job.stderr
    for kind, settings in kinds.items():
        assert sim.main(command(f"{kind} mixed", *settings)) == 0
        assert outcome(f"{kind} mixed") == outcome(kind)
    # Four gossip messages a step, and six codes with a count, each of five values with their places.
    assert summary_of("top-k")["bytes_sent"] == STEPS * (4 * 40 + 6 * 48)


@pytest.mark.parametrize("size", [[], ["full_size={parameters=1e6, bits=16, overlap=0.6}"]])
def test_a_replay_on_other_hardware_equals_the_full_run(size, command, tmp_path):
    assert sim.main(command("trained", *size)) == sim.main(command("full", *UNEVEN, *size)) == 0
    taped, replayed = tmp_path / "taped", tmp_path / "replayed"
    for folder, model in (taped, "trained"), (replayed, "full"):
        folder.mkdir()
        for file in "scenario.toml", "inputs.json":
            shutil.copy(tmp_path / model / file, folder)
    assert train_point(taped, "cpu", taped=True, reporter=Reporter) is replay_point(replayed, taped, Reporter) is None
    assert (replayed / "metrics.csv").read_text() == (tmp_path / "full/metrics.csv").read_text()
    assert outcome(replayed, "time_shares") == outcome("full", "time_shares")


@pytest.mark.parametrize("name", ["Early", "Staggered"])
def test_a_step_that_is_no_consistent_cut_is_not_saved(name, command, tmp_path, capsys):
    assert sim.main(command("run", f"algorithm.name=./late.py:{name}", "steps=2", "checkpoint_every=1")) == 0
    assert "step 1 was not saved: a node has received a message in an earlier step" in capsys.readouterr().err
    assert [path.name for path in newest_first(tmp_path / "run")] == ["step-2.zip"]
