"""Fashion-MNIST's four IDX files. They hold no pickles, so any copy will do, and torchvision only downloads."""

import math
from pathlib import Path

import numpy as np

from netsim.errors import InputError
from runners.data.compressed import open_bytes
from runners.data.download import fetch_once
from runners.data.examples import listing

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
MIRROR = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
TITLES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def read_parts(folder: Path | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Images and labels, of the training part and of the test part."""
    if folder is None and find_files(DEBIAN_FOLDER):
        folder = DEBIAN_FOLDER
    folder = folder or fetch_once("fashion-mnist", download, [f"{MIRROR}{name}.gz" for name in FILES])
    files = find_files(folder)
    if files is None:
        raise InputError(
            f"data.path: {folder} should hold {', '.join(f'{name}.gz' for name in FILES)} (from {MIRROR}), "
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
    return parts


def find_files(folder: Path) -> list[Path] | None:
    for place in (folder, folder / "raw", folder / "FashionMNIST" / "raw"):
        files = [place / name if (place / name).is_file() else place / f"{name}.gz" for name in FILES]
        if all(file.is_file() for file in files):
            return files
    return None


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    with open_bytes(path) as file:
        header = file.read(4 + 4 * dimensions)
        values = np.frombuffer(bytearray(file.read()), dtype=np.uint8)
    shape = [int.from_bytes(header[start : start + 4]) for start in range(4, 4 + 4 * dimensions, 4)]
    if header[:4] != bytes([0, 0, 8, dimensions]) or math.prod(shape) != len(values) or not len(values):
        raise InputError(f"{path} is not a whole IDX file; download it again from {MIRROR}")
    return values.reshape(shape)


def download(folder: Path) -> None:
    from torchvision.datasets import FashionMNIST, utils

    for name, checksum in FashionMNIST.resources:
        utils.download_url(MIRROR + name, folder, name, checksum)
