import csv

import numpy as np
import pytest
import torch

from algorithms.registry import ALGORITHMS
from netsim import InputError
from runners import sim
from tests.algorithms.baselines import oracle
from tests.algorithms.harness import train
from tests.support import sets, summary_of

BASELINES = ["allreduce-sgd", "local-sgd", "gradient-tracking", "exact-diffusion", "sgp", "choco-sgd", "async-gossip"]
FAULTS = {
    "erasure": ["faults.erasure=0.2"],
    "link_failure": ["faults.link_failure=0.2"],
    "node_failure": ["faults.node_failure=0.1", "faults.failure_steps=3"],
}
SLOW_NODE = "compute.slowdown={0 = 10}"


def least_squares(name, *overrides):
    """Four nodes whose data differ, with exact gradients at a constant rate."""
    return [
        "least_squares",
        'topology={kind="ring", nodes=4}',
        "data={heterogeneity=1, rows_per_node=20, features=10, condition=2}",
        'compute={step_time="1 ms"}',
        'network={latency="0.1 ms"}',
        f'algorithm={{name="{name}", lr=0.5, batch_size="all", lr_drops=[]}}',
        *overrides,
    ]


@pytest.fixture
def lopsided(tmp_path):
    """A directed graph whose matrix is not doubly stochastic."""
    path = tmp_path / "lopsided.csv"
    path.write_text("0.5,0,0,0.5\n0.5,0.5,0,0\n0.25,0.25,0.5,0\n0.25,0.25,0.25,0.25\n")
    return f'topology={{kind="matrix", path="{path}"}}'


EXTRAS = "algorithm.gamma=0.4", "algorithm.weight_decay=0.1", "algorithm.lr_drops=[7]", "algorithm.batch_size=5"


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *[(name, ("topology.kind=star", *extras)) for name in BASELINES for extras in ((), EXTRAS)],
        *[(name, ("topology.kind=one-peer-exponential",)) for name in ("gradient-tracking", "sgp")],
        ("sgp", ("lopsided",)),
    ],
    ids=str,
)
def test_each_baseline_equals_its_matrix_form(name, overrides, lopsided):
    overrides = [lopsided if override == "lopsided" else override for override in overrides]
    experiment, states = train(*least_squares(name, "steps=11", *overrides))
    method, tasks = experiment.scenario.algorithm, [experiment.task.share(rank) for rank in range(4)]
    rows = 20 if method.batch_size == "all" else method.batch_size

    def gradients(x, t):
        return np.stack([task.gradient(torch.tensor(x[task.rank]), (), t, rows).value for task in tasks])

    def matrix(t):
        return experiment.mixing.matrix(t).toarray()

    expected = oracle.train(method, matrix, gradients, np.zeros((4, 10)), 11)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(torch.stack([state.x for state in states]), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("task", ["logistic", "multiclass"])
def test_each_baseline_learns_other_tasks(name, task):
    metric = {"logistic": "suboptimality", "multiclass": "test_loss"}[task]
    run = task, "topology.nodes=2", f'algorithm={{name="{name}", lr=0.3, batch_size=16}}', "steps=24"
    experiment, _ = trained = train(*run)
    first = trained._replace(states=[experiment.scenario.algorithm.init(experiment.task.share(0))])
    assert trained.metrics[metric] < 0.8 * first.metrics[metric]


def test_dsgd_stalls_at_a_bias_where_tracking_and_exact_diffusion_do_not():
    stalled, later = (train(*least_squares("dsgd", f"steps={steps}")).metrics for steps in (100, 150))
    assert later["gradient_norm"] == pytest.approx(stalled["gradient_norm"], rel=1e-3)
    assert later["suboptimality"] > 1e-4
    for name in "gradient-tracking", "exact-diffusion":
        assert max(train(*least_squares(name, "steps=150")).metrics.values()) < 1e-8


def test_exact_diffusion_stays_exact_as_its_learning_rate_falls_to_zero():
    cosine = "algorithm.lr_drops=", "algorithm.lr_schedule=cosine", "algorithm.lr_horizon=190"
    assert train(*least_squares("exact-diffusion", "steps=200", *cosine)).metrics["suboptimality"] < 1e-10


@pytest.mark.parametrize("name", ["gradient-tracking", "exact-diffusion"])
def test_compression_keeps_an_exact_method_exact(name):
    run = least_squares(name, "steps=120", "compression.kind=quantisation")
    assert train(*run).metrics["suboptimality"] < 1e-12


def test_choco_reaches_dsgds_quality_on_a_fifth_of_the_bytes():
    run = "multiclass", "topology.nodes=4", "steps=60", "algorithm.lr=1.0"
    plain, choco = train(*run), train(*run, "algorithm.name=choco-sgd", "compression.consensus_step=0.4")
    assert plain.metrics["test_accuracy"] > 0.93
    assert choco.metrics["test_accuracy"] > plain.metrics["test_accuracy"] - 0.01
    assert choco.experiment.bytes_per_round == plain.experiment.bytes_per_round / 5


def tolerances(differentiable):
    return [
        (name, fault)
        for name, algorithm in ALGORITHMS.items()
        if ("least-squares" in algorithm.tasks) == differentiable and "vector" not in algorithm.tasks
        for fault in sorted(algorithm.tolerates)
    ]


@pytest.mark.parametrize(("name", "fault"), tolerances(differentiable=True))
def test_a_method_converges_under_each_fault_that_it_tolerates(name, fault):
    # Only gradient tracking reaches the optimum of data that differ.
    data = f"data.heterogeneity={int(name == 'gradient-tracking')}"
    run = least_squares(name, "steps=80", "algorithm.lr=0.3", data, "compression.kind=none", *FAULTS[fault])
    metrics = train(*run).metrics
    assert metrics["suboptimality"] < 1e-5
    assert metrics["consensus_distance"] < 1e-2


@pytest.mark.parametrize("name", sorted({name for name, _ in tolerances(differentiable=False)}))
def test_an_auprc_method_learns_under_all_the_faults_that_it_tolerates(name):
    faults = [override for fault in ALGORITHMS[name].tolerates for override in FAULTS[fault]]
    run = "ring_k8", "topology.nodes=3", "steps=30", f"algorithm.name={name}", "algorithm.lr=2.0", *faults
    assert train(*run).metrics["test_ap"] > 0.7


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["consensus", "push-sum"])
def test_only_push_sum_finds_the_true_mean_if_messages_are_erased(name, fault):
    run = "consensus", 'topology={kind="ring", nodes=4}', "steps=60", f'algorithm={{name="{name}", size=1}}'
    metrics = train(*run, *FAULTS[fault]).metrics
    assert metrics["consensus_distance"] < 1e-5
    assert metrics["mean_error"] > 1e-2 if (name, fault) == ("consensus", "erasure") else metrics["mean_error"] < 1e-5


