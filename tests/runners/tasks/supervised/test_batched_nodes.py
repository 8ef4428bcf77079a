"""What `batch_nodes` does where nodes step one by one, against one call a node."""

import pytest
import torch
from safetensors.torch import load_file

from algorithms.batching import Batcher
from netsim.backends.simulated import Simulation
from runners import sim, sweep
from runners.scenario.loading import load_scenario
from runners.tasks.devices import DeviceRequest
from runners.tasks.supervised.row_model import RowModel
from runners.training.experiment import Experiment, Hardware
from runners.training.node import Node
from tests.support import ROOT, sets, simulation, summary_of

UNEVEN = "steps=5", "topology.nodes=6", "compute={jitter=0.3, speed='100 MFLOP/s'}"
SKEWED = "data.partition=dirichlet", "data.alpha=0.1", "algorithm.positives_per_batch=3", "algorithm.batch_size=100"
MODULES = """
from torch import nn

class Branching(nn.Linear):
    def __init__(self):
        super().__init__(64, 1)

    def forward(self, rows):
        return super().forward(rows.flatten(1) * (1 if rows.sum() > 0 else 2))

def convolving():
    layers = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0), nn.Linear(18, 10))

def normed():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
"""


@pytest.fixture(autouse=True)
def _own_modules(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULES)
    monkeypatch.chdir(tmp_path)


def train(*overrides, device="cpu"):
    """Each node's last state, and the simulated time at which it ended."""
    scenario = load_scenario(ROOT / "scenarios/ring_k8.toml", [*UNEVEN, *overrides])
    experiment = Experiment(scenario, DeviceRequest(device))
    backend = Simulation(*Hardware.of(scenario, experiment.mixing))

    async def run_node(comm):
        node = Node(experiment, comm.rank)
        while node.steps < scenario.steps:
            await node.step(comm)
        return vars(node.state), backend.usage(comm).time_s

    return list(zip(*(result for _, result in sorted(backend.run(run_node).items())), strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "settings",
    [
        [],
        [*SKEWED, "topology.nodes=12", "model.batch_norm=true"],
        ["algorithm={name='soap', surrogate='squared-hinge', warmup_steps=2, positives_per_batch=2}"],
        [*SKEWED, "topology.nodes=12", "algorithm.beta=0.2"],
        ["algorithm={name='moap-v2', beta=0.9, positives_per_batch=1}"],
        ["algorithm={name='gt-dscgd', surrogate='softplus', positives_per_batch=2}", "model.hidden=[6, 5]"],
        ["algorithm={name='dsgd'}", *SKEWED, "model={name='linear'}"],
        ["algorithm={name='gradient-tracking'}", "task=multiclass", "data={name='digits'}"],
        ["algorithm={name='dsgd'}", "task=multiclass", "data={name='digits'}", "model={name='./mine.py:convolving'}"],
    ],
    ids=str,
)
def test_times_are_equal_and_states_agree_to_rounding(settings, device, monkeypatch):
    states, times = train(*settings, device=device)
    groups, forward = [], RowModel.forward_together
    monkeypatch.setattr(RowModel, "forward_together", lambda *call: groups.append(len(call[1])) or forward(*call))
    batched_states, batched_times = train(*settings, "batch_nodes=true", device=device)
    assert groups[1:], "only the rehearsal was batched"
    assert batched_times == times
    # A GPU's convolutions round to ten bits.
    tolerance = 1e-4 if device == "cpu" else 1e-2
    torch.testing.assert_close(batched_states, states, rtol=tolerance, atol=tolerance / 10)


def test_all_that_compute_when_the_first_is_due_go_together_by_kind():
    batcher, groups = Batcher(torch.cat), []

    def together(ranks):
        groups.append(ranks)
        return [f"{rank} together" for rank in ranks]

    async def node(comm):
        await comm.compute(tuple, work=[0, 4, 9, 11, 0][comm.rank])
        return await batcher.compute(
            comm, "{} alone".format, together, comm.rank, kind=comm.rank < 4, work=lambda _: 10
        )

    results = simulation("ring", 5, compute={"speed": "1 FLOP/s"}).run(node)
    assert groups == [(0, 1, 2)]
    assert results == {0: "0 together", 1: "1 together", 2: "2 together", 3: "3 alone", 4: "4 alone"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.dropout=0.1"], "mlp is its own call, since it draws random numbers"),
        (["model={name='./mine.py:Branching'}"], "Branching is its own call, since torch.vmap cannot take it"),
    ],
)
def test_a_model_that_cannot_be_batched_keeps_its_bits_and_says_why(settings, message, simulate):
    batched, plain = (summary_of(simulate("ring_k8", *UNEVEN, *settings, *key)) for key in (["batch_nodes=true"], []))
    assert any(message in note for note in batched["notes"])
    assert batched["model_sha256"] == plain["model_sha256"]


def test_a_task_whose_nodes_take_no_steps_together_refuses_the_key(simulate, capsys):
    simulate("ppdsparse_k4", "batch_nodes=true", status=2)
    assert "take no steps together" in capsys.readouterr().err


def test_a_resumed_run_keeps_its_clock_and_agrees_to_rounding(simulate, capsys):
    settings = *UNEVEN, "batch_nodes=true", "algorithm={name='dsgd', lr_drops=[]}"
    settings += ("model={name='./mine.py:normed'}",)
    whole, resumed = simulate("ring_k8", *settings), simulate("ring_k8", *settings, "steps=2")
    assert ["model", "normed,"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert sim.main(["ring_k8", *sets(*settings), "--device", "cpu", "--out", str(resumed), "--resume"]) == 0
    assert summary_of(resumed)["time_s"] == summary_of(whole)["time_s"]
    assert any("last bits" in note for note in summary_of(whole)["notes"])
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (resumed, whole)))


def test_a_sweep_refuses_a_later_points_model_before_it_runs_any(tmp_path, capsys):
    text = 'steps = 2\ntopology.nodes = 2\nmodel.batch_norm = true\nsweep."algorithm.batch_size" = [2, 1]'
    (tmp_path / "s.toml").write_text(text)
    assert sweep.main(["s.toml", "--out", "out", "--device", "cpu"]) == 2
    assert "needs 2 rows or more" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*/summary.json"))
