"""The data sets that a scenario can name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runners.workloads.readers.examples import Categories, Examples, Source, Table


@dataclass(frozen=True)
class KnownSet:
    read: Callable[[Path | None, int | None], Source]
    images: bool = True

    def check_folder(self, name: str, folder: Path | None) -> None:
        if folder is not None:
            raise ValueError(f"{name} is built in and takes no `path`; to read {folder}, remove `name`")


def read_digits(folder: Path | None, image_size: int | None) -> Source:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    return Source(Examples(Table.of(pixels), Categories.of(digits)))


KNOWN_SETS = {"digits": KnownSet(read_digits, images=False)}
