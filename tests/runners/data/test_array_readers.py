import numpy as np
import pytest
from scipy.sparse import random as sparse_random
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import normalize

from netsim.errors import InputError
from runners.tasks.supervised.preprocessing import read_for_prediction

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 3, 6, 5), dtype=np.uint8)
Y = np.arange(8) % 4 == 0


@pytest.fixture
def save(tmp_path):
    def save_arrays(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save_arrays


@pytest.mark.parametrize(
    "x", [IMAGES, IMAGES.transpose(0, 2, 3, 1), IMAGES / 255, IMAGES.astype(int), IMAGES / 127.5 - 1]
)
def test_images_become_the_same_bytes_in_any_layout_and_range(load, save, x):
    dataset = load(path=save(x_train=x, y_train=Y, x_test=x[:2], y_test=Y[:2]))
    assert np.array_equal(dataset.train.features, IMAGES)
    assert np.array_equal(dataset.test.features, IMAGES[:2])
    assert dataset.train.features.dtype == np.uint8
    assert dataset.preprocessing.channel_mean == pytest.approx(IMAGES.mean(axis=(0, 2, 3)))
    assert dataset.preprocessing.channel_std == pytest.approx(IMAGES.std(axis=(0, 2, 3)))
    new = read_for_prediction(save("new.npz", x=x[3:4]), dataset.preprocessing)
    assert np.array_equal(new.features, IMAGES[3:4])
    assert new.labels is None


@pytest.mark.parametrize("y", [Y, Y[:, None] * 1.0, np.eye(2)[Y * 1], np.where(Y, b"1", b"0")])
def test_labels_come_in_many_forms(load, save, y):
    path = save(X=IMAGES[:, 0, 0], Y=y)
    assert np.array_equal(load(path=path, test_path=path, positive=1).train.labels, Y)


def test_image_size_rescales_training_and_later_arrays(load, save):
    dataset = load(path=save(x=IMAGES[:, 0], y=Y), image_size=4)
    assert dataset.preprocessing.input_shape == dataset.test.features.shape[1:] == (1, 4, 4)
    assert read_for_prediction(save("new.npz", x=IMAGES), dataset.preprocessing).features.shape == (8, 1, 4, 4)


def test_a_table_of_pixels_fits_a_model_of_images(load, save, tmp_path):
    preprocessing = load(path=save(x=IMAGES, y=Y)).preprocessing
    np.savetxt(tmp_path / "new.csv", IMAGES.reshape(8, -1), "%d", ",")
    assert np.array_equal(read_for_prediction(tmp_path / "new.csv", preprocessing).features, IMAGES)
    with pytest.raises(InputError, match="training images were 3 x 6 x 5"):
        read_for_prediction(save("new.npz", x=IMAGES[:, :, :5]), preprocessing)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES, "b": Y}, "holds the arrays a, b"),
        ({"x": IMAGES}, "not its labels"),
        ({"x": IMAGES, "y": Y[:5]}, r"shape \(5,\), but there are 8 rows"),
        ({"x": IMAGES.astype(object), "y": Y}, "x holds Python objects"),
        ({"x": np.full((8, 2), np.inf), "y": Y}, r"x\[0, 0\] is infinite"),
        ({"x": IMAGES * np.nan, "y": Y}, "image 0 .* has NaN"),
        ({"x": np.zeros((8, 7, 7, 7)), "y": Y}, "1, 3 or 4 channels"),
        ({"x": IMAGES, "X": IMAGES, "y": Y}, "two arrays named x"),
        ({"x": IMAGES, "y": Y * 1j}, "y holds complex128"),
        ({"x": np.zeros((0, 3)), "y": Y[:0]}, "no rows"),
    ],
)
def test_a_wrong_archive_is_named(load, save, arrays, message):
    with pytest.raises(InputError, match=message):
        load(path=save(**arrays))


def test_a_cut_archive_and_a_table_key_are_refused(load, save, write):
    path = save(x=IMAGES, y=Y)
    with pytest.raises(InputError, match="not a whole"):
        load(path=write(path.read_bytes()[:300], "cut.npz"))
    with pytest.raises(InputError, match="label is for CSV"):
        load(path=path, label="y")


