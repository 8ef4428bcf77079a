"""Reads a folder with a subfolder of images for each class, or with train and test folders of those."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from netsim.errors import InputError
from runners.data.examples import Categories, Examples, Source, listing
from runners.data.layout import ImageLayout, ReadOptions
from runners.data.pixels import allocate, fit_image

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ["BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
TRAIN_FOLDERS = ("train", "training", "train_set", "training_set")
TEST_FOLDERS = ("test", "testing", "test_set", "val", "valid", "validation", "test1")
LARGEST_KEPT_SIDE = 96
DEFAULT_SIDE = 64

ClassOf = Callable[[Path], str | None]
"""Gives an image's class, if it has one, from its path within the folder."""


class BrokenImageError(Exception):
    pass


def subfolder_name(file: Path) -> str | None:
    return file.parts[0] if len(file.parts) > 1 else None


def read_image_folder(path: Path, options: ReadOptions, class_of: ClassOf = subfolder_name) -> Source:
    """For training, every part of the folder. Later, its test part if it has one."""
    if options.like is not None and not isinstance(options.like, ImageLayout):
        raise InputError(f"{path} is a folder, but the training data were not images; give a file like theirs")
    notes: list[str] = []
    train, test = find_parts(path, notes)
    if options.like is not None:
        train, test = test or train, None
        if train != path:
            notes.append(f"read the images in {train}")
    files = list_images(train, class_of, options.predicting, notes)
    layout = options.like or choose_layout([train / file for file in files], options.image_size, notes)
    if test is not None and not any(map(class_of, find_images(test))):
        notes.append(f"{test} is left out, as its images are not sorted into classes")
        test = None
    examples = decode_all(train, files, class_of, layout, notes)
    if test is None:
        return Source(layout, examples, notes=notes)
    test_files = list_images(test, class_of, False, notes)
    return Source(layout, examples, decode_all(test, test_files, class_of, layout, notes), notes)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def subfolders(folder: Path) -> dict[str, Path]:
    try:
        return {e.name.lower(): e for e in sorted(folder.iterdir()) if e.is_dir() and not is_hidden(e.name)}
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}") from None


def find_parts(folder: Path, notes: list[str]) -> tuple[Path, Path | None]:
    inside = subfolders(folder)
    if len(inside) == 1 and not any(file.suffix.lower() in SUFFIXES for file in folder.iterdir()):
        (only,) = inside.values()
        if len(subfolders(only)) > 1:  # an archive unpacked into a folder of its own
            return find_parts(only, notes)
    train = next((inside[name] for name in TRAIN_FOLDERS if name in inside), None)
    test = next((inside[name] for name in TEST_FOLDERS if name in inside), None)
    if train is None or (test is None and len(inside) > 1 and not subfolders(train)):
        return folder, None  # beside "car" and "ship", "train" is a class
    if unused := [part.name for part in inside.values() if part not in (train, test)]:
        notes.append(f"folders left out: {listing(unused)}")
    return train, test


def find_images(folder: Path) -> list[Path]:
    """Paths within the folder, in an order that no file system changes."""
    files = []
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(real := Path(parent).resolve())
        children[:] = [c for c in sorted(children) if not is_hidden(c) and (real / c).resolve() not in visited]
        within = Path(parent).relative_to(folder)
        files += [within / name for name in names if Path(name).suffix.lower() in SUFFIXES and not is_hidden(name)]
    return sorted(files)


def list_images(folder: Path, class_of: ClassOf, predicting: bool, notes: list[str]) -> list[Path]:
    files = find_images(folder)
    if not files:
        raise InputError(
            f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}), only "
            f"{listing(sorted(entry.name for entry in folder.iterdir()), 5) or 'nothing'}; "
            "for a table, give the file and not its folder"
        )
    if predicting:
        return files
    labelled = [file for file in files if class_of(file)]
    if not labelled:
        raise InputError(f"{folder}: its images have no class; move them into a subfolder for each class")
    if len(labelled) < len(files):
        notes.append(f"{folder}: images left out for having no class: {len(files) - len(labelled):,}")
    return labelled


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise BrokenImageError from error


def choose_layout(files: list[Path], image_size: int | None, notes: list[str]) -> ImageLayout:
    sizes, channels = set(), 1
    for file in files:
        with suppress(BrokenImageError), open_image(file) as image:
            sizes.add(image.size)
            channels = max(channels, 1 if Image.getmodebase(image.mode) == "L" else 3)
    if image_size is None and len(sizes) == 1 and max(next(iter(sizes))) <= LARGEST_KEPT_SIDE:
        width, height = sizes.pop()
        return ImageLayout(shape=(channels, height, width), rescaled=True)
    if image_size is None:
        notes.append(f"images are scaled and cropped to {DEFAULT_SIDE} x {DEFAULT_SIDE}; see data.image_size")
    side = image_size or DEFAULT_SIDE
    return ImageLayout(shape=(channels, side, side), rescaled=True)


def decode_all(folder: Path, files: list[Path], class_of: ClassOf, layout: ImageLayout, notes: list[str]) -> Examples:
    pixels = allocate(str(folder), len(files), layout.shape)
    read: list[Path] = []
    broken = []
    for file in files:
        try:
            with open_image(folder / file) as image:
                image.draft(None, (max(layout.shape),) * 2)  # JPEG decodes much faster at a fraction of its size
                pixels[len(read)] = fit_image(ImageOps.exif_transpose(image), layout.shape)
            read.append(file)
        except BrokenImageError:
            broken.append(file.as_posix())
    if not read:
        raise InputError(f"{folder}: no image can be read ({listing(broken, 3)}); copy them again")
    if broken:
        notes.append(f"{folder}: broken images skipped: {len(broken):,} ({listing(broken, 5)})")
    classes = Categories.from_codes(np.arange(len(read)), [class_of(file) for file in read])
    return Examples(pixels[: len(read)], classes, file_names=np.array([file.as_posix() for file in read]))
