"""What is on its way to a simulated node at a checkpoint.

Nodes pass a checkpoint at different times, and none waits there. So each message carries its sender's epoch, which
counts the checkpoints that it has passed. One that is taken in a later epoch has crossed those in between.
"""

from collections import defaultdict, deque
from typing import NamedTuple

from netsim.backends.endpoint import OUT_OF_STEP, InFlight
from netsim.backends.simulated.sums import Rendezvous
from netsim.mailbox import Mailbox, Message, Tag
from netsim.payloads import Payload, snapshot


class _Cut(NamedTuple):
    taken: list[tuple[int, Tag, Payload]]
    sums: dict[Tag, Rendezvous]
    is_consistent: bool


class Cuts:
    def __init__(self) -> None:
        self.epoch = 0
        self.latest_heard = 0
        """The latest epoch of another node on which this one's state depends."""
        self._open: dict[int, _Cut] = {}
        """Those that this node has passed and some other has not, by the epoch that they begin."""
        self._restored: defaultdict[tuple[int, Tag], deque[Payload]] = defaultdict(deque)

    def cross(self, sums: dict[Tag, Rendezvous]) -> int:
        self._open[self.epoch + 1] = _Cut([], sums, self.latest_heard <= self.epoch)
        self.epoch += 1
        return self.epoch

    def go_on_from(self, in_flight: InFlight) -> None:
        """Ends a replay, which has sent a blank in the place of each of these messages."""
        self.epoch += 1
        for source, tag, payload in in_flight.messages:
            self._restored[source, tag].append(payload)

    def open(self, message: Message) -> Payload:
        """One from another epoch."""
        self.latest_heard = max(self.latest_heard, message.epoch)
        payload = self._fill(message).open()
        for epoch, cut in self._open.items():
            if message.epoch < epoch:
                cut.taken.append((message.source, message.tag, snapshot(payload)))
        return payload

    def close(self, epoch: int, mailbox: Mailbox) -> InFlight:
        """Once all nodes have passed it."""
        taken, sums, is_consistent = self._open.pop(epoch)
        if not is_consistent or any(each.total is None or each.epoch >= epoch for each in sums.values()):
            return InFlight(problem=OUT_OF_STEP)
        waiting = (self._fill(message) for message in mailbox.unread() if message.epoch < epoch)
        messages = taken + [(message.source, message.tag, message.peek()) for message in waiting]
        return InFlight(messages, {tag: each.total for tag, each in sums.items()})

    def _fill(self, message: Message) -> Message:
        if message.open is tuple and (restored := self._restored.get((message.source, message.tag))):
            message.hold(restored.popleft())
        return message
