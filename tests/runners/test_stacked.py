"""`batch_nodes` against the run node by node: the same clock, bytes and messages, and the same numbers to rounding."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from netsim.seeding import random_stream
from runners import sim, sweep
from runners.storage.results import RunFolder, read_weights
from runners.tasks.stacked import shares
from runners.tasks.stacked.draws import draw_rows
from tests.support import sets, summary_of

WHOLE = "the whole step, for all nodes at once"
MINE = """
import signal
from dataclasses import dataclass, replace
from typing import NamedTuple
import numpy as np
from torch import nn
from gossiplab import Averaging, Descent, State, all_reduce, gossip, start_all_reduce

class Held(NamedTuple):
    x: np.ndarray

class Lazy(Averaging):
    def init(self, task):
        return Held(self.first_vector(task))

    async def step(self, comm, task, state, t):
        await comm.compute(tuple, work=1e4, steps=0.5)
        return Held(await self.mix(comm, state.x, t))

    async def mix(self, comm, x, t):
        return 0.3 * x + 0.6 * np.abs(await gossip(comm, x, t)) + 0.1 * await all_reduce(comm, x) / comm.size

class Centred(Lazy):
    async def mix(self, comm, x, t):
        return await gossip(comm, x - np.mean(x), t)

class LateRank(Lazy):
    async def mix(self, comm, x, t):
        return await gossip(comm, x + (t > 5 and comm.rank), t)

class Noisy(Lazy):
    async def mix(self, comm, x, t):
        return x + np.random.default_rng().standard_normal(self.size, np.float32)

class Stopped(LateRank):
    async def mix(self, comm, x, t):
        if t == 0 and isinstance(x, np.ndarray):
            signal.raise_signal(signal.SIGUSR1)
        return await super().mix(comm, x, t)

@dataclass(frozen=True)
class Late(State):
    pending: object

class InPlace(Descent):
    def init(self, task):
        return Late(**vars(super().init(task)), pending=None)

    async def step(self, comm, task, state, t):
        g, state = await self.gradient(comm, task, state, t)
        rows = task.rows
        rows *= 2
        await comm.compute(tuple, work=1e3 * rows, steps=0)
        x = state.x.sub_((await state.pending.wait(comm)).mul_(0.02)) if t else state.x.clone()
        return replace(state, x=x, pending=await start_all_reduce(comm, g))

class Signs(Descent):
    async def step(self, comm, task, state, t):
        found = await comm.compute(task.gradient, state.x, state.buffers, t, 8, work=task.flops(8))
        x = state.x - self.learning_rate(t) * found.value / (1 + found.value.norm()) - 1e-3 * state.x.mean()
        return replace(state, x=await gossip(comm, x, t), buffers=found.buffers)

class Cautious(Descent):
    async def step(self, comm, task, state, t):
        g, state = await self.gradient(comm, task, state, t)
        return replace(state, x=state.x - 0.1 * g if g.norm() < 1 else state.x)

