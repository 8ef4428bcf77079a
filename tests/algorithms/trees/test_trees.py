import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

import gossiplab
from algorithms.trees import reranking
from algorithms.trees.columns import as_columns
from algorithms.trees.growing import grow_tree
from algorithms.trees.method import FastXML, PfastreXML
from netsim.errors import MemoryLimitError
from runners.tasks.multilabel.dataset import generate, load_dataset
from runners.tasks.multilabel.options import MultilabelData
from tests.support import summary_of

CLASSIFIERS = {"fastxml": gossiplab.FastXMLClassifier, "pfastrexml": gossiplab.PfastreXMLClassifier}


@pytest.fixture(scope="module")
def data():
    train, test = generate(400, 40, 300, 200, seed=0)
    return normalize(train.features), train.labels, normalize(test.features)


def root_separator(features, label_weights, c, tolerance, seed):
    """With the constant as the last feature."""
    size, width = label_weights.shape
    rows = np.c_[features, np.ones(size)]
    columns = (as_columns(sparse.csc_matrix(matrix)) for matrix in (rows, label_weights))
    discounts = 1 / np.log2(2 + np.arange(width))
    tree, _ = grow_tree(size, *columns, discounts, c, tolerance, size - 1, 1, np.random.default_rng(seed))
    assert tree.skips.tolist() == [2, 0, 0]
    return rows, np.bincount(tree.indices[: tree.counts[0]], tree.values[: tree.counts[0]], rows.shape[1])


def plain_sides(label_weights, seed):
    sides = np.random.default_rng(seed).random(len(label_weights)) < 0.5
    weights = label_weights[:, label_weights.any(0)].astype(np.float32).astype(float)
    while True:
        ranks = [np.argsort(-weights[sides == side].sum(0), kind="stable").argsort() for side in (0, 1)]
        first, second = (weights @ (1 / np.log2(2 + rank)) for rank in ranks)
        sides, before = np.where(first == second, sides, second > first), sides
        if (sides == before).all():
            return sides


@pytest.mark.parametrize("seed", range(4))
def test_the_sides_are_those_of_a_plain_alternation(seed, data):
    weights = data[1].toarray() * np.random.default_rng(9).uniform(0.5, 1, data[1].shape)
    weights[:20] = 0
    # With a feature for each row, the separator can follow any sides.
    rows, separator = root_separator(np.eye(len(weights)), weights, 100.0, 0.01, seed)
    assert np.array_equal(rows @ separator >= 0, plain_sides(weights, seed))


@pytest.mark.filterwarnings("ignore:.*penalty")
@pytest.mark.parametrize(("c", "scale"), [(1.0, 1), (0.3, 1), (0.1, 30)])
@pytest.mark.parametrize(("tolerance", "excess"), [(1e-6, 1e-4), (0.01, 0.01)])
def test_a_separator_reaches_liblinears_objective(c, scale, tolerance, excess, data):
    features = scale * data[0].toarray() * np.where(np.arange(data[0].shape[1]) % 3, 1, -1)
    weights = data[1].toarray() * np.random.default_rng(9).uniform(0.5, 1, data[1].shape)
    sides = plain_sides(weights, 0)
    costs = c * len(sides) / np.bincount(sides)
    rows, ours = root_separator(features, weights, c, tolerance, 0)
    peer = LogisticRegression(solver="liblinear", tol=1e-7, fit_intercept=False, max_iter=1000, random_state=0)
    peer.set_params(**{"penalty": "l1"} if peer.penalty == "l2" else {"l1_ratio": 1})
    theirs = peer.fit(rows, sides, sample_weight=costs[sides.astype(int)]).coef_[0]
    found, best = (
        np.abs(w).sum() + costs[sides.astype(int)] @ np.logaddexp(0, -(2 * sides - 1) * (rows @ w))
        for w in (ours, theirs)
    )
    assert np.count_nonzero(theirs) > 3
    assert best * (1 - 1e-6) <= found <= best * (1 + excess)


def plain_leaves(forest, root, features):
    """The leaf of each row, and how many rows each split met."""
    rows, nodes, met = np.c_[features.toarray(), np.ones(features.shape[0])], np.full(features.shape[0], root), []
    while len(splits := nodes[forest.skips[nodes] > 0]):
        here = nodes == (node := splits[0])
        met.append(here.sum())
        features_used, weights = entries_of(forest, node)
        nodes[here] += np.where(rows[here][:, features_used] @ weights >= 0, forest.skips[node], 1)
    return nodes, met


