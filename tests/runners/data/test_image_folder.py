from functools import partial

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from netsim.errors import InputError
from runners.tasks.supervised.preprocessing import Preprocessing, read_for_prediction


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


BYTES = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), dtype=np.uint8)
GREY = BYTES[..., 0]


@pytest.fixture
def folder(tmp_path):
    def save_images(images, suffix="tif", name="set"):
        for number, pixels in enumerate(images):
            (file := tmp_path / name / "ab"[number >= 8] / f"{number:02}.{suffix}").parent.mkdir(
                parents=True, exist_ok=True
            )
            colours = {"photometric": "rgb"} if pixels.ndim == 3 else {}
            encode = imagecodecs.png_encode if suffix == "png" else partial(imagecodecs.tiff_encode, **colours)
            file.write_bytes(encode(np.ascontiguousarray(pixels)))
        return tmp_path / name

    return save_images


DEPTHS = {
    "fractions": lambda x: (x / 255).astype(np.float32),
    "doubles": lambda x: x / 255,
    "floats to 255": lambda x: x.astype(np.float32),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "mixed": lambda x: [*x[:4], *(x[4:8] / 255).astype(np.float32), *x[8:].astype(np.uint16) * 257],
}


@pytest.mark.parametrize("pixels", [GREY, BYTES])
@pytest.mark.parametrize("depth", DEPTHS)
def test_deep_copies_of_bytes_are_those_bytes(load, folder, depth, pixels):
    deep, plain = folder(DEPTHS[depth](pixels)), folder(pixels, name="plain")
    dataset = load(path=deep, test_path=plain)
    assert np.array_equal(dataset.test.features, pixels.reshape(12, 8, 8, -1).transpose(0, 3, 1, 2))
    for trained in dataset, load(path=plain):
        assert np.array_equal(read_for_prediction(deep, trained.preprocessing).features, dataset.test.features)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (GREY.astype(np.uint16) + 30_000, "tif"),
        (GREY.astype(np.uint16), "png"),
        (BYTES.astype(np.uint16) * 2, "png"),
        (BYTES.astype(np.uint16) * 2, "tif"),
        (GREY.astype(np.int16) * 8 - 1000, "tif"),
        (GREY.view(np.int8), "tif"),
        (GREY.astype(np.uint32) << 24, "tif"),
        (GREY * np.float32(1e-6), "tif"),
        (GREY * 40.0 - 3, "tif"),
    ],
)
def test_pixels_that_bytes_cannot_hold_give_the_inputs_of_a_table_of_them(load, folder, tmp_path, pixels, suffix):
    rows = pixels.reshape(12, 8, 8, -1).transpose(0, 3, 1, 2).reshape(12, -1)
    np.savez(tmp_path / "rows.npz", x=rows, y=np.arange(12) >= 8)
    images, table = load(path=folder(pixels, suffix)), load(path=tmp_path / "rows.npz")
    assert np.array_equal(images.train.features.reshape(9, -1), table.train.features)
    assert np.array_equal(images.test.features.reshape(3, -1), table.test.features)


def test_deep_pixels_that_fit_nothing_are_named(load, folder):
    preprocessing = load(path=folder(GREY)).preprocessing
    with pytest.raises(InputError, match=r"00.tif has pixels from -\d+ to .* unlike the training images"):
        read_for_prediction(folder(GREY - 1000.0, name="signed"), preprocessing)
    with pytest.raises(InputError, match=r"00\.tif has NaN"):
        load(path=folder(GREY * np.nan, name="void"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_its_bytes_are(load, folder, orientation):
    root, exif = folder(GREY), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY[0]).save(root / "a/00.tif", exif=exif)
    Image.fromarray(GREY[0] / np.float32(255)).save(root / "a/01.tif", exif=exif)
    first, second = load(path=root, test_path=root).test.features[:2]
    assert np.array_equal(first, second)


def test_photos_with_damaged_exif_are_read_or_counted(load, paint):
    root, exif = paint("s/a/1.png", "s/a/2.png", "s/b/1.png"), Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0, 0x0128: 2})
    whole = exif.tobytes()
    for place in range(6, len(whole)):
        for byte in 2, 7, 255:
            damaged = whole[:place] + bytes([byte]) + whole[place + 1 :]
            Image.new("RGB", (8, 8)).save(root / f"b/{place}-{byte}.jpg", exif=damaged)
    dataset = load(path=root, test_path=root)
    skipped = len(list(root.glob("*/*"))) - len(dataset.test.labels)
    assert skipped <= 2  # which Pillow does not open at all
    assert any(f"broken images skipped: {skipped} " in note for note in dataset.notes) == bool(skipped)


def test_only_deep_colours_and_rare_types_need_the_extra(load, folder, monkeypatch):
    monkeypatch.setattr("runners.data.image_files.find_spec", lambda name: None)
    for name, pixels in ("floats", GREY / np.float32(255)), ("shorts", GREY * np.uint16(257)):
        root = folder(pixels, name=name)
        (root / "a/cut.tif").write_bytes((root / "a/00.tif").read_bytes()[:40])
        assert np.array_equal(load(path=root, test_path=root).test.features[:, 0], GREY)
    colours = folder(BYTES * np.uint16(257), "png", "colours")
    dataset = load(path=colours, pixels="bytes")
    assert np.array_equal(read_for_prediction(colours, dataset.preprocessing).features, BYTES.transpose(0, 3, 1, 2))
    for root in colours, folder(GREY / 255):
        with pytest.raises(InputError, match="pip install imagecodecs"):
            load(path=root)


@pytest.mark.parametrize(
    ("pixels", "kind", "form"),
    [
        (GREY[:, None], np.float32(1), {"byteorder": ">", "compression": "lzw", "predictor": True}),
        (BYTES.transpose(0, 3, 1, 2), np.uint16(257), {"planarconfig": "separate", "photometric": "rgb"}),
    ],
)
def test_tiffs_that_pillow_garbles_are_read_whole(load, folder, pixels, kind, form):
    root = folder(GREY)
    for file, planes in zip(sorted(root.glob("*/*")), pixels * kind, strict=True):
        file.write_bytes(imagecodecs.tiff_encode(planes.squeeze().copy(), **form))
    assert np.array_equal(load(path=root, test_path=root).test.features, pixels)


def test_a_model_that_the_first_release_trained_on_black_images_still_gets_them(load, folder):
    stored = load(path=folder(GREY * 0)).preprocessing.model_dump(exclude={"layout": {"white", "exact"}})
    new = read_for_prediction(folder(GREY / np.float32(256), name="floats"), Preprocessing.model_validate(stored))
    assert not new.features.any()
    assert "train it anew" in new.notes[0]
