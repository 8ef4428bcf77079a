"""Where a node's time goes.

A node computes whenever it is not held up by the network. While it is held up, it sends if bytes of its own
are on the move, and otherwise waits: for latency to pass, for a slower node, or for the run to end.
"""

from typing import NamedTuple

ACTIVITIES = COMPUTING, SENDING, WAITING = "computing", "sending", "waiting"


class Span(NamedTuple):
    activity: str
    start: float
    end: float


class Timeline:
    """Adds up each activity's seconds, and keeps the first `most_spans` stretches."""

    __slots__ = (
        "_activity",
        "_earlier",
        "_earlier_since",
        "_most_spans",
        "_since",
        "_transfers",
        "busy_until",
        "held_up",
        "seconds",
        "spans",
    )

    def __init__(self, most_spans: int) -> None:
        self.seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self.spans: list[Span] = []
        self._most_spans = most_spans
        self._activity = COMPUTING
        self._since = 0.0
        # The stretch before is booked late, since it goes on if this one turns out to take no time.
        self._earlier, self._earlier_since = "", 0.0
        self.held_up = False
        self.busy_until = 0.0
        """Until then the node computes, even if its program has gone on to an exchange that this hides."""
        self._transfers = 0

    def hold_up(self, now: float) -> None:
        self.held_up = True
        self._switch(SENDING if self._transfers else WAITING, now)

    def release(self, now: float) -> None:
        self.held_up = False
        self._switch(COMPUTING, now)

    def count_transfers(self, change: int, now: float) -> None:
        self._transfers += change
        if self.held_up:
            self._switch(SENDING if self._transfers else WAITING, now)

    def seconds_until(self, now: float) -> dict[str, float]:
        seconds = dict(self.seconds)
        if self._earlier:
            seconds[self._earlier] += self._since - self._earlier_since
        seconds[self._activity] += now - self._since
        return seconds

    def go_on_from(
        self, seconds: dict[str, float], now: float, activity: str = "", earlier: str = "", earlier_since: float = 0
    ) -> None:
        """Take over the sums of an earlier part of the run, and perhaps the two stretches that they do not hold yet."""
        self.seconds, self._since, self._activity = dict(seconds), now, activity or self._activity
        self._earlier, self._earlier_since = earlier, earlier_since

    def close(self, now: float) -> None:
        self._switch("", now)
        self._book_earlier()

    def _switch(self, activity: str, now: float) -> None:
        if activity == self._activity:
            return
        if now < self.busy_until:
            now = self.busy_until
        if now > self._since:
            self._book_earlier()
            self._earlier, self._earlier_since, self._since = self._activity, self._since, now
        elif activity and activity == self._earlier:
            self._earlier, self._since = "", self._earlier_since
        self._activity = activity

    def _book_earlier(self) -> None:
        if self._earlier:
            self.seconds[self._earlier] += self._since - self._earlier_since
            if len(self.spans) < self._most_spans:
                self.spans.append(Span(self._earlier, self._earlier_since, self._since))
            self._earlier = ""
