import numpy as np
import pytest
import torch

from algorithms.auprc.objective import SURROGATES, SmoothRanks
from algorithms.batching import Batcher
from algorithms.descent import Descent
from algorithms.registry import ALGORITHMS
from runners.tasks.modules.models import Mlp
from runners.tasks.supervised.inputs import Inputs
from runners.tasks.supervised.preprocessing import Preprocessing
from runners.tasks.supervised.row_model import RowModel
from runners.tasks.supervised.shards import BinaryShard
from tests.algorithms.auprc import oracle
from tests.support import simulation

STEPS, HIDDEN, FEATURES = 9, 4, 5
# Rows and positives: a usual node, one without positives, one with too few, and one smaller than a batch.
SHARDS = [(30, 7), (12, 0), (20, 2), (5, 3)]
PATH_WEIGHTS = torch.tensor([[2, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 2]], dtype=torch.float64) / 3
GRADIENT_METHODS = [name for name, method in ALGORITHMS.items() if issubclass(method, Descent)]
# The baselines have their own oracle.
WITH_ORACLE = ["se-dscgdm", "ce-dscgdm", "soap", "moap-v2", "gp-dscgd", "gt-dscgd", "slate", "slate-m", "dsgd"]


def make_shards():
    stream = np.random.default_rng(0)
    for rows, positives in SHARDS:
        labels = stream.permutation(np.arange(rows) < positives)
        yield stream.standard_normal((rows, FEATURES)) + labels[:, None] / 2, labels


def make_tasks(scorer, dtype):
    scorer.start = scorer.start[0].to(dtype), scorer.start[1]
    tasks = []
    for rank, (features, labels) in enumerate(make_shards()):
        features = torch.from_numpy(features).to(dtype).numpy()
        inputs = Inputs(features, Preprocessing.model_construct(input_shape=(FEATURES,)), scorer.device)
        tasks.append((DoubleTask if dtype == torch.float64 else BinaryShard)(0, rank, inputs, labels, scorer, False))
    return tasks


class DoubleTask(BinaryShard):
    """In double precision, a wrong term cannot hide behind rounding."""

    def sample(self, t, positives, rows):
        batch = super().sample(t, positives, rows)
        weights = (batch.pair_weights > 0).double() * self.rows / batch.pair_weights.shape[1]
        np.testing.assert_allclose(batch.pair_weights, weights, rtol=1e-6)
        return batch._replace(labels=batch.labels.double(), pair_weights=weights)


def train(method, tasks):
    async def node(comm):
        state = method.init(tasks[comm.rank])
        for t in range(STEPS):
            state = await method.step(comm, tasks[comm.rank], state, t)
        return state.x

    results = simulation("path", len(tasks), compute={"step_time": "1 ms"}).run(node)
    return torch.stack([results[rank] for rank in range(len(tasks))])


def configured(name, **options):
    return ALGORITHMS[name](**{"positives_per_batch": 3, "batch_size": 8} | options).for_steps(STEPS)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in WITH_ORACLE],
        *[(name, {"optimizer": "adam", "lr": 0.01, "weight_decay": 0.1}) for name in WITH_ORACLE],
        ("se-dscgdm", {"beta": 0.3, "gamma": 0.5, "rho": 3.0, "lr_drops": [2, 5]}),
        ("se-dscgdm", {"surrogate": "softplus", "rho": 2.0, "lr_schedule": "cosine"}),
        ("soap", {"surrogate": "squared-hinge", "rho": 2.0, "margin": 0.2}),
        ("ce-dscgdm", {"period": 2, "warmup_steps": 3, "warmup_lr": 0.2}),
        ("gt-dscgd", {"optimizer": "adam", "warmup_steps": 3, "warmup_lr": 0.02}),
        ("dsgd", {"positives_per_batch": 0}),
    ],
    ids=str,
)
def test_each_method_equals_its_matrix_form(name, options):
    method = configured(name, **options)
    tasks = make_tasks(RowModel(Mlp(hidden=[HIDDEN]), (FEATURES,), 0, "cpu"), torch.float64)
    shards = [(torch.from_numpy(features), labels.astype(float).tolist()) for features, labels in make_shards()]

    def draw(rank, t):
        batch = tasks[rank].sample(t, method.positives_per_batch, method.batch_size)
        rows = torch.cdist(batch.inputs, shards[rank][0]).argmin(1).tolist()
        return rows[: len(batch.anchors)], rows[len(batch.anchors) :]

    start = tasks[0].initial_model()[0]
    expected = oracle.train(method, PATH_WEIGHTS, start, shards, draw, STEPS, HIDDEN)
    assert (expected - start).abs().max() > 1e-3
    np.testing.assert_allclose(train(method, tasks), expected, rtol=0, atol=1e-8 if "optimizer" in options else 1e-12)


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_a_step_stays_on_its_device_and_never_reads_a_value(name):
    """Tensors on the meta device have no values and refuse the CPU's, much as a GPU would stall or refuse."""
    scorer = RowModel(Mlp(batch_norm=True, dropout=0.1), (FEATURES,), 0, "meta")
    optimizer = "sgd" if name == "exact-diffusion" else "adam"
    assert train(configured(name, optimizer=optimizer), make_tasks(scorer, torch.float32)).is_meta


def test_a_batched_step_stays_on_its_device_and_never_reads_a_value():
    tasks, joined = make_tasks(RowModel(Mlp(), (FEATURES,), 0, "meta"), torch.float32), []
    batcher = Batcher(lambda parts: joined.append(len(parts)) or torch.cat(parts))
    for task in tasks:
        task.batcher = batcher
    assert train(configured("se-dscgdm", positives_per_batch=2, batch_size=5), tasks).is_meta
    assert 3 in joined


@pytest.mark.parametrize("surrogate", SURROGATES)
def test_the_exact_gradient_equals_autograds(surrogate, monkeypatch):
    monkeypatch.setattr("algorithms.auprc.objective.PAIRS_AT_ONCE", 50)
    method = configured("se-dscgdm", surrogate=surrogate, rho=2.0)
    features, labels = next(make_shards())
    scores = torch.tensor(features[:, 0], requires_grad=True)
    ranks = [oracle.inner(method, scores, labels * 1.0, i, range(len(labels))) for i in np.flatnonzero(labels)]
    objective = sum(-g[0] / g[1] for g in ranks) / len(ranks)
    ours = method.objective_gradient(scores.detach(), torch.tensor(labels).double())
    np.testing.assert_allclose(ours, torch.autograd.grad(objective, scores)[0], atol=1e-14)


@pytest.mark.parametrize("surrogate", SURROGATES)
def test_extreme_scores_and_vanished_ranks_give_a_finite_gradient(surrogate):
    scores = torch.tensor([1e4, -1e4])
    ranking = SmoothRanks(SURROGATES[surrogate](5.0, 1.0), scores, scores, torch.tensor([0.0, 0.0]), torch.ones(2, 2))
    assert all(part.isfinite().all() for u in (ranking.g, torch.zeros(2, 2)) for part in ranking.gradient(u))


def test_moap_has_the_momentum_of_se_dscgdm():
    assert ALGORITHMS["moap-v2"]().gamma == ALGORITHMS["se-dscgdm"]().gamma < 1
