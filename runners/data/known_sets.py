"""The data sets that a scenario can name, and their cache. Classes are numbered from 0. Libraries load late."""

import math
import os
import re
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from netsim.errors import InputError
from runners.data.arrays import fit_array
from runners.data.examples import Categories, Examples, Source, listing
from runners.data.files import open_bytes
from runners.data.layout import ImageLayout, ReadOptions, TableLayout
from runners.data.pixels import fit_images

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
IDX_MIRROR = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
IDX_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
GARMENTS = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

PATIENCE_S = 15


@dataclass(frozen=True)
class KnownSet:
    read: Callable[[Path | None, int | None], Source]
    """Takes the scenario's `path` and `image_size`."""
    folder: Literal["none", "optional", "required"] = "optional"
    images: bool = True


def read_digits(folder: Path | None, image_size: int | None) -> Source:
    from sklearn.datasets import load_digits

    pixels, classes = load_digits(return_X_y=True)
    layout = TableLayout.numbered(pixels.shape[1])
    return Source(layout, Examples(fit_array("digits", pixels, layout), Categories.of(classes)))


def read_cats_vs_dogs(folder: Path | None, image_size: int | None) -> Source:
    from runners.data.image_folder import read_image_folder

    assert folder is not None
    titles = ("cat", "dog")

    def pet(file: Path) -> str | None:
        """Microsoft's copy has Cat/1.jpg, and Kaggle's has cat.1.jpg. Either may lie in further folders."""
        within = file.as_posix().lower()
        found = re.search(r"(?:^|/)(cat|dog)s?/", within) or re.match(r"(cat|dog)s?(?![a-z])", file.name.lower())
        return str(titles.index(found[1])) if found else None

    source = read_image_folder(folder, ReadOptions(image_size=image_size), pet)
    if source.train.classes is None or len(source.train.classes.names) != len(titles):
        raise InputError(f"data.path: {folder} has one kind of pet only; it needs the subfolders Cat and Dog")
    return replace(source, class_titles=titles)


def image_source(
    parts: Sequence[tuple[np.ndarray, np.ndarray]], titles: Sequence[str], image_size: int | None
) -> Source:
    _, channels, height, width = parts[0][0].shape
    shape = (channels, image_size or height, image_size or width)
    train, test = (Examples(fit_images("data.name", x, shape), Categories.of(y)) for x, y in parts)
    return Source(ImageLayout(shape=shape, rescaled=image_size is not None), train, test, class_titles=titles)


def read_fashion_mnist(folder: Path | None, image_size: int | None) -> Source:
    """Its four IDX files hold no pickles, so any copy will do, and torchvision only downloads."""
    if folder is None and find_idx_files(DEBIAN_FOLDER):
        folder = DEBIAN_FOLDER
    folder = folder or fetch_once("fashion-mnist", download_idx_files, [f"{IDX_MIRROR}{name}.gz" for name in IDX_FILES])
    files = find_idx_files(folder)
    if files is None:
        raise InputError(
            f"data.path: {folder} should hold {', '.join(f'{name}.gz' for name in IDX_FILES)} (from {IDX_MIRROR}), "
            f"but has {listing(sorted(entry.name for entry in folder.iterdir())) or 'nothing'}"
        )
    parts = []
    for images_file, labels_file in (files[:2], files[2:]):
        images, labels = read_idx(images_file, dimensions=3), read_idx(labels_file, dimensions=1)
        if len(images) != len(labels):
            raise InputError(
                f"{images_file} has {len(images):,} images, but {labels_file.name} has {len(labels):,} labels; "
                "download both again"
            )
        parts.append((images[:, None], labels))
    return image_source(parts, GARMENTS, image_size)


def find_idx_files(folder: Path) -> list[Path] | None:
    for place in (folder, folder / "raw", folder / "FashionMNIST" / "raw"):
        files = [place / name if (place / name).is_file() else place / f"{name}.gz" for name in IDX_FILES]
        if all(file.is_file() for file in files):
            return files
    return None


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    with open_bytes(path) as file:
        header = file.read(4 + 4 * dimensions)
        values = np.frombuffer(bytearray(file.read()), dtype=np.uint8)
    shape = [int.from_bytes(header[start : start + 4]) for start in range(4, 4 + 4 * dimensions, 4)]
    if header[:4] != bytes([0, 0, 8, dimensions]) or math.prod(shape) != len(values) or not len(values):
        raise InputError(f"{path} is not a whole IDX file; download it again from {IDX_MIRROR}")
    return values.reshape(shape)


