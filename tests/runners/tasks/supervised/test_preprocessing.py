import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from netsim.errors import InputError
from runners.data.examples import Categories, FeatureTable
from runners.tasks.supervised import preprocessing
from runners.tasks.supervised.inputs import CPU, Inputs
from runners.tasks.supervised.preprocessing import Preprocessing, encode_table, fit_columns, read_for_prediction

TRAIN = "id,size,colour,y\n1,1.5,red,0\n2,,blue,1\n3,4,red,0\n4,9,blue,0\n5,2,pink,0\n"


def encoded(train, new=None):
    columns = fit_columns(FeatureTable({"x": train}))
    return encode_table(FeatureTable({"x": train if new is None else new}), columns)


@pytest.fixture
def trained(load, write):
    path = write(TRAIN)
    dataset = load(path=path, test_path=path)
    saved = Preprocessing.model_validate_json(dataset.preprocessing.model_dump_json())
    assert saved == dataset.preprocessing
    return dataset.train.features, lambda text: read_for_prediction(write(text, "new.csv"), saved)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e15])
def test_training_columns_are_standardised_at_any_scale(scale):
    inputs = encoded(scale * np.random.default_rng(0).normal(100, 1, 500))
    assert (inputs.mean(), inputs.std()) == pytest.approx((0, 1), abs=1e-5)


def test_an_outlier_does_not_flatten_the_other_values():
    assert encoded(np.append(np.random.default_rng(0).normal(size=2000), 1e9))[:-1].std() > 0.5


def test_constant_and_nearly_constant_columns_stay_small():
    assert not encoded(np.full(9, 5.0), np.array([5.0, 1e9])).any()
    assert abs(encoded(np.append(np.zeros(10_000), 255))).max() < 3


@pytest.mark.filterwarnings("error")
@given(*[st.lists(st.floats(allow_infinity=False), min_size=1, max_size=12).map(np.array)] * 2)
def test_any_numbers_become_bounded_and_keep_their_order(train, new):
    assert (abs(encoded(train, new)) <= 10).all()
    assert (np.diff(encoded(train, np.sort(new[~np.isnan(new)]))[:, 0]) >= 0).all()


def test_many_categories_take_a_bounded_number_of_inputs(monkeypatch):
    column = Categories.of(np.append(np.arange(1000) % 500, [499] * 5))
    dense = encoded(column)
    assert dense.shape == (1005, 102)
    assert (dense.sum(axis=1) == 1).all()
    assert dense[:, 0].sum() == 7
    monkeypatch.setattr(preprocessing, "MAX_DENSE_BYTES", 1000)
    assert encoded(column).codes.nbytes == 1005
    assert np.array_equal(encoded(column).toarray(), dense)


def test_test_rows_do_not_touch_the_preprocessing(load, write):
    path = write(TRAIN)
    other = write("size,colour,y\n1e9,green,1\n1e8,green,0\n", "test.csv")
    assert load(path=path, test_path=other).preprocessing == load(path=path, test_path=path).preprocessing


@pytest.mark.parametrize(
    ("text", "rows", "labels"),
    [
        (TRAIN, [0, 1, 2, 3, 4], [False, True, False, False, False]),
        ("Colour;note;SIZE\nRed;x;1,5\nblue;y;\n", [0, 1], None),
        ("y,size,colour\n1,9,blue\n", [3], [True]),
        ("size,colour,y\n4,red,\n9,blue,1\n", [2, 3], None),
        ("7,4,red\n", [2], None),
        ("7,4,red,1\n", [2], [True]),
        ("size,colour\n2,never seen\n", [4], None),
        ("size,colour\nNA,blue\n", [1], None),
    ],
)
def test_new_rows_get_the_inputs_that_training_gave_them(trained, text, rows, labels):
    features, predict = trained
    new = predict(text)
    assert np.array_equal(new.features, features[rows])
    assert labels == (None if new.labels is None else new.labels.tolist())


def test_a_column_of_mostly_new_categories_draws_a_note(trained):
    predict = trained[1]
    (note,) = predict("size,colour\n1,rot\n2,blau\n3,red\n4,\n").notes
    assert "'colour': most values, such as 'rot', are new to the model" in note
    assert predict("size,colour\n1,rot\n2,blue\n3,red\n4,\n").notes == []


def test_a_row_of_missing_values_keeps_its_place(trained):
    features, predict = trained
    new = predict("size,colour\n1.5,red\n,\n4,red\n").features
    assert np.array_equal(new[[0, 2]], features[[0, 2]])
    assert new[1, 1:].tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,size,y\n1,2,0\n", "lacks the column 'colour'"),
        ("1,2\n", "has 2 columns, but the training data had 3"),
        ("size,colour\nbig,red\n", "line 2, column 'size': 'big' is not a number"),
    ],
)
def test_a_file_that_does_not_fit_is_named(trained, text, message):
    with pytest.raises(InputError, match=message):
        trained[1](text)


def test_a_model_of_digits_takes_tables_and_arrays(load, tmp_path):
    preprocessing = load().preprocessing
    digits = load_digits()
    x, y = digits.data[:20], digits.target[:20]
    np.savez(tmp_path / "images.npz", x=digits.images[:20], y=y)
    np.savetxt(tmp_path / "last.csv", np.column_stack([x, y]), delimiter=",")
    names = ",".join(["label", *digits.feature_names])
    np.savetxt(tmp_path / "first.csv", np.column_stack([y, x]), "%d", ",", header=names, comments="")
    found = [read_for_prediction(tmp_path / name, preprocessing) for name in ("images.npz", "last.csv", "first.csv")]
    for new in found:
        assert np.array_equal(new.features, found[0].features)
        assert np.array_equal(new.labels, y >= 5)


def test_a_batch_of_coded_rows_is_that_of_the_dense_table(load, write, monkeypatch):
    path = write("colour,size,shop,age,y\n" + "red,1.5,a,3,0\nblue,,b,4,1\n,4,a,5,0\npink,9,c,9,0\n" * 5)
    dense, rows = load(path=path).train.features, np.array([7, 0, 7, 3, 12])
    monkeypatch.setattr(preprocessing, "MAX_DENSE_BYTES", 0)
    coded = load(path=path)
    batch = Inputs(coded.train.features, coded.preprocessing, CPU).take(rows)
    assert coded.train.features.codes.shape == (15, 2)
    assert np.array_equal(batch.numpy(), dense[rows])
