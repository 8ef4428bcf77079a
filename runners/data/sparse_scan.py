"""Turns lines of `label,label index:value index:value # comment` into arrays.

This is the syntax alone. The text ends with a newline, which stops every loop here.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from netsim.compiling import cached

ByteArray = NDArray[np.uint8]

NEWLINE, SPACE, TAB, HASH, COMMA, COLON, PLUS, MINUS, POINT, ZERO, NINE = b"\n \t#,:+-.09"
LOWER_E, UPPER_E = b"eE"
QUERY_ID = tuple(b"qid:")
SATURATED = 10**17  # integers stop growing here, far past any limit, instead of wrapping around
NO_FAULT = -1


class Scan(NamedTuple):
    """Every line that is not just a comment, blank ones included."""

    lines: NDArray[np.int64]  # counted from 0 at the start of the text
    label_starts: NDArray[np.int64]
    labels: NDArray[np.float64]
    feature_starts: NDArray[np.int64]
    indices: NDArray[np.int64]
    values: NDArray[np.float64]
    fault: int  # where the first malformed word starts


def scan(text: bytes) -> Scan:
    lines, commas, colons = text.count(b"\n"), text.count(b","), text.count(b":")
    return Scan(*scan_lines(np.frombuffer(text, np.uint8), lines, lines + commas, colons))


@njit(inline="always")
def skip_blanks(text: ByteArray, at: int) -> int:
    while text[at] == SPACE or text[at] == TAB:
        at += 1
    return at


@njit(inline="always")
def ends_row(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == HASH)


@njit(inline="always")
def ends_word(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB) | ends_row(byte)


@njit(inline="always")
def read_digits(text: ByteArray, at: int, number: int) -> tuple[int, int, int]:
    """Append digits to `number`. Returns it, how many digits did not fit, and where they end."""
    dropped = 0
    while ZERO <= text[at] <= NINE:
        if number < SATURATED:
            number = 10 * number + (int(text[at]) - ZERO)
        else:
            dropped += 1
        at += 1
    return number, dropped, at


@njit(inline="always")
def read_sign(text: ByteArray, at: int) -> tuple[int, int]:
    if text[at] == MINUS:
        return -1, at + 1
    return 1, at + 1 if text[at] == PLUS else at


@njit()
def read_number(text: ByteArray, at: int) -> tuple[float, int]:
    """A decimal number and where it ends; NaN if there is none."""
    sign, start = read_sign(text, at)
    mantissa, exponent, at = read_digits(text, start, 0)
    digits = at - start
    if text[at] == POINT:
        start = at + 1
        mantissa, dropped, at = read_digits(text, start, mantissa)
        digits += at - start
        exponent -= at - start - dropped
    if digits == 0:
        return np.nan, at
    if text[at] == LOWER_E or text[at] == UPPER_E:
        exponent_sign, start = read_sign(text, at + 1)
        written, _, at = read_digits(text, start, 0)
        if at == start:
            return np.nan, at
        exponent += exponent_sign * written
    if mantissa == 0 or exponent == 0:
        return float(sign * mantissa), at
    # Dividing by an exact power of ten rounds once; multiplying by its inverse would round twice.
    power = 10.0 ** min(abs(exponent), 308)
    return (sign * mantissa * power if exponent > 0 else sign * mantissa / power), at


@njit(inline="always")
def starts_query_id(text: ByteArray, at: int) -> bool:
    for byte in QUERY_ID:
        if text[at] != byte:
            return False
        at += 1
    return True


@njit(inline="always")
def starts_label(text: ByteArray, at: int) -> bool:
    start = at
    while not ends_word(text[at]) and text[at] != COLON:
        at += 1
    return at > start and bool(text[at] != COLON)


@cached(nogil=True)
def scan_lines(text: ByteArray, line_count: int, max_labels: int, max_features: int):  # type: ignore[no-untyped-def]
    lines = np.empty(line_count, np.int64)
    label_starts = np.zeros(line_count + 1, np.int64)
    feature_starts = np.zeros(line_count + 1, np.int64)
    labels = np.empty(max_labels, np.float64)
    indices = np.empty(max_features, np.int64)
    values = np.empty(max_features, np.float64)
    at = rows = label_count = feature_count = 0
    fault = NO_FAULT

    for line in range(line_count):
        at = skip_blanks(text, at)
        is_comment = text[at] == HASH

        more_labels = starts_label(text, at)
        while more_labels:
            label, end = read_number(text, at)
            more_labels = text[end] == COMMA
            if not np.isfinite(label) or not (more_labels or ends_word(text[end])):
                fault = at
                break
            labels[label_count] = label
            label_count += 1
            at = skip_blanks(text, end + 1 if more_labels else end)

        while fault == NO_FAULT and not ends_row(text[at]):
            index, _, end = read_digits(text, at, 0)
            if end > at and text[end] == COLON:
                value, end = read_number(text, end + 1)
                indices[feature_count] = index
                values[feature_count] = value
                feature_count += 1
            elif starts_query_id(text, at):
                value, end = read_number(text, at + len(QUERY_ID))
            else:
                value = np.nan
            if np.isnan(value) or not ends_word(text[end]):
                fault = at
            at = skip_blanks(text, end)

        if fault != NO_FAULT:
            break
        if not is_comment:
            lines[rows] = line
            rows += 1
            label_starts[rows] = label_count
            feature_starts[rows] = feature_count
        while text[at] != NEWLINE:
            at += 1
        at += 1

    return (
        lines[:rows],
        label_starts[: rows + 1],
        labels[:label_count],
        feature_starts[: rows + 1],
        indices[:feature_count],
        values[:feature_count],
        fault,
    )