def download_idx_files(folder: Path) -> None:
    from torchvision.datasets import FashionMNIST, utils

    for name, checksum in FashionMNIST.resources:
        utils.download_url(IDX_MIRROR + name, folder, name, checksum)


def read_cifar(name: str, folder: Path | None, image_size: int | None) -> Source:
    """Its files are pickles, so each must match its checksum first."""
    from torchvision import datasets

    official = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]
    files = [*official.train_list, *official.test_list, (official.meta["filename"], official.meta["md5"])]
    folder = verified_folder(name, official, dict(files), folder)
    reader = type(name, (official,), {"base_folder": ""})
    parts = [reader(folder, train=train) for train in (True, False)]
    images = [(part.data.transpose(0, 3, 1, 2), np.array(part.targets)) for part in parts]
    return image_source(images, parts[0].classes, image_size)


def read_stl10(folder: Path | None, image_size: int | None) -> Source:
    from torchvision import datasets

    official = datasets.STL10
    labelled = official.train_list[:2]  # the third file, 2.8 GB without labels, is of no use here
    folder = verified_folder("stl10", official, dict(labelled + official.test_list), folder)
    reader = type("stl10", (official,), {"base_folder": "", "train_list": labelled})
    parts = [reader(folder, split=split) for split in ("train", "test")]
    return image_source([(part.data, part.labels) for part in parts], getattr(parts[0], "classes", []), image_size)


def verified_folder(name: str, official: Any, checksums: dict[str, str], folder: Path | None) -> Path:
    """The folder of the unpacked files. The user's own is only read; an archive there unpacks to the cache."""
    from torchvision.datasets import utils

    archive = None if folder is None else folder / official.filename

    def fill(cache: Path) -> None:
        if archive is None:
            utils.download_and_extract_archive(official.url, cache, md5=official.tgz_md5, remove_finished=True)
        else:
            verify(archive, official.tgz_md5, official.url)
            utils.extract_archive(archive, cache)

    def unpacked(root: Path) -> Path | None:
        places = (root, root / official.base_folder)
        return next((place for place in places if all((place / file).is_file() for file in checksums)), None)

    if folder is None or (archive is not None and archive.is_file() and not unpacked(folder)):
        folder = fetch_once(name, fill, [official.url])
    if (found := unpacked(folder)) is None:
        raise InputError(
            f"{folder} should hold {official.filename} (from {official.url}) or its files "
            f"{listing(checksums)}, but has {listing(sorted(entry.name for entry in folder.iterdir())) or 'nothing'}"
        )
    for file, checksum in checksums.items():
        verify(found / file, checksum, official.url)
    return found


def verify(file: Path, checksum: str, url: str) -> None:
    from torchvision.datasets import utils

    try:
        is_official = utils.check_integrity(file, checksum)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from None
    if not is_official:
        raise InputError(
            f"{file} does not have the official file's checksum, so it is not opened; download {url} again, "
            "or save your own images as .npz and leave data.name out"
        )


def cache_folder() -> Path:
    if chosen := os.environ.get("GOSSIPLAB_DATA"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gossiplab"


def fetch_once(name: str, fill: Callable[[Path], None], urls: list[str]) -> Path:
    """The set's folder in the cache. It is filled under another name, so it exists only when whole.

    Of many processes, one downloads, and the others wait and then read.
    """
    folder = cache_folder() / name
    if folder.exists():
        return folder
    from http.client import HTTPException

    from filelock import FileLock

    partial = folder.with_name(f"{name}.partial")
    patience = socket.getdefaulttimeout()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{name}.lock")):
            if not folder.exists():
                print(f"Fetching {name} into {folder}", file=sys.stderr)
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                socket.setdefaulttimeout(PATIENCE_S)  # torchvision would wait for a silent server for ever
                fill(partial)
                partial.rename(folder)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"{name} could not be fetched into {folder} ({error}). Download {', '.join(urls)} elsewhere, put "
            f"{'it' if len(urls) == 1 else 'them'} in a folder, and set data.path to that folder. "
            "GOSSIPLAB_DATA moves the cache"
        ) from None
    finally:
        socket.setdefaulttimeout(patience)
    return folder


KNOWN_SETS = {
    "digits": KnownSet(read_digits, folder="none", images=False),
    "fashion-mnist": KnownSet(read_fashion_mnist),
    "cifar10": KnownSet(partial(read_cifar, "cifar10")),
    "cifar100": KnownSet(partial(read_cifar, "cifar100")),
    "stl10": KnownSet(read_stl10),
    "cats-vs-dogs": KnownSet(read_cats_vs_dogs, folder="required"),
}
