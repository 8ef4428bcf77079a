import numpy as np
import pytest

from netsim.errors import InputError


def table(labels):
    """The feature is the row's number, in an order that does not look like an identifier."""
    return "x,y\n" + "".join(f"{-row},{label}\n" for row, label in enumerate(labels))


def test_digits_are_thinned_in_training_only(load):
    whole, thinned = load(), load(keep_positives=0.1, validation=0.2)
    assert whole.preprocessing.labelling.positive == ["5", "6", "7", "8", "9"]
    assert (whole.train.labels.sum(), whole.test.labels.sum()) == (672, 224)  # 896 images of 5 to 9
    assert np.array_equal(thinned.test.labels, whole.test.labels)
    assert (thinned.train.labels.sum(), thinned.validation.labels.sum()) == (54, 13)
    assert whole.validation is None
    assert (whole.train.features.shape, whole.train.features.dtype) == ((1348, 64), np.float32)


def test_the_splits_share_no_row_and_follow_the_seed_but_not_the_nodes(load, write):
    keys = {"path": write(table([0, 0, 0, 1] * 25)), "validation": 0.2}
    first, more_nodes, reseeded = load(**keys), load(**keys, nodes=7), load(**keys, seed=1)
    rows = np.concatenate([split.features for split in (first.train, first.validation, first.test)])
    assert len(np.unique(rows)) == len(rows) == 100
    assert np.array_equal(first.train.features, more_nodes.train.features)
    assert not np.array_equal(first.train.features, reseeded.train.features)


@pytest.mark.parametrize("written", ["1", "1.0", "+1", "'1'", '" 1"', "1.000000000000000000e+00", "True"])
@pytest.mark.parametrize("positive", [1, 1.0, "1", [1], True])
def test_a_positive_label_matches_however_it_is_written(load, write, written, positive):
    dataset = load(path=write(table([written, written, "-1"] * 4)), positive=positive)
    assert dataset.train.labels.sum() + dataset.test.labels.sum() == 8


def test_the_rarer_of_two_labels_is_positive_by_default(load, write):
    dataset = load(path=write(table(["fraud", "ok", "ok"] * 4)))
    assert dataset.train.labels.sum() + dataset.test.labels.sum() == 4
    assert "the rarer label, 'fraud' (4 rows), is positive; see data.positive" in dataset.notes


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        ("aab", {"positive": "c"}, r"'c' never occurs.*'a' \(2 rows\), 'b' \(1 row\)"),
        ("aab", {"positive": ["a", "b"]}, "every label"),
        ("aabc", {}, "has 3 labels.*set data.positive"),
        ("aaa", {}, "one label only"),
        (range(50), {"positive": 1}, "50 different labels.*data.label"),
        ("ab", {}, "too few rows"),
        ("aabb", {"augment": True}, "data.augment is for images"),
    ],
)
def test_unusable_labels_are_named(load, write, labels, keys, message):
    with pytest.raises(InputError, match=message):
        load(path=write(table(labels)), **keys)


def test_a_test_file_is_whole_and_must_spell_its_labels_alike(load, write):
    path = write(table("aaab"))
    dataset = load(path=path, test_path=write("Y,X\nb,0\na,-1\n", "test.csv"))
    assert dataset.test.labels.tolist() == [True, False]
    assert np.array_equal(dataset.test.features, dataset.train.features[:2])
    with pytest.raises(InputError, match=r"test.csv has the labels 'yes'.*had 'a', 'b'"):
        load(path=path, test_path=write("x,y\n0,yes\n", "test.csv"))
    with pytest.raises(InputError, match="lacks the label column 'y'"):
        load(path=path, test_path=write("x\n0\n", "test.csv"))


def test_three_positives_over_eight_nodes_and_none_to_test_are_reported(load, write):
    dataset = load(path=write(table("b" * 3 + "a" * 40)), test_path=write(table("aa"), "test.csv"), nodes=8)
    assert dataset.warnings == [
        "5 of 8 nodes have no positive rows (node 3, 4, 5, 6, 7)",
        "the test set has no positive row, so its average precision is undefined",
    ]


def test_a_harsh_dirichlet_reports_its_empty_shards(load, write):
    path = write(table("aaab" * 50))
    dataset = load(path=path, test_path=path, partition="dirichlet", alpha=0.01, nodes=64)
    assert sorted(np.concatenate(dataset.shards)) == list(range(200))
    empty = sum(len(shard) == 0 for shard in dataset.shards)
    assert dataset.warnings[0].startswith(f"{empty} of 64 nodes have no rows")


@pytest.mark.parametrize(("name", "columns"), [("mammography", 6), ("oil-spill", 49)])
def test_real_tables_agree_with_numpys_reading(load, shared, name, columns):
    path = shared(f"data/binary/{name}.csv")
    expected = np.loadtxt(path, delimiter=",", quotechar="'")
    train = load(path=path, test_path=path, positive=1).train
    assert np.array_equal(train.labels, expected[:, -1] == 1)
    assert train.features.shape == (len(expected), columns)
    in_order = np.take_along_axis(train.features, expected[:, :-1].argsort(axis=0), axis=0)
    assert (np.diff(in_order, axis=0) >= 0).all()