def entries_of(forest, node):
    span = slice(*forest.node_starts[node : node + 2])
    return forest.indices[span], forest.values[span]


def plain_scores(forest, features):
    scores = np.zeros((features.shape[0], forest.shape[1]))
    for root in forest.roots:
        for row, leaf in enumerate(plain_leaves(forest, root, features)[0]):
            labels, values = entries_of(forest, leaf)
            scores[row, labels] += values
    return scores / len(forest.roots)


@pytest.mark.parametrize("method", [FastXML, PfastreXML])
def test_a_leaf_holds_the_commonest_labels_of_the_rows_that_reach_it(method, data):
    features, labels = data[0], data[1].toarray()
    model = method(trees=2, leaf_rows=15, leaf_labels=12).train_alone(*data[:2], seed=0).model
    forest = getattr(model, "forest", model)
    rarities = 1 + (np.log(len(labels)) - 1) * 2.5**0.55 * (labels.sum(0) + 1.5) ** -0.55
    reached = []
    for root in forest.roots:
        leaves, met = plain_leaves(forest, root, features)
        assert len(met) > 20
        assert min(met) > 15
        for leaf in np.unique(leaves):
            shares = labels[leaves == leaf].mean(0)
            commonest = np.argsort(-shares, kind="stable")[: min(12, np.count_nonzero(shares))]
            kept, values = entries_of(forest, leaf)
            assert np.array_equal(kept, commonest)
            np.testing.assert_allclose(values, (shares * (rarities if method is PfastreXML else 1))[kept], rtol=1e-6)
            reached.append(leaf)
    assert reached == np.flatnonzero(forest.skips == 0).tolist()


@pytest.mark.parametrize("trees", [1, 20])
def test_scores_are_means_over_the_leaves_reached(trees, data, monkeypatch):
    monkeypatch.setattr("algorithms.trees.forest.NUMBERS_AT_ONCE", 3000)
    forest = FastXML(trees=trees).train_alone(*data[:2], seed=0).model
    scores = forest.scores(data[2])
    np.testing.assert_allclose(scores, plain_scores(forest, data[2]), rtol=1e-6)
    for k in 3, 150:
        assert np.array_equal(forest.top_k(data[2], k)[0], np.argsort(-scores, axis=1, kind="stable")[:, :k])


def test_the_best_labels_are_reranked_by_their_mean_rows(data, monkeypatch):
    monkeypatch.setattr(reranking, "RERANKED", 70)
    features, labels, new = data[0].toarray(), data[1].toarray(), data[2].toarray()
    new[0] = 0
    model = PfastreXML(trees=20, alpha=0.7, gamma=20.0).train_alone(3 * data[0], data[1], seed=0).model
    by_trees = model.forest.scores(3 * new)
    np.put_along_axis(by_trees, np.argsort(-by_trees, axis=1, kind="stable")[:, 70:], 0, axis=1)
    means = labels.T @ features / np.maximum(labels.sum(0), 1)[:, None]
    nearness = 1 / (1 + np.exp(10 * np.square(new[:, None] - means).sum(2)))
    scores = model.scores(3 * new)
    np.testing.assert_allclose(scores, by_trees**0.7 * nearness**0.3, rtol=1e-4)
    assert np.array_equal(model.top_k(3 * new, 5)[0], np.argsort(-scores, axis=1, kind="stable")[:, :5])


@pytest.mark.parametrize(("labels", "given", "gamma"), [(2, None, 30), (18, None, 5), (18, 30.0, 30)])
def test_the_default_gamma_falls_where_rows_have_many_labels(labels, given, gamma):
    assert PfastreXML(trees=1, gamma=given).train_alone(np.eye(4), np.ones((4, labels)), seed=0).model.gamma == gamma