def test_narrow_libsvm_gives_the_inputs_of_the_same_matrix(load, save, tmp_path):
    x = IMAGES[:, 0, 0] // 100.0
    dump_svmlight_file(x, 2 * Y - 1, str(tmp_path / "data.txt"))
    sparse, dense = load(path=tmp_path / "data.txt"), load(path=save(x=x, y=Y))
    assert np.array_equal(sparse.train.features, dense.train.features)
    assert np.array_equal(sparse.train.labels, dense.train.labels)


def test_wide_libsvm_stays_sparse_and_keeps_the_training_columns(load, write, tmp_path):
    x = sparse_random(8, 5000, density=0.01, random_state=0, format="csr") * 100
    dump_svmlight_file(x, Y * 1, str(tmp_path / "data.txt"))
    dataset = load(path=tmp_path / "data.txt", test_path=write("+1 3:2 9999:1\n0\n", "test.txt"))
    (width,) = dataset.preprocessing.input_shape
    assert dataset.train.features.dtype == np.float32
    assert np.allclose(dataset.train.features.toarray(), normalize(np.arcsinh(x.toarray()))[:, :width])
    assert dataset.test.features.shape == (2, width)
    assert dataset.test.features.sum() == dataset.test.features[0, 3] == 1
    assert dataset.test.labels.tolist() == [True, False]
    assert read_for_prediction(write("3:2 4:1\n", "new.txt"), dataset.preprocessing).labels is None


def test_multi_label_rows_are_refused(load, write):
    with pytest.raises(InputError, match="row 2 has 2 labels"):
        load(path=write("1 1:1\n1,2 1:1\n"))


def sensors(kind):
    x = np.random.default_rng(0).normal(size=(200, 10, 3))
    if kind == "offset":
        x[:, :, 2] += 100_000
    elif kind == "tiny fractions":
        x = np.abs(x) * [1e-4, 1e-4, 0.1]
    elif kind == "sentinels":
        x[::20, 3] = -9999
    elif kind == "a rare switch":
        x[:, :, 0], x[:, :, 1:] = x[:, :, 0] > 1.5, x[:, :, 1:] * 5000
    return x, np.arange(200) % 4 == 0


@pytest.mark.parametrize("kind", ["offset", "tiny fractions", "sentinels", "a rare switch"])
def test_sensors_that_bytes_would_erase_give_the_inputs_of_their_flattened_rows(load, save, kind):
    x, y = sensors(kind)
    kept, flat = load(path=save(x=x, y=y)), load(path=save(x=x.reshape(200, -1), y=y))
    assert kept.preprocessing.input_shape == (1, 10, 3)
    assert np.array_equal(kept.train.features.reshape(150, -1), flat.train.features)
    assert any("data.pixels" in note for note in kept.notes)
    new = (read_for_prediction(save(x=x[:1]), each.preprocessing).features for each in (kept, flat))
    assert np.array_equal(*map(np.ravel, new))


def test_the_key_decides_between_bytes_and_every_digit_and_channel(load, save):
    x, y = sensors("offset")
    assert load(path=save(x=x, y=y), pixels="bytes").train.features.dtype == np.uint8
    assert load(path=save(x=sensors("plain")[0], y=y)).train.features.dtype == np.uint8
    bands = save(x=np.concatenate([IMAGES, IMAGES[:, :1]], axis=1), y=Y)
    assert any("fourth channel" in note for note in load(path=bands).notes)
    inputs = load(path=bands, pixels="exact", image_size=4).train.features
    assert inputs.shape[1:] == (4, 4, 4)
    assert np.array_equal(inputs[:, 3], inputs[:, 0])


@pytest.mark.parametrize(("white", "later", "right"), [(1, 1.01, 255), (255, 1.0, 1), (1, 200.0, 200)])
def test_later_floats_keep_the_scale_of_training(load, save, white, later, right):
    preprocessing = load(path=save(x=IMAGES / 255 * white, y=Y)).preprocessing
    assert (read_for_prediction(save(x=np.full((1, 3, 6, 5), later)), preprocessing).features == right).all()


def test_later_values_beyond_the_training_range_draw_a_note(load, save):
    preprocessing = load(path=save(x=IMAGES - 100.0, y=Y)).preprocessing
    assert read_for_prediction(save(x=IMAGES - 100.0), preprocessing).notes == []
    assert "100% of x lie beyond" in read_for_prediction(save(x=IMAGES + 200.0), preprocessing).notes[0]
