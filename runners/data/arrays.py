"""Turns an array of examples into a table or images, and fits it to what training read."""

import math

import numpy as np

from netsim.errors import InputError
from netsim.memory import require_memory
from runners.data.examples import Table, check_columns
from runners.data.layout import ImageLayout, Layout, TableLayout
from runners.data.pixels import channels_first, fit_images, to_bytes, unusual_range


def choose_layout(where: str, array: np.ndarray, image_size: int | None) -> TableLayout | ImageLayout:
    if array.ndim <= 2:
        check_columns(where, math.prod(array.shape[1:]))
        return TableLayout.numbered(math.prod(array.shape[1:]))
    _, channels, height, width = channels_first(where, array, None).shape
    shape = (min(channels, 3), image_size or height, image_size or width)
    value_range = None if array.dtype == np.uint8 else unusual_range(array)
    return ImageLayout(shape=shape, rescaled=image_size is not None, value_range=value_range)


def fit_array(where: str, array: np.ndarray, layout: Layout) -> Table | np.ndarray:
    if isinstance(layout, ImageLayout):
        return as_images(where, array, layout)
    if isinstance(layout, TableLayout) and "category" not in layout.features.values():
        return as_table(where, array, layout)
    trained_on = "a table with categories" if isinstance(layout, TableLayout) else "a LIBSVM file"
    raise InputError(f"{where} is an array, but training read {trained_on}; give these rows in that form")


def as_table(where: str, array: np.ndarray, layout: TableLayout) -> Table:
    matrix = array.reshape(len(array), -1)
    if matrix.shape[1] != len(layout.features):
        raise InputError(
            f"{where} has {matrix.shape[1]} values a row, but the training data had {len(layout.features)}; "
            "give the same features in the same order"
        )
    require_memory(8 * matrix.size, where, "use fewer rows or columns")
    if np.isinf(matrix).any():
        row, column = np.argwhere(np.isinf(matrix))[0]
        raise InputError(f"{where}[{row}, {column}] is infinite; replace it, with NaN if it is missing")
    return Table(dict(zip(layout.features, np.ascontiguousarray(matrix.T, np.float64), strict=True)))


def as_images(where: str, array: np.ndarray, layout: ImageLayout) -> np.ndarray:
    if array.ndim == 2 and array.shape[1] == math.prod(layout.shape):
        images = array.reshape(-1, *layout.shape)
    else:
        images = channels_first(where, array, layout) if array.ndim > 2 else array
    if images.ndim != 4 or (images.shape[2:] != layout.shape[1:] and not layout.rescaled):
        raise InputError(
            f"{where} has shape {array.shape}, but the training images were "
            f"{' x '.join(map(str, layout.shape))} (channels, height, width); give images of that size"
        )
    return fit_images(where, to_bytes(where, images, layout.value_range), layout.shape)
