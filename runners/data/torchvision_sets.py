"""CIFAR and STL-10, read by torchvision. CIFAR's files are pickles, so each must match its checksum first."""

from pathlib import Path
from typing import Any

import numpy as np
from torchvision import datasets
from torchvision.datasets import utils

from netsim.errors import InputError
from runners.data.download import fetch_once
from runners.data.examples import listing

Parts = list[tuple[np.ndarray, np.ndarray]]


def read_cifar(name: str, folder: Path | None) -> tuple[Parts, list[str]]:
    official = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]
    files = [*official.train_list, *official.test_list, (official.meta["filename"], official.meta["md5"])]
    folder = verified_folder(name, official, dict(files), folder)
    reader = type(name, (official,), {"base_folder": ""})
    parts = [reader(folder, train=train) for train in (True, False)]
    return [(part.data.transpose(0, 3, 1, 2), np.array(part.targets)) for part in parts], parts[0].classes


def read_stl10(folder: Path | None) -> tuple[Parts, list[str]]:
    official = datasets.STL10
    labelled = official.train_list[:2]  # the third file, 2.8 GB without labels, is of no use here
    folder = verified_folder("stl10", official, dict(labelled + official.test_list), folder)
    reader = type("stl10", (official,), {"base_folder": "", "train_list": labelled})
    parts = [reader(folder, split=split) for split in ("train", "test")]
    return [(part.data, part.labels) for part in parts], getattr(parts[0], "classes", [])


def verified_folder(name: str, official: Any, checksums: dict[str, str], folder: Path | None) -> Path:
    """The folder of the unpacked files. The user's own is only read; an archive there unpacks to the cache."""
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
    try:
        is_official = utils.check_integrity(file, checksum)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from None
    if not is_official:
        raise InputError(
            f"{file} does not have the official file's checksum, so it is not opened; download {url} again, "
            "or save your own images as .npz and leave data.name out"
        )
