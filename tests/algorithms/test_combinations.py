"""A seeded sample of benchmarks/combinations.py, on fewer nodes and steps, and the cases that it has found."""

import itertools
import random

import pytest

from algorithms.compression import COMPRESSIONS
from algorithms.registry import ALGORITHMS
from benchmarks.combinations import FAULTS, GOAL, GRAPHS, METHODS, prepare, steps_for, worst_share
from netsim import InputError
from runners import sim
from tests.support import sets


@pytest.mark.parametrize("method", [method for method in METHODS if method != "choco-sgd"])
def test_what_is_accepted_converges(method):
    """Each compression once, under the first fault and graph of a seeded order that are accepted with it."""
    draws, tolerated = random.Random(method), ALGORITHMS[method].tolerates
    faults = [fault for fault in FAULTS if fault.partition("=")[0] in tolerated] or [""]
    conditions, ran = list(itertools.product(faults, GRAPHS)), 0
    for kind in COMPRESSIONS:
        steps = max(60, steps_for(method, 0) // (1 if kind.endswith("-k") else 3))
        for fault, graph in draws.sample(conditions, 4):
            settings = f"algorithm.name={method}", f"compression.kind={kind}", f"topology.kind={graph}"
            try:
                experiment = prepare(*settings, f"faults={{{fault}}}", "topology.nodes=4", f"steps={steps}")
            except InputError:
                continue
            assert worst_share(experiment) < GOAL, (*settings, fault)
            ran += 1
            break
    assert ran


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm.name=exact-diffusion", "topology.nodes=4", "compression.kind=top-k", "steps=200"],
        [
            "algorithm.name=sgp",
            "topology.kind=one-peer-exponential",
            "faults={node_failure=0.3, failure_steps=20}",
            "steps=120",
        ],
        ["algorithm.name=sgp", "topology.kind=one-peer-exponential", "faults.erasure=0.5", "steps=120"],
    ],
    ids=lambda settings: settings[-2],
)
def test_what_once_ran_away_converges(settings):
    assert worst_share(prepare(*settings)) < GOAL


@pytest.mark.parametrize(
    ("method", "table", "words"),
    [
        ("name='exact-diffusion'", "kind='top-k', consensus_step=0.15", "consensus_step = 0.0037"),
        ("name='exact-diffusion'", "kind='top-k', consensus_step=0.004", ""),
        ("name='exact-diffusion'", "kind='top-k', fraction=0.3", ""),
        ("name='diloco', outer_momentum=0.9", "kind='random-k'", "outer_momentum = 0"),
        ("name='diloco', outer_momentum=0.0", "kind='random-k'", ""),
    ],
)
def test_a_risk_that_the_user_chose_is_run_as_it_is_with_a_warning(method, table, words):
    experiment = prepare(f"algorithm={{{method}}}", f"compression={{{table}}}")
    assert experiment.combination.compression is experiment.scenario.compression
    assert [words in warning for warning in experiment.warnings] == [True] * bool(words)


def test_outer_momentum_with_random_k_is_refused_by_default():
    with pytest.raises(InputError, match="outer_momentum = 0"):
        prepare("algorithm.name=streaming-diloco", "compression.kind=random-k")


def test_estimates_for_ever_new_partners_are_limited_unless_the_run_resumes(tmp_path, capsys):
    def run(*more):
        settings = "topology={kind='random-matching', nodes=100}", "algorithm.size=10000", "compression.kind=top-k"
        return sim.main(["consensus", *sets(*settings, "eval_every=1"), "--out", str(tmp_path), "--resume", *more])

    assert run(*sets("steps=300")) == 2
    # Each node meets 99 (1 - (98 / 99)^300) others, and keeps two estimates of 40 kB for each.
    assert "would take 754 MB" in " ".join(capsys.readouterr().err.split())
    assert run("--dry-run", *sets("steps=300", "compression.memory_limit=1 GB")) == 0
    assert run(*sets("steps=1")) == run("--dry-run", *sets("steps=300")) == 0
