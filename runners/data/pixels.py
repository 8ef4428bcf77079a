"""Brings images, from files or from arrays, to N x C x H x W: as bytes, unless rounding would erase what they hold."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from netsim.errors import InputError
from netsim.limits import require_memory
from runners.common.file_log import note_corrected
from runners.data.examples import FeatureTable, check_columns
from runners.data.layout import ImageLayout

if TYPE_CHECKING:
    from PIL.Image import Image

CHANNEL_COUNTS = (1, 3, 4)
WHITE_OF_16_BITS = 65_535
# Filters leave fractions a little above 1.
OVERSHOOT = 2
SAMPLE_PIXELS, LEAST_SAMPLE_IMAGES = 1_000_000, 32
LEAST_LEVELS = 3
KEPT_EXACT = (
    "the values are kept as they are, and each position is standardised like a table's column, since bytes cannot "
    'hold them; data.pixels = "bytes" rounds them'
)
ROUNDED_BEFORE = 'which rounded its values to bytes, as data.pixels = "bytes" still does'


def allocate(where: str, count: int, shape: tuple[int, int, int], dtype: type = np.uint8) -> np.ndarray:
    size = " x ".join(map(str, shape))
    needed = count * int(np.prod(shape)) * np.dtype(dtype).itemsize
    require_memory(needed, f"{where}: {count:,} images of {size}", "lower data.image_size")
    return np.empty((count, *shape), dtype)


def fit_image(image: "Image", shape: tuple[int, int, int]) -> np.ndarray:
    """Scale to cover the shape, and crop the middle. What is transparent becomes white."""
    from PIL import Image, ImageOps

    channels, height, width = shape
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip rather than scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def fit_images(where: str, images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    if images.shape[1:] == shape:
        return np.ascontiguousarray(images)
    fitted = allocate(where, len(images), shape)
    for row, planes in enumerate(images):
        fitted[row] = fit_image(as_image(planes), shape)
    return fitted


def as_image(planes: np.ndarray) -> "Image":
    from PIL import Image

    return Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))


def fit_exactly(where: object, planes: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """As `fit_image`, for numbers of any kind. No channel is taken for transparency."""
    from PIL import Image, ImageOps

    if (len(planes), shape[0]) == (3, 1):
        planes = np.average(planes, axis=0, weights=(299, 587, 114))[None]  # Pillow's grey
    if len(planes) not in (1, shape[0]):
        raise InputError(f"{where} has {len(planes)} channels, and the other images {shape[0]}; save them all alike")
    if planes.shape[1:] != shape[1:]:
        images = (Image.fromarray(plane.astype(np.float32)) for plane in planes)
        planes = np.array([ImageOps.fit(image, shape[:0:-1], Image.Resampling.BILINEAR) for image in images])
    return np.broadcast_to(planes, shape)


def as_columns(where: str, images: np.ndarray) -> FeatureTable:
    check_columns(where, images[0].size)
    require_memory(8 * images.size, where, 'use fewer or smaller images, or set data.pixels = "bytes"')
    columns = np.ascontiguousarray(images.reshape(len(images), -1).T, np.float64)
    return FeatureTable({str(number): column for number, column in enumerate(columns, 1)})


def channels_first(where: str, array: np.ndarray, like: ImageLayout | None) -> np.ndarray:
    if array.ndim == 3:
        return array[:, None]
    if array.ndim == 4:
        if like is not None and array.shape[1:] == like.shape and like.shape[2] not in CHANNEL_COUNTS:
            return array
        if array.shape[3] in CHANNEL_COUNTS and array.shape[3] <= array.shape[1]:
            return array.transpose(0, 3, 1, 2)
        if array.shape[1] in CHANNEL_COUNTS:
            return array
    raise InputError(
        f"{where} has shape {array.shape}; save a table as rows x columns, and images as N x H x W, "
        "N x H x W x C or N x C x H x W, with 1, 3 or 4 channels"
    )


def unusual_range(array: np.ndarray) -> tuple[float, float] | None:
    low, high = float(array.min()), float(array.max())
    return None if low >= 0 and high <= 255 else (low, max(high, low + 1e-9))


def white_for(brightest: float) -> int:
    return 1 if brightest <= OVERSHOOT else 255 if brightest <= OVERSHOOT * 255 else WHITE_OF_16_BITS


def check_finite(where: str, images: np.ndarray) -> None:
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        row = np.argwhere(~np.isfinite(images))[0][0]
        raise InputError(f"{where}: image {row} (counted from 0) has NaN or infinite pixels; replace them")


def to_bytes(where: str, array: np.ndarray, layout: ImageLayout) -> np.ndarray:
    """Pixels from 0 to 255. Without a `value_range`, they run to 255 already, or as fractions to 1."""
    value_range = layout.value_range
    if array.dtype == np.uint8 and value_range is None:
        return array
    if value_range is None:
        if found := unusual_range(array):
            raise InputError(
                f"{where} has pixels from {found[0]:g} to {found[1]:g}, unlike the training images; "
                "save them from 0 to 255, or from 0 to 1"
            )
        # Floats keep the scale that they had in training, however dark or bright these few are.
        brightest_fraction = 1 if layout.white is None else OVERSHOOT if layout.white == 1 else 0
        is_fractions = array.dtype.kind == "b" or (array.dtype.kind == "f" and array.max() <= brightest_fraction)
        value_range = (0, 1 if is_fractions else 255)
        if array.dtype.kind == "f" and is_fractions != (array.max() <= 1):
            note_corrected("which gave its test images a scale of their own")
    elif array.dtype == np.uint8 and value_range[0] < 0:
        raise InputError(
            f"{where} has raw pixels, but the training images ran from {value_range[0]:g} to "
            f"{value_range[1]:g}; normalise them in the same way"
        )
    low, high = value_range
    scaled = (array.astype(np.float32) - low) * (255 / (high - low))
    pixels: np.ndarray = scaled.round().clip(0, 255).astype(np.uint8)
    return pixels


def sample_rows(count: int, pixels_each: int) -> np.ndarray:
    size = min(count, max(SAMPLE_PIXELS // pixels_each, LEAST_SAMPLE_IMAGES))
    return np.linspace(0, count - 1, size).astype(int)


def rounding_erases(levels: np.ndarray, axes: Iterable[int]) -> bool:
    """`levels` are images on the scale of 0 to 255, not yet rounded.

    Whether at some place along these axes, such as one sensor's, they mostly differ from image to image by a few
    levels or less, and rounding merges most of their values.
    """
    deviations = np.abs(levels - np.quantile(levels, 0.5, axis=0, method="lower"))
    for axis in axes:
        for values, apart in zip(np.moveaxis(levels, axis, 0), np.moveaxis(deviations, axis, 0), strict=True):
            if apart.any() and np.median(apart[apart > 0]) < LEAST_LEVELS:
                distinct = np.unique(values)
                if 2 * len(np.unique(distinct.round())) <= len(distinct):
                    return True
    return False


def are_whole(levels: np.ndarray) -> bool:
    """As bytes are that were divided by 255, in single precision."""
    return bool(np.allclose(levels, levels.round(), rtol=1e-6, atol=0))
