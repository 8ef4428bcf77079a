import numpy as np
import pytest
from PIL import Image

from netsim.errors import InputError
from runners.tasks.supervised.preprocessing import read_for_prediction


@pytest.fixture
def paint(tmp_path):
    def paint_files(*names, size=(8, 8), mode="RGB", colour=(200, 100, 0)):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new(mode, size, colour).save(tmp_path / name)
        return tmp_path / names[0].split("/")[0]

    return paint_files


def test_pets_are_read_and_broken_images_counted(load, paint):
    paint("pets/PetImages/Cat/1.jpg", "pets/PetImages/Cat/2.JPG", size=(90, 70), colour=(0, 0, 0))
    root = paint(*(f"pets/PetImages/Dog/{n}.png" for n in range(4)), size=(30, 50))
    dogs = root / "PetImages" / "Dog"
    (dogs / "empty.jpg").touch()
    (dogs / "cut.png").write_bytes((dogs / "0.png").read_bytes()[:60])
    (dogs / "Thumbs.db").touch()
    (dogs / "._0.png").touch()
    dataset = load(name="cats-vs-dogs", path=root)
    assert dataset.train.features.shape == (4, 3, 64, 64)
    assert dataset.train.features[:, 0, 9, 9].tolist() == [0, 200, 200, 200]
    assert dataset.train.labels.tolist() == [False, True, True, True]
    assert any("broken images skipped: 2 (Dog/cut.png, Dog/empty.jpg)" in note for note in dataset.notes)
    assert load(name="cats-vs-dogs", path=root, positive="cats").train.labels.sum() == 1


def test_pets_may_be_named_by_file_beside_unlabelled_test_images(load, paint):
    root = paint(*(f"k/train/{pet}.{n}.jpg" for pet in ("cat", "dog") for n in range(4)), "k/test1/1.jpg")
    dataset = load(name="cats-vs-dogs", path=root)
    assert dataset.test.labels.tolist() == [False, True]


@pytest.mark.parametrize("file", ["train/train/{}.{}.jpg", "cats_and_dogs/{}s/{}.jpg"])
def test_pets_may_lie_in_further_folders(load, paint, file):
    root = paint(*(f"k/{file.format(pet, n)}" for pet in ("cat", "dog") for n in range(4)), "k/test1/test1/1.jpg")
    assert load(name="cats-vs-dogs", path=root).test.labels.tolist() == [False, True]


def test_train_and_test_folders_are_kept_apart(load, paint):
    root = paint("s/train/a/1.png", "s/train/a/2.png", "s/train/b/1.png", "s/test/b/1.png", mode="L", colour=9)
    dataset = load(path=root)
    assert dataset.train.features.shape == (3, 1, 8, 8)
    assert dataset.test.labels.tolist() == [True]


def test_a_class_may_be_called_train(load, paint):
    root = paint(*(f"s/{kind}/{n}.png" for kind in ("car", "train") for n in range(2)))
    assert load(path=root).preprocessing.labelling.classes == ["car", "train"]


def test_new_images_are_upright_opaque_and_named(load, paint):
    preprocessing = load(path=paint("s/a/1.png", "s/a/2.png", "s/b/1.png")).preprocessing
    paint("new/clear.png", mode="RGBA", colour=(0, 0, 0, 0))
    paint("new/deep.png", mode="I;16", colour=257 * 40)
    folder = paint("new/grey.bmp", size=(20, 30), mode="L", colour=70)
    sideways, exif = np.zeros((8, 8), np.uint8), Image.Exif()
    sideways[:, 0] = 255
    exif[0x0112] = 6  # the stored left edge is the top
    Image.fromarray(sideways).save(folder / "turned.png", exif=exif)
    new = read_for_prediction(folder, preprocessing)
    assert new.names == ["clear.png", "deep.png", "grey.bmp", "turned.png"]
    assert [np.unique(image).tolist() for image in new.features[:3]] == [[255], [40], [70]]
    assert (new.features[3] == sideways.T).all()
    assert new.labels is None
    assert read_for_prediction(folder.with_name("s"), preprocessing).labels.tolist() == [False, False, True]


def test_a_folder_without_images_or_classes_is_named(load, paint, write, tmp_path):
    write("", "train.csv")
    with pytest.raises(InputError, match=r"holds no images.*only train.csv"):
        load(path=tmp_path)
    with pytest.raises(InputError, match="a subfolder for each class"):
        load(path=paint("flat/1.png"))