def normed():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 10))
"""
SKEWED = "data.partition=dirichlet", "data.alpha=0.2", "algorithm.batch_size=150", "topology.nodes=9"
STACKED = [
    ("consensus", "algorithm.size=10"),
    ("consensus", "algorithm={name='./mine.py:Lazy', size=7}", "full_size={parameters=1e4, bits=8, overlap=0.5}"),
    ("least_squares", "algorithm={name='gradient-tracking', batch_size=9}"),
    ("least_squares", "algorithm={name='exact-diffusion', batch_size='all'}", "topology.kind=ring"),
    ("logistic", "algorithm={name='local-sgd', optimizer='adam', clip_norm=0.1}"),
    ("least_squares", "algorithm={name='diloco', period=3}"),
    ("least_squares", "algorithm={name='noloco', period=2}", "topology.nodes=7"),
    ("multiclass", "algorithm={name='streaming-diloco', period=4, delay=3}"),
    ("multiclass", "algorithm={name='allreduce-sgd'}", *SKEWED),
    ("multiclass", "algorithm={name='./mine.py:Signs'}", "model={name='./mine.py:normed'}"),
    ("multiclass", "algorithm={name='dsgd'}", "model.dropout=0.2"),
    ("ring_k8", "algorithm={name='se-dscgdm', positives_per_batch=2, warmup_steps=2}"),
    ("ring_k8", "algorithm={name='ce-dscgdm', period=2, beta=0.2}", *SKEWED),
    ("ring_k8", "algorithm={name='moap-v2', beta=0.9, positives_per_batch=1}"),
    ("ring_k8", "algorithm={name='soap', surrogate='squared-hinge'}", *SKEWED),
    ("ring_k8", "algorithm={name='gt-dscgd', surrogate='softplus'}"),
    ("ring_k8", "algorithm={name='slate-m'}"),
    ("ring_k8", "algorithm={name='dsgd', positives_per_batch=3}", *SKEWED),
    (
        "language",
        "algorithm={name='dsgd', batch_size=2}",
        "model={width=8, layers=1, heads=2}",
        "data={path='text.txt', context=4}",
    ),
    ("multiclass", "algorithm={name='./mine.py:InPlace'}", "compute={speed='1 GFLOP/s'}", "network={}"),
]
GRAPHS = "ring", "star", "one-peer-exponential", "random-matching", "complete"


@pytest.fixture(autouse=True)
def _own_code(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "text.txt").write_text(MINE[:400])
    monkeypatch.chdir(tmp_path)


def hardware(seed):
    stream = np.random.default_rng(seed)
    links = (
        f"fabric='{stream.choice(['topology', 'switch', 'racks'])}', rack_size=2, uplink='50 Mbit/s', uplink_spread=0.5"
    )
    links += ", protocol='tcp', latency_jitter='1 ms'" * (seed % 3 == 0) + ", loss=0.1" * (seed % 4 == 0)
    nodes = stream.choice(["step_time='2 ms'", "speed='100 MFLOP/s'"]) + ", send_overhead='50 us'" * (seed % 5 == 0)
    small = "steps=9", "eval_every=3", "topology.nodes=5", f"topology.kind={GRAPHS[seed % 5]}", f"seed={seed}"
    return *small, f"network={{{links}}}", f"compute={{{nodes}, spread=0.5, jitter=0.2, straggling=0.1}}"


def assert_alike(found, expected):
    for key in "time_s", "bytes_sent", "messages_sent", "time_shares", "busiest_link", "bytes_resent":
        assert summary_of(found)[key] == summary_of(expected)[key], key
    ours, theirs = (RunFolder(folder).read_table("metrics.csv") for folder in (found, expected))
    for column in "step", "time_s", "bytes_sent":
        assert ours[column].tolist() == theirs[column].tolist()
    np.testing.assert_allclose(ours["consensus_distance"], theirs["consensus_distance"], rtol=1e-3, atol=1e-6)
    for name, weights in read_weights(expected).items():
        np.testing.assert_allclose(read_weights(found)[name], weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(len(STACKED)), ids=lambda seed: " ".join(STACKED[seed][:2]))
def test_a_stacked_run_equals_the_run_node_by_node(seed, simulate, capsys):
    scenario, *own = STACKED[seed]
    stacked = simulate(scenario, *hardware(seed), *own, "batch_nodes=true")
    assert WHOLE in capsys.readouterr().out
    assert not any("node by node" in note for note in summary_of(stacked)["notes"])
    assert_alike(stacked, simulate(scenario, *hardware(seed), *own))


def test_nodes_that_are_too_many_for_one_call_go_in_groups(simulate, monkeypatch):
    monkeypatch.setattr(shares, "MOST_PARAMETERS_A_GROUP", 25)
    sizes, part = [], shares.StackedGradients.part
    monkeypatch.setattr(shares.StackedGradients, "part", lambda *call: sizes.append(len(call[1])) or part(*call))
    settings = "least_squares", *hardware(1), "algorithm.batch_size=5"
    assert_alike(simulate(*settings, "batch_nodes=true"), simulate(*settings))
    assert sizes[:3] == [2, 2, 1]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["least_squares", "algorithm.name=fedavg"], "reads the node's rank"),
        (["least_squares", "algorithm.name=sgp"], "looks at the node's neighbours"),
        (["least_squares", "algorithm.name=./mine.py:Cautious"], "cannot be vectorised"),
        (["least_squares", "faults.link_failure=0.2", "topology.kind=ring"], "[faults] acts on each link"),
        (["consensus", "algorithm={name='./mine.py:Centred', size=5}"], "a function of NumPy"),
        (["consensus", "algorithm={name='./mine.py:LateRank', size=5}", "checkpoint_every=2"], "at a later step"),
    ],
)
def test_what_cannot_be_stacked_says_why_and_runs_node_by_node(settings, reason, simulate):
    scenario, *own = settings
    batched = simulate(scenario, *hardware(1), *own, "batch_nodes=true")
    assert any(reason in note for note in summary_of(batched)["notes"])
    assert_alike(batched, simulate(scenario, *hardware(1), *own))


def test_noise_from_outside_is_not_shared_by_all_nodes(simulate):
    settings = "algorithm={name='./mine.py:Noisy', size=400}", "steps=3", "batch_nodes=true"
    summary = summary_of(simulate("consensus", "topology.nodes=8", *settings))
    assert any("does not repeat itself" in note for note in summary["notes"])
    # The first vector and three draws, each of variance 1.
    assert summary["metrics"]["consensus_distance"] == pytest.approx(np.sqrt(4 * 400 * 7 / 8), rel=0.15)


def test_a_signal_stops_a_run_that_is_being_made_again():
    settings = "algorithm={name='./mine.py:Stopped', size=5}", "steps=20", "checkpoint_every=2", "batch_nodes=true"
    assert sim.main(["consensus", *sets(*settings), "--out", "out"]) != 0
    assert not Path("out/summary.json").exists()
    assert max(int(path.stem.removeprefix("step-")) for path in Path("out/checkpoints").glob("step-*")) in (5, 7)


@pytest.mark.parametrize("case", [7, 12, 19])
def test_a_stacked_run_resumes_exactly(case, simulate):
    scenario, *own = STACKED[case]
    settings = scenario, *sets(*hardware(case), *own, "batch_nodes=true", "checkpoint_every=5"), "--resume", "--out"
    assert sim.main([*settings, "whole"]) == 0
    shutil.copytree("whole", "parts")
    for name in "summary.json", "checkpoints/step-9.zip":
        Path("parts", name).unlink()
    assert sim.main([*settings, "parts"]) == 0
    assert summary_of("parts")["resumed"][0]["step"] == 5
    assert summary_of("parts")["model_sha256"] == summary_of("whole")["model_sha256"]
    assert_alike(Path("parts"), Path("whole"))


def test_a_divergence_is_found_at_the_same_step(simulate):
    settings = "least_squares", "algorithm.lr=1e9", "steps=40", "eval_every=3"
    steps = [
        summary_of(simulate(*settings, *more, status=1))["diverged_at_step"] for more in ([], ["batch_nodes=true"])
    ]
    assert steps[0] == steps[1] > 3


@pytest.mark.parametrize(("method", "replayed"), [("dsgd", 1), ("sgp", 0)])
@pytest.mark.usefixtures("without_workers")
def test_a_sweep_replays_a_stacked_run_and_no_other_batched_one(method, replayed, tmp_path):
    overrides = f"algorithm.name={method}", "steps=3", "batch_nodes=true", "sweep.network.latency=['1 ms', '9 ms']"
    assert sweep.main(["least_squares", *sets(*overrides), "--out", "out", "--jobs", "1"]) == 0
    summaries = [json.loads(path.read_text()) for path in tmp_path.glob("out/*/summary.json")]
    assert sum("replayed_from" in summary for summary in summaries) == replayed
    assert sorted(round(summary["time_s"], 3) for summary in summaries) == [0.003, 0.027]


@pytest.mark.parametrize(("seed", "t"), [(0, 0), (5, 2**32), (2**40 + 3, 2**32 - 1), (2**63 - 1, 123_456_789)])
def test_the_compiled_draws_are_numpys(seed, t):
    stream = np.random.default_rng(seed)
    ranks, sizes = stream.integers(2**16, size=30), (seed % 4, 200 if seed else 1)
    counts = sizes + stream.choice([0, 1, 70, 10**5, 10**9], (30, 2))
    for rank, own, drawn in zip(ranks.tolist(), counts, draw_rows(seed, ranks, t, counts, sizes), strict=True):
        batch = random_stream(seed, "batch", rank, t)
        assert drawn.tolist() == [
            row for each in zip(own, sizes, strict=True) for row in batch.choice(*each, replace=False)
        ]