def test_push_sum_finds_the_true_mean_of_a_lopsided_graph_under_all_faults(lopsided):
    faults = [override for overrides in FAULTS.values() for override in overrides]
    experiment, states = train("consensus", lopsided, "steps=150", 'algorithm={name="push-sum", size=3}', *faults)
    starts = [experiment.task.share(rank).random("consensus").standard_normal(3, np.float32) for rank in range(4)]
    np.testing.assert_allclose([state.x for state in states], [np.mean(starts, 0)] * 4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "override", "words"),
    [
        ("exact-diffusion", "topology.kind=exponential", "is directed"),
        ("exact-diffusion", "topology.kind=random-matching", "changes from round to round"),
        ("exact-diffusion", "algorithm.optimizer=adam", "not exact under Adam"),
        ("exact-diffusion", "faults.link_failure=0.1", "link_failure"),
        ("async-gossip", "topology.kind=base", "changes from round to round"),
        ("gradient-tracking", "faults.erasure=0.1", "erasure"),
        ("choco-sgd", "faults.erasure=0.1", "erasure"),
        ("async-gossip", "compression.kind=half", "has none"),
    ],
)
def test_what_a_method_cannot_do_is_refused(name, override, words):
    with pytest.raises(InputError, match=words):
        train(*least_squares(name, override))


def test_push_sum_refuses_a_node_that_hears_nobody(tmp_path):
    (path := tmp_path / "leader.csv").write_text("1,0\n0.5,0.5\n")
    with pytest.raises(InputError, match="strongly connected"):
        train(*least_squares("sgp", f'topology={{kind="matrix", path="{path}", allow_disconnected=true}}'))


def test_async_gossip_refuses_a_node_without_rows(simulate, capsys):
    overrides = "algorithm.name=async-gossip", "topology.nodes=32", "data.partition=dirichlet", "data.alpha=0.01"
    simulate("ring_k8", *overrides, status=2)
    assert "needs two rows on every node" in capsys.readouterr().err


def rows_of(folder):
    with (folder / "metrics.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def test_with_a_slow_node_async_gossip_is_sooner_and_reports_staleness(simulate):
    runs = {
        name: rows_of(simulate(*least_squares(name, "steps=100", "data.heterogeneity=0", SLOW_NODE)))
        for name in ("dsgd", "async-gossip")
    }
    seconds = {name: next(row["time_s"] for row in rows if row["suboptimality"] < 1e-4) for name, rows in runs.items()}
    assert seconds["async-gossip"] < seconds["dsgd"] / 2
    # Two of the ring's eight ends of links hear from the slow node, whose model is then 0 to 9 steps old.
    assert runs["async-gossip"][-1]["staleness"] == pytest.approx(2 * 4.5 / 8, rel=0.1)


def test_async_gossip_reads_nothing_before_it_arrives():
    def models(latency, steps):
        trained = train(*least_squares("async-gossip", f"network.latency={latency}", f"steps={steps}"))
        return [state.x.tolist() for state in trained.states]

    assert models("7.5 ms", 7) == models("1 min", 7)
    assert models("7.5 ms", 8) != models("1 min", 8)


@pytest.mark.parametrize(("hindrance", "most"), [("network.latency=1 min", 2), (SLOW_NODE, 2 * 6 + 1)])
def test_async_gossip_sends_no_more_than_is_taken(hindrance, most, simulate):
    folder = simulate(*least_squares("async-gossip", "topology.nodes=2", "steps=50", hindrance))
    assert 2 <= summary_of(folder)["messages_sent"] <= most


def test_async_gossip_goes_on_talking_after_a_warm_restart(simulate):
    scenario, *overrides = least_squares("async-gossip", "network.latency=3.5 ms")
    folder = simulate(scenario, *overrides, "steps=20")
    assert sim.main([scenario, *sets(*overrides, "steps=60"), "--out", str(folder), "--resume"]) == 0
    assert summary_of(folder)["messages_sent"] >= 8 * 60 / 4
