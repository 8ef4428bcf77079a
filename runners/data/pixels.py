"""Brings images, from files or from arrays, to one form: uint8, N x C x H x W."""

from typing import TYPE_CHECKING

import numpy as np

from netsim.errors import InputError
from netsim.limits import require_memory
from runners.data.layout import ImageLayout

if TYPE_CHECKING:
    from PIL.Image import Image

CHANNEL_COUNTS = (1, 3, 4)


def allocate(where: str, count: int, shape: tuple[int, int, int]) -> np.ndarray:
    size = " x ".join(map(str, shape))
    require_memory(count * int(np.prod(shape)), f"{where}: {count:,} images of {size}", "lower data.image_size")
    return np.empty((count, *shape), dtype=np.uint8)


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
    from PIL import Image

    fitted = allocate(where, len(images), shape)
    for row, planes in enumerate(images):
        image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
        fitted[row] = fit_image(image, shape)
    return fitted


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


def to_bytes(where: str, array: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Pixels from 0 to 255. Without a `value_range`, they run to 255 already, or as fractions to 1."""
    if array.dtype == np.uint8 and value_range is None:
        return array
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0][0]
        raise InputError(f"{where}: image {row} (counted from 0) has NaN or infinite pixels; replace them")
    if value_range is None:
        if found := unusual_range(array):
            raise InputError(
                f"{where} has pixels from {found[0]:g} to {found[1]:g}, unlike the training images; "
                "save them from 0 to 255, or from 0 to 1"
            )
        value_range = (0, 1 if array.dtype.kind in "fb" and array.max() <= 1 else 255)
    elif array.dtype == np.uint8 and value_range[0] < 0:
        raise InputError(
            f"{where} has raw pixels, but the training images ran from {value_range[0]:g} to "
            f"{value_range[1]:g}; normalise them in the same way"
        )
    low, high = value_range
    scaled = (array.astype(np.float32) - low) * (255 / (high - low))
    pixels: np.ndarray = scaled.round().clip(0, 255).astype(np.uint8)
    return pixels
