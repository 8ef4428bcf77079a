"""Decodes one image file. Pillow reads bytes; for deeper pixels it cuts colours to 8 bits, and lacks many types."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from netsim.errors import InputError
from netsim.limits import require_memory
from runners.data.layout import ImageLayout
from runners.data.pixels import OVERSHOOT, WHITE_OF_16_BITS, as_image, fit_exactly, fit_image

FORMATS = ["BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
TAGS = ExifTags.Base
SIGNED = 2


class BrokenImageError(Exception):
    pass


class ImageFile:
    def __init__(self, path: Path) -> None:
        self.path, self.is_stack = path, False
        self.deep: np.ndarray | None = None
        """Its pixels, upright and channels first, unless they are bytes."""
        self._pillow_scales = False
        with _decoding():
            try:
                self._look()
            except UnidentifiedImageError:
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

    def _look(self) -> None:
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
            self.deep = self._decode(image.format) if image.format != "PPM" else np.asarray(image)[None]
            with suppress(Exception):
                self.deep = _upright(self.deep, image.getexif().get(TAGS.Orientation))

    def _decode(self, kind: str | None) -> np.ndarray:
        import imagecodecs

        require_memory(self.path.stat().st_size, f"reading {self.path}", "remove it, or scale it down")
        pixels = (imagecodecs.png_decode if kind == "PNG" else imagecodecs.tiff_decode)(self.path.read_bytes())
        if pixels.dtype.kind not in "iuf" or pixels.ndim not in (2, 3) or not pixels.size:
            raise ValueError("no image")
        is_planar = kind == "TIFF" and pixels.ndim == 3 and pixels.shape[0] < pixels.shape[2]
        return np.asarray(pixels if is_planar else np.atleast_3d(pixels).transpose(2, 0, 1))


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