@pytest.mark.parametrize("method", [FastXML, PfastreXML])
@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (np.ones((1, 1)), np.eye(3)[[1]]),
        (np.zeros((40, 2)), np.eye(3)[np.arange(40) % 2 + 1]),
        (np.eye(40) * 3e38, np.eye(3)[np.ones(40, int)]),
        (np.eye(40), np.eye(40, 3) * [0, 1, 0]),
    ],
)
def test_odd_rows_get_finite_scores_and_a_label_that_was_seen(method, features, labels):
    model = method(trees=3).train_alone(sparse.csr_matrix(features), sparse.csr_matrix(labels), seed=0).model
    best, scores = type(model).from_arrays(model.to_arrays()).top_k(features, 5)
    assert np.isfinite(scores).all()
    assert (np.sort(best) == [0, 1, 2]).all()
    assert labels[:, best[labels.any(1), 0]].any(0).all()


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [
        ("dimensions", 1, 5),
        ("roots", 1, 10**6),
        ("skips", -1, 1),
        ("skips", 0, -1),
        ("node_starts", 1, 10**6),
        ("node_starts", -1, 10**6),
        ("indices", 0, 301),
        ("indices", -1, 200),
        ("values", -1, -1),
        ("values", 0, np.nan),
        ("mean_starts", 1, 10**6),
        ("mean_labels", 0, 200),
        ("reranking", 0, 0),
    ],
)
def test_arrays_that_would_lead_a_kernel_astray_are_refused(name, at, value, data):
    model = PfastreXML(trees=2).train_alone(*data[:2], seed=0).model
    model.from_arrays(arrays := model.to_arrays())
    arrays[name][at] = value
    with pytest.raises(ValueError, match=r"."):
        model.from_arrays(arrays)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_nodes_threads_and_the_estimator_give_one_model(name, simulate):
    sizes = {"rows": 300, "features": 400, "labels": 50}
    settings = "ppdsparse_k4", *(f"data.{key}={size}" for key, size in sizes.items()), f"algorithm.name={name}"
    one, many, queued = (
        summary_of(simulate(*settings, "algorithm.trees=12", "network={}", *more))
        for more in [["topology.nodes=1"], ["algorithm.threads=3"], ["topology.nodes=20", "algorithm.schedule=queue"]]
    )
    assert one["model_sha256"] == many["model_sha256"] == queued["model_sha256"]
    assert one["time_s"] > 0
    train, test, *_ = load_dataset(MultilabelData(**sizes), 0)
    best, _ = CLASSIFIERS[name](trees=12, n_jobs=2).fit(*train).predict_top_k(test.features, 1)
    assert test.labels[np.arange(len(best)), best[:, 0]].mean() == pytest.approx(one["metrics"]["p_at_1"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_estimator_keeps_scikit_learns_contract(name):
    check_estimator(CLASSIFIERS[name](trees=5))


def test_predict_gives_a_majoritys_labels_or_the_usual_number(data):
    fastxml, pfastrexml = (classifier(trees=5).fit(*data[:2]) for classifier in CLASSIFIERS.values())
    assert np.array_equal(fastxml.predict(data[2]).toarray(), fastxml.decision_function(data[2]) > 0.5)
    best = np.sort(pfastrexml.predict_top_k(data[2], round(data[1].sum(1).mean()))[0])
    assert np.array_equal(pfastrexml.predict(data[2]).indices, best.ravel())


def test_a_forest_beyond_memory_is_refused(data, monkeypatch):
    monkeypatch.setattr("netsim.limits._rooms", lambda: [(10**7, "this machine")])
    FastXML().items(*data[:2], seed=0)
    with pytest.raises(MemoryLimitError, match=r"10,000 trees on 400 rows.*lower algorithm.trees"):
        FastXML(trees=10_000).items(*data[:2], seed=0)


@pytest.mark.parametrize(
    ("name", "authors"), [("fastxml", (61.87, 28.20, 56.51)), ("pfastrexml", (64.29, 29.23, 59.83))]
)
def test_bibtex_is_ranked_as_well_as_by_the_authors_programs(name, authors, shared, simulate):
    paths = (
        f"data.{key}={shared(f'data/xmc/bibtex_{part}.txt.xz')}"
        for key, part in [("path", "train"), ("test_path", "test")]
    )
    metrics = summary_of(simulate("ppdsparse_k4", *paths, f"algorithm.name={name}"))["metrics"]
    for metric, theirs in zip(("p_at_1", "p_at_5", "psp_at_5"), authors, strict=True):
        assert 100 * metrics[metric] > theirs - 1
