import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim.errors import InputError
from runners.tasks.supervised.partitions import Population, hold_out, share_out, thin

class_lists = st.lists(st.integers(0, 5), min_size=1, max_size=80).map(np.array)


def shards_of(partition, classes, nodes, alpha=0.5):
    rows = Population(classes % 2 == 1, classes, None, alpha)
    return share_out(partition, rows, nodes, np.random.default_rng(0))


@given(st.sampled_from(["iid", "dirichlet", "label"]), class_lists, st.integers(1, 20), st.floats(1e-9, 1e9))
def test_every_row_has_exactly_one_owner(partition, classes, nodes, alpha):
    shards = shards_of(partition, classes, nodes, alpha)
    assert len(shards) == nodes
    assert sorted(np.concatenate(shards)) == list(range(len(classes)))


@given(class_lists, st.integers(1, 20))
def test_iid_shards_differ_by_one_row_at_most_in_every_respect(classes, nodes):
    shards = shards_of("iid", classes, nodes)
    for counted in (classes >= 0, classes % 2 == 1, *(classes == value for value in range(6))):
        assert np.ptp([counted[shard].sum() for shard in shards]) <= 1


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    classes, nodes = np.repeat(np.arange(200), 1000), 5
    shares = [
        np.bincount(classes[shard], minlength=200) / 1000 for shard in shards_of("dirichlet", classes, nodes, alpha)
    ]
    assert np.var(shares) == pytest.approx((nodes - 1) / (nodes**2 * (nodes * alpha + 1)), rel=0.15)


def test_by_label_deals_whole_classes_or_splits_them_evenly():
    classes = np.repeat(np.arange(6), 10)
    assert [set(classes[shard]) for shard in shards_of("label", classes, 3)] == [{0, 1}, {2, 3}, {4, 5}]
    shards = shards_of("label", classes, 12)
    assert [(len(shard), len(set(classes[shard]))) for shard in shards] == [(5, 1)] * 12


def test_each_silo_is_one_node_and_no_feature(load, write):
    sizes = {"EU": 40, "NA": 20, "SA": 8}
    rows = [f"{site},{size},{n % 2}" for site, size in sizes.items() for n in range(size)]
    path = write("\n".join(["site,size,y", *rows]))
    dataset = load(path=path, silo="site", nodes=3)
    assert np.allclose([len(shard) for shard in dataset.shards], [30, 15, 6], atol=1)
    assert [len(np.unique(dataset.train.features[shard])) for shard in dataset.shards] == [1, 1, 1]
    assert dataset.preprocessing.input_shape == (1,)
    with pytest.raises(InputError, match=r"3 silos \(eu, na, sa\), but there are 4 nodes"):
        load(path=path, silo="site", nodes=4)


@given(class_lists, st.floats(0.01, 0.99))
def test_a_hold_out_is_stratified_and_leaves_both_sides_something(classes, share):
    positive = classes % 2 == 1
    kept, held = hold_out(positive, classes, share, np.random.default_rng(0))
    assert sorted([*kept, *held]) == list(range(len(classes)))
    for kind in (positive, ~positive):
        assert abs(kind[held].sum() - share * kind.sum()) <= 1
        assert kind[kept].any() == kind.any()
        assert kind[held].any() == (kind.sum() > 1)
    for value in set(classes):
        assert abs((classes[held] == value).sum() - share * (classes == value).sum()) <= 2


def test_thinning_harder_keeps_a_subset_and_one_positive():
    positive = np.arange(200) % 2 == 0
    kept = [thin(positive, share, np.random.default_rng(0)) for share in (0.5, 0.1, 1e-9)]
    assert [(positive[rows].sum(), (~positive[rows]).sum()) for rows in kept] == [(50, 100), (10, 100), (1, 100)]
    assert set(kept[0]) > set(kept[1]) > set(kept[2])
