"""Small files in the official formats, with the checksums patched to match."""

import gzip
import hashlib
import pickle
import shutil
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from torchvision import datasets

from netsim.errors import InputError
from runners.data import known_sets
from runners.data.known_sets import fetch_once

pytestmark = pytest.mark.usefixtures("offline")


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def store(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return [file.name, hashlib.md5(content).hexdigest()]


@pytest.fixture(autouse=True)
def no_installed_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(known_sets, "DEBIAN_FOLDER", tmp_path / "absent")


@pytest.fixture
def cifar(tmp_path, monkeypatch):
    def write_set(classes):
        official = {10: datasets.CIFAR10, 100: datasets.CIFAR100}[classes]
        folder = tmp_path / "given" / official.base_folder
        images = pixels(classes, 3, 32, 32)
        key = "labels" if classes == 10 else "fine_labels"
        batch = pickle.dumps({"data": images.reshape(classes, -1), key: list(range(classes))})
        for part in ("train_list", "test_list"):
            monkeypatch.setattr(official, part, [store(folder / getattr(official, part)[0][0], batch)])
        titles = pickle.dumps({official.meta["key"]: [f"thing {n}" for n in range(classes)]})
        monkeypatch.setitem(official.meta, "md5", store(folder / official.meta["filename"], titles)[1])
        return folder, images

    return write_set


@pytest.fixture
def cifar_archive(cifar, tmp_path, monkeypatch):
    folder, images = cifar(10)
    archive = Path(shutil.make_archive(tmp_path / "packed" / "cifar-10-python", "gztar", folder.parent))
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
    return archive, images


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_is_read_from_its_folder_or_the_one_above(load, cifar, classes):
    folder, images = cifar(classes)
    for path in (folder, folder.parent):
        dataset = load(name=f"cifar{classes}", path=path)
        assert np.array_equal(dataset.train.features, images)
        assert np.array_equal(dataset.test.labels, np.arange(classes) >= classes / 2)
    assert load(name=f"cifar{classes}", path=folder, positive="Thing 3").train.labels.nonzero() == ([3],)


@pytest.mark.parametrize("name", ["data_batch_1", "test_batch", "batches.meta"])
def test_a_file_with_another_checksum_is_never_unpickled(load, cifar, monkeypatch, name):
    folder, _ = cifar(10)
    (folder / name).write_bytes(pickle.dumps({}))
    monkeypatch.setattr(pickle, "load", lambda *args, **kwargs: pytest.fail("unpickled"))
    with pytest.raises(InputError, match=f"{name} does not have the official file's checksum"):
        load(name="cifar10", path=folder)


def test_an_archive_is_unpacked_without_writing_beside_it(load, cifar_archive):
    archive, images = cifar_archive
    assert np.array_equal(load(name="cifar10", path=archive.parent).train.features, images)
    assert list(archive.parent.iterdir()) == [archive]


def test_a_set_is_downloaded_once(load, cifar_archive, monkeypatch):
    archive, images = cifar_archive
    urls = []

    def serve(url, root, *args, **kwargs):
        urls.append(url)
        shutil.copy(archive, root)

    monkeypatch.setattr(datasets.utils, "download_url", serve)
    for _ in range(2):
        assert np.array_equal(load(name="cifar10").train.features, images)
    assert urls == [datasets.CIFAR10.url]


def test_of_many_callers_one_fills_the_cache_and_all_see_it_whole():
    together, fills = threading.Barrier(4), []

    def fill(folder):
        fills.append(folder)
        (folder / "file").write_text("whole")

    def rank(_):
        together.wait()
        return (fetch_once("set", fill, []) / "file").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rank, range(4))) == ["whole"] * 4
    assert len(fills) == 1


@pytest.mark.parametrize(
    ("name", "file"),
    [("cifar100", "cifar-100-python.tar.gz"), ("stl10", "stl10_binary.tar.gz"), ("fashion-mnist", "t10k-labels")],
)
def test_an_unreachable_download_says_where_to_put_which_files(load, monkeypatch, tmp_path, name, file):
    def fail(*args, **kwargs):
        assert socket.getdefaulttimeout() is not None
        raise URLError("no route")

    monkeypatch.setattr(datasets.utils, "download_url", fail)
    with pytest.raises(InputError, match=f"no route.*{file}.*set data.path"):
        load(name=name)
    assert socket.getdefaulttimeout() is None
    assert not (tmp_path / "cache" / name).exists()
    with pytest.raises(InputError, match=f"should hold .*{file}.*but has cache"):
        load(name=name, path=tmp_path)


def test_stl10_is_stored_by_columns_with_labels_from_one(load, tmp_path, monkeypatch):
    images, folder = pixels(10, 3, 96, 96), tmp_path / "stl10_binary"
    for part in ("train", "test"):
        files = [
            store(folder / f"{part}_X.bin", images.transpose(0, 1, 3, 2).tobytes()),
            store(folder / f"{part}_y.bin", bytes(range(1, 11))),
        ]
        monkeypatch.setattr(datasets.STL10, f"{part}_list", files)
    dataset = load(name="stl10", path=tmp_path)
    assert np.array_equal(dataset.train.features, images)
    assert dataset.test.labels.tolist() == [False] * 5 + [True] * 5
    assert load(name="stl10", path=tmp_path, image_size=32).test.features.shape == (10, 3, 32, 32)


def test_fashion_mnist_is_read_from_its_four_files(load, tmp_path):
    images = pixels(10, 1, 28, 28)
    for part in ("train", "t10k"):
        header = struct.pack(">4i", 2051, 10, 28, 28)
        store(tmp_path / f"{part}-images-idx3-ubyte.gz", gzip.compress(header + images.tobytes()))
        labels = struct.pack(">2i", 2049, 10) + bytes(range(10))
        store(tmp_path / f"{part}-labels-idx1-ubyte.gz", gzip.compress(labels))
    dataset = load(name="fashion-mnist", path=tmp_path, positive=["bag", 0])
    assert np.array_equal(dataset.test.features, images)
    assert np.flatnonzero(dataset.train.labels).tolist() == [0, 8]
    store(tmp_path / "t10k-labels-idx1-ubyte.gz", gzip.compress(labels[:-1]))
    with pytest.raises(InputError, match=r"t10k-labels-idx1-ubyte\.gz is not a whole IDX file"):
        load(name="fashion-mnist", path=tmp_path)
