"""How many segments a TCP connection may have on their way: Linux's default congestion control, compiled.

That is slow start, which HyStart or a loss ends; then CUBIC's growth (RFC 9438); and a restart after a silence
(RFC 2861). The constants are those of Linux, and none is fitted.
"""

import math
from typing import Any

from netsim.hardware.timetable import part

# A window's fields. Sizes are in segments, and `*_number` is that of a packet, counted along its connection.
WINDOW = (
    "size threshold in_flight sent_number last_sent_at rtt least_rtt "
    "peak_flight was_full usage_number recovery_number "
    "last_peak epoch plateau plateau_after reno "
    "found_exit round_number round_start train_end round_rtt round_acks"
)

BETA, CUBIC_C = 0.7, 0.4
RENO_GROWTH = 3 * (1 - BETA) / (1 + BETA)
# As shares of the window, in a round trip. The least holds only until the first loss.
LEAST_GROWTH, MOST_GROWTH = 1 / 20, 1 / 2
LEAST_TIMEOUT_S = 0.2
HYSTART_WINDOW, HYSTART_ACKS, TRAIN_GAP_S = 16, 8, 0.002
LEAST_RISE_S, MOST_RISE_S = 0.004, 0.016


@part
def end_silence(window: Any, now: float, restart: float) -> None:
    """Before new data. The window halves for each timeout that has passed in silence, down to `restart`."""
    if window.in_flight == 0:
        silence = now - window.last_sent_at
        window.epoch = min(window.epoch + silence, now)
        timeouts = math.floor(silence / (window.rtt + LEAST_TIMEOUT_S))
        if timeouts > 0 and window.size > restart:
            window.threshold = max(window.threshold, 0.75 * window.size)
            window.size = max(window.size * 0.5**timeouts, restart)
    window.last_sent_at = now


@part
def note_sent(window: Any, segments: float, now: float) -> None:
    window.in_flight += segments
    window.sent_number += 1
    window.last_sent_at = now
    # A window grows only if it was used in the last round trip.
    is_full = window.in_flight + 1 > window.size
    if is_full or window.usage_number == 0 or (not window.was_full and window.in_flight > window.peak_flight):
        window.was_full, window.peak_flight, window.usage_number = is_full, window.in_flight, window.sent_number


@part
def note_acknowledged(window: Any, segments: float, number: float, rtt: float, now: float, most: float) -> None:
    window.in_flight -= segments
    window.rtt += (rtt - window.rtt) / 8
    if number >= window.usage_number:
        window.usage_number = 0
    if number <= window.recovery_number:
        return
    if window.size < window.threshold and not window.found_exit:
        _look_for_exit(window, number, rtt, now)
    if window.size < window.threshold:
        if window.was_full or window.size < 2 * window.peak_flight:
            window.size = min(window.size + segments, window.threshold, most)
    elif window.was_full:
        window.size = min(window.size + segments * _growth(window, segments, now), most)


@part
def note_lost(window: Any, segments: float, number: float) -> None:
    """The losses of one round trip count once."""
    window.in_flight -= segments
    if number > window.recovery_number:
        window.last_peak = window.size * ((1 + BETA) / 2 if window.size < window.last_peak else 1)
        window.size = window.threshold = max(window.size * BETA, 2)
        window.recovery_number, window.plateau = window.sent_number, 0


@part
def _look_for_exit(window: Any, number: float, rtt: float, now: float) -> None:
    """HyStart: slow start ends once acknowledgements come in a train of half a round trip, or the delay rises."""
    if number > window.round_number:
        window.round_number, window.round_start, window.train_end = window.sent_number, now, now
        window.round_rtt, window.round_acks = math.inf, 0
    if window.size < HYSTART_WINDOW:
        return
    if now - window.train_end <= TRAIN_GAP_S:
        window.train_end = now
    window.round_rtt, window.round_acks = min(window.round_rtt, rtt), window.round_acks + 1
    rise = min(max(window.least_rtt / 8, LEAST_RISE_S), MOST_RISE_S)
    has_risen = window.round_acks > HYSTART_ACKS and window.round_rtt > window.least_rtt + rise
    if has_risen or window.train_end - window.round_start > (window.least_rtt + TRAIN_GAP_S / 2) / 2:
        window.found_exit, window.threshold = True, window.size


@part
def _growth(window: Any, segments: float, now: float) -> float:
    """For each segment that is acknowledged, beyond slow start."""
    if not window.plateau:
        window.epoch, window.reno = now, window.size
        window.plateau = max(window.last_peak, window.size)
        window.plateau_after = ((window.plateau - window.size) / CUBIC_C) ** (1 / 3)
    window.reno += RENO_GROWTH * segments / window.size
    cubic = window.plateau + CUBIC_C * (now + window.least_rtt - window.epoch - window.plateau_after) ** 3
    growth: float = max(cubic, window.reno) / window.size - 1
    return min(max(growth, 0 if window.last_peak else LEAST_GROWTH), MOST_GROWTH)
