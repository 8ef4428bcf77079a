"""Weights that come from an earlier run expect their inputs as that run prepared them.

So its preprocessing is kept, apart from what could not represent the new rows.
"""

from typing import Any

import numpy as np

from runners.common.file_log import note_corrected
from runners.data.layout import TableLayout
from runners.tasks.supervised.labelling import Labelling, Scaling
from runners.tasks.supervised.preprocessing import (
    MAX_LEVELS,
    CategoryEncoding,
    ColumnEncoding,
    NumberEncoding,
    Preprocessing,
)

FAR = 10
"""In standard deviations, or as a ratio of two."""
LEAST_RANGE = 0.05
"""Of the input over a column's usual values, which span about 5 under an encoding of their own."""


def follow(fitted: Preprocessing, earlier: Preprocessing | None) -> tuple[Preprocessing, list[str]]:
    """`fitted` is that of the new rows alone. Also returns warnings of what the weights will misread."""
    if earlier is None:
        return fitted, []
    kept: dict[str, Any] = {}
    others = []
    if fitted.columns and _kinds(fitted) == _kinds(earlier):
        own = {column.name: column for column in fitted.columns}
        unfit = [each.name for each in earlier.columns if _loses(each, own[each.name])]
        others += [f"values in column {name!r}" for name in unfit]
        # A column of another width would not fit the weights.
        kept["columns"] = [
            own[each.name] if each.name in unfit and own[each.name].width == each.width else each
            for each in earlier.columns
        ]
        if isinstance(fitted.layout, TableLayout):
            kept["input_shape"] = (sum(each.width for each in earlier.columns),)
    elif isinstance(earlier.layout, TableLayout):
        others.append("columns")
    if fitted.channel_mean and earlier.channel_mean and len(fitted.channel_mean) == len(earlier.channel_mean):
        if _are_near(fitted.channel_mean, fitted.channel_std, earlier.channel_mean, earlier.channel_std):
            kept |= {"channel_mean": earlier.channel_mean, "channel_std": earlier.channel_std}
        else:
            others.append("ranges of brightness")
    now, then = fitted.labelling, earlier.labelling
    if isinstance(now, Scaling) and isinstance(then, Scaling) and fitted.standardised == earlier.standardised:
        if _are_near(now.mean, now.std, then.mean, then.std):
            kept["labelling"] = then
        else:
            others.append("ranges of the label")
    elif isinstance(now, Labelling) and isinstance(then, Labelling) and now.outputs == then.outputs:
        others += ["classes"] * ((now.positive or now.classes) != (then.positive or then.classes))
    if (followed := fitted.model_copy(update=kept)) != fitted:
        note_corrected("which prepared its inputs otherwise than the run that it started from")
    return followed, [
        f"model.start_from: that run had other {what}, so its weights mean something else here" for what in others
    ]


def _kinds(preprocessing: Preprocessing) -> set[tuple[str, str]]:
    return {(column.name, column.kind) for column in preprocessing.columns}


def _loses(earlier: ColumnEncoding, fitted: ColumnEncoding) -> bool:
    """Whether the earlier encoding would give most of the new values the same input."""
    if isinstance(earlier, NumberEncoding) and isinstance(fitted, NumberEncoding) and fitted.scale is not None:
        low, high = next(earlier.encode(np.array([fitted.median - fitted.scale, fitted.median + fitted.scale])))
        return bool(high - low < LEAST_RANGE)
    if isinstance(earlier, CategoryEncoding) and isinstance(fitted, CategoryEncoding):
        return len(earlier.levels) < MAX_LEVELS and 2 * len({*fitted.levels} - {*earlier.levels}) > len(fitted.levels)
    return False


def _are_near(mean: Any, std: Any, other_mean: Any, other_std: Any) -> bool:
    spans = np.max([np.abs(np.subtract(mean, other_mean)), std, other_std], axis=0)
    return bool(np.all(spans <= FAR * np.minimum(std, other_std)))
