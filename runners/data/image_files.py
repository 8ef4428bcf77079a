"""Decodes one image file. Pillow cuts deep colours to 8 bits and lacks some types, so those need imagecodecs."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from netsim.errors import InputError
from netsim.limits import require_memory
from runners.common.file_log import note_corrected
from runners.data.layout import ImageLayout
from runners.data.pixels import OVERSHOOT, WHITE_OF_16_BITS, as_image, fit_exactly, fit_image

FORMATS = ["BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
TAGS = ExifTags.Base
SIGNED, UNCOMPRESSED, PLANES, BIG_ENDIAN = 2, 1, 2, b"MM"
MISREAD_BEFORE = "which read such images as black, or clipped, garbled or skipped them"


class BrokenImageError(Exception):
    pass


class ImageFile:
    def __init__(self, path: Path, deep_colours: bool = True) -> None:
        """Without `deep_colours`, 16-bit colours count as the bytes that Pillow makes of them."""
        self.path, self.is_stack = path, False
        self.deep: np.ndarray | None = None
        """Its pixels, upright and channels first, unless they are bytes."""
        self._pillow_scales = False
        with _decoding():
            try:
                self._look(deep_colours)
            except UnidentifiedImageError:
                _check_is_tiff(path)
                self.deep = self._decode("TIFF")
                self.size, self.channels = self.deep.shape[:0:-1], 1 if len(self.deep) == 1 else 3
        if self.deep is not None and not np.isfinite(self.deep).all():
            raise InputError(f"{path} has NaN or infinite pixels; replace them, or remove the image")

    @property
    def has_colours(self) -> bool:
        """As opposed to bands of other meanings."""
        return self.deep is None or self._pillow_scales or len(self.deep) in (1, 3)

    def levels(self, white: float | None) -> np.ndarray:
        """Deep pixels on the scale of 0 to 255. Only floats need to be told their `white`."""
        assert self.deep is not None
        return np.asarray(self.deep.astype(float) * (255 / self._white(white)))

    def as_bytes(self, shape: tuple[int, int, int], white: Callable[[], float]) -> np.ndarray:
        if self.deep is not None:
            levels = self.levels(white())
            if not self.has_colours or levels.min() < -255 / OVERSHOOT or levels.max() > 255 * OVERSHOOT:
                raise InputError(
                    f"{self.path} has pixels from {self.deep.min():g} to {self.deep.max():g} in {len(self.deep)} "
                    "channels, unlike the training images; save it as those were"
                )
            if not self._pillow_scales or (self.deep.dtype.kind == "f" and white() != 255):
                note_corrected(MISREAD_BEFORE)
                return fit_image(as_image(levels.round().clip(0, 255).astype(np.uint8)), shape)
        with _decoding(), Image.open(self.path, formats=FORMATS) as image:
            image.draft(None, (max(shape),) * 2)  # JPEG decodes much faster at a fraction of its size
            image.load()
            with suppress(Exception):  # damaged EXIF leaves the pixels whole
                ImageOps.exif_transpose(image, in_place=True)
            return fit_image(image, shape)

    def exactly(self, layout: ImageLayout) -> np.ndarray:
        """On the scale of the layout's white."""
        planes = self.as_bytes((self.channels, *layout.shape[1:]), lambda: 255) if self.deep is None else self.deep
        return fit_exactly(self.path, planes * ((layout.white or 255) / self._white(layout.white)), layout.shape)

    def _white(self, of_floats: float | None) -> float:
        if self.deep is None or self.deep.itemsize == 1:
            return 255
        return (of_floats or 255) if self.deep.dtype.kind == "f" else WHITE_OF_16_BITS

    def _look(self, deep_colours: bool) -> None:
        with Image.open(self.path, formats=FORMATS) as image:
            self.size, self.channels = image.size, 1 if Image.getmodebase(image.mode) == "L" else 3
            self._pillow_scales = True
            with suppress(Exception):  # the damage may lie beyond the first page
                self.is_stack = image.format != "MPO" and getattr(image, "is_animated", False)
            tags = getattr(image, "tag_v2", {})
            if image.format == "TIFF":
                is_deep = tags.get(TAGS.BitsPerSample, (1,))[0] > 8 or SIGNED in tags.get(TAGS.SampleFormat, ())
            else:
                is_deep = image.mode[0] in "IF" or (image.format == "PNG" and ";16" in str(image.tile[0][3]))
            if not is_deep:
                return
            is_grey, self._pillow_scales = len(image.getbands()) == 1, not _pillow_garbles(image, tags)
            if self._pillow_scales and not (is_grey or deep_colours):
                return
            self.deep = _grey(image, tags) if is_grey and self._pillow_scales else self._decode(image.format)
            with suppress(Exception):
                self.deep = _upright(self.deep, image.getexif().get(TAGS.Orientation))

    def _decode(self, kind: str | None) -> np.ndarray:
        if find_spec("imagecodecs") is None:
            raise InputError(
                f"{self.path} has pixels that only the extra `images` reads in full; run `pip install imagecodecs`"
                + ', or set data.pixels = "bytes"' * (self._pillow_scales and self.channels == 3)
            )
        import imagecodecs

        require_memory(self.path.stat().st_size, f"reading {self.path}", "remove it, or scale it down")
        pixels = (imagecodecs.png_decode if kind == "PNG" else imagecodecs.tiff_decode)(self.path.read_bytes())
        if pixels.dtype.kind not in "iuf" or pixels.ndim not in (2, 3) or not pixels.size:
            raise ValueError("no image")
        is_planar = kind == "TIFF" and pixels.ndim == 3 and pixels.shape[0] < pixels.shape[2]
        return np.asarray(pixels if is_planar else np.atleast_3d(pixels).transpose(2, 0, 1))


def _pillow_garbles(image: Image.Image, tags: Mapping[int, Any]) -> bool:
    """Of a deep image. It swaps compressed bytes twice, and takes plain planes of colour for planes of bytes."""
    if tags.get(TAGS.Compression, UNCOMPRESSED) != UNCOMPRESSED:
        return image.mode in ("I", "F") and getattr(tags, "prefix", None) == BIG_ENDIAN
    return len(image.getbands()) > 1 and tags.get(TAGS.PlanarConfiguration) == PLANES


def _grey(image: Image.Image, tags: Mapping[int, Any]) -> np.ndarray:
    """In the file's own type. Pillow holds signed bytes and unsigned 32 bits under the other sign."""
    pixels = np.asarray(image)[None]
    if image.format != "TIFF" or image.mode == "F":
        return pixels
    sign = "i" if SIGNED in tags.get(TAGS.SampleFormat, ()) else "u"
    return pixels.astype(f"{sign}{math.ceil(tags[TAGS.BitsPerSample][0] / 8)}")


def _check_is_tiff(path: Path) -> None:
    """Tells a type that Pillow lacks from a broken file."""
    with path.open("rb") as file:
        start = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
    if TAGS.ImageWidth not in tags:
        raise ValueError("no image")


def _upright(planes: np.ndarray, orientation: int | None) -> np.ndarray:
    """EXIF's orientations 5 to 8 swap the axes, and then mirror as 1 to 4 do."""
    if orientation is None or orientation not in range(2, 9):
        return planes
    mirrored = [(), (2,), (1, 2), (1,)][(orientation - 1) % 4]
    return np.flip(planes.swapaxes(1, 2) if orientation > 4 else planes, mirrored)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, ImportError):
        raise
    except Exception as error:  # each decoder has its own
        raise BrokenImageError from error
