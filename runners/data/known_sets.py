"""The data sets that a scenario can name. Their classes are numbered from 0, and readers load late."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from netsim.errors import InputError
from runners.data.arrays import fit_array
from runners.data.examples import Categories, Examples, Source
from runners.data.layout import ImageLayout, ReadOptions, TableLayout
from runners.data.pixels import fit_images


@dataclass(frozen=True)
class KnownSet:
    read: Callable[[Path | None, int | None], Source]
    """Takes the scenario's `path` and `image_size`."""
    folder: Literal["none", "optional", "required"] = "optional"
    images: bool = True


def digits(folder: Path | None, image_size: int | None) -> Source:
    from sklearn.datasets import load_digits

    pixels, classes = load_digits(return_X_y=True)
    layout = TableLayout.numbered(pixels.shape[1])
    return Source(layout, Examples(fit_array("digits", pixels, layout), Categories.of(classes)))


def fashion_mnist(folder: Path | None, image_size: int | None) -> Source:
    from runners.data.fashion_mnist import TITLES, read_parts

    return image_source(read_parts(folder), TITLES, image_size)


def cifar(name: str, folder: Path | None, image_size: int | None) -> Source:
    from runners.data.torchvision_sets import read_cifar

    return image_source(*read_cifar(name, folder), image_size)


def stl10(folder: Path | None, image_size: int | None) -> Source:
    from runners.data.torchvision_sets import read_stl10

    return image_source(*read_stl10(folder), image_size)


def cats_vs_dogs(folder: Path | None, image_size: int | None) -> Source:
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


KNOWN_SETS = {
    "digits": KnownSet(digits, folder="none", images=False),
    "fashion-mnist": KnownSet(fashion_mnist),
    "cifar10": KnownSet(partial(cifar, "cifar10")),
    "cifar100": KnownSet(partial(cifar, "cifar100")),
    "stl10": KnownSet(stl10),
    "cats-vs-dogs": KnownSet(cats_vs_dogs, folder="required"),
}
