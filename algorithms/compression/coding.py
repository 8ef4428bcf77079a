"""What compressed gossip and sums share: a node's memory of them, and its encoding and decoding, with their time."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from algorithms.base import Collective
from algorithms.compression.arrays import beside
from algorithms.compression.base import Code, Compressor, Lossy
from algorithms.tasks import Task
from netsim import Communicator, InputError
from netsim.mailbox import Tag
from netsim.payloads import Array, Payload
from netsim.seeding import random_stream
from netsim.views import View

T = TypeVar("T")
Memory: TypeAlias = dict[str, Any]
"""For each value that a method sends again and again, what makes up for the errors of its codes."""
MOST_TAGGED_MODELS = 16


class Setup(NamedTuple):
    """What stays the same on a node from step to step."""

    compression: Lossy
    collectives: Collection[Collective]
    task: Task
    model_bytes: int
    size_of: Callable[[Payload], int]
    """The bytes for which a value is charged."""


@dataclass(frozen=True)
class Stream:
    seed: int
    purpose: str
    t: int

    def __call__(self) -> np.random.Generator:
        return random_stream(self.seed, self.purpose, step=self.t)


class CodingView(View):
    """One node's network in step t. It leaves the memory that it is given unchanged."""

    def __init__(self, inner: Communicator, setup: Setup, memory: Memory | None, t: int) -> None:
        super().__init__(inner)
        self.setup, self.memory, self.t = setup, dict(memory or {}), t
        self._calls: Counter[str] = Counter()

    def label(self, kind: str) -> str:
        """Tells a call from the step's others of its kind, by their order."""
        self._calls[kind] += 1
        return f"{kind}{self._calls[kind]}"

    def tagged_label(self, kind: str, tag: Tag, parts: Sequence[Array]) -> str:
        """The same for a collective that is started. Each of its tags has a memory, so they must come round again."""
        label = self.label(f"{kind} {tag if isinstance(tag, str) else int(tag)!r} ")
        sizes = self.memory["tags"] = self.memory.get("tags", {}) | {label: sum(part.nbytes for part in parts)}
        if sum(sizes.values()) > MOST_TAGGED_MODELS * max(self.setup.model_bytes, *sizes.values()):
            raise InputError(
                f"[compression] remembers what it has dropped by tag, and the method has used {len(sizes)} tags. "
                "Give one value the same tag in every round, or a few in turn, as with tag=t % 3"
            )
        return label

    def key(self, label: str, parts: Sequence[Array]) -> str:
        """Into the memory. Types go by NumPy's letters on every device."""
        letters = {2: "e", 4: "f", 8: "d"}
        return f"{label}: " + ", ".join(f"{len(part)} {letters.get(part.itemsize)}" for part in parts)

    def stream(self, label: str, part: int, t: int) -> Stream:
        return Stream(self.setup.task.seed, f"compression {label} {part}", t)

    async def charged(self, work: Callable[[], T], parts: Sequence[Array], passes: float = 1) -> T:
        """Does work that takes as long as so many passes over these values."""
        if (speed := self.setup.compression.speed) is None:
            return work()
        return await self.compute(work, work=0, seconds=passes * self.setup.size_of(tuple(parts)) / speed)

    def encode(self, compressor: Compressor, parts: Sequence[Array], label: str) -> Code:
        codes = (compressor.encode(part, self.stream(label, index, self.t)) for index, part in enumerate(parts))
        return tuple(array for code in codes for array in code)

    def decode(self, compressor: Compressor, message: Code, like: Sequence[Array], label: str, t: int) -> list[Array]:
        """Of what `encode` gave in step t, for flat arrays like these."""
        each = len(message) // max(len(like), 1)
        codes = (tuple(beside(array, part) for array in message[i * each :][:each]) for i, part in enumerate(like))
        return [compressor.decode(code, len(like[i]), self.stream(label, i, t)) for i, code in enumerate(codes)]

    @property
    def compressor(self) -> Compressor:
        assert isinstance(self.setup.compression, Compressor)
        return self.setup.compression


def coding_view(comm: Communicator) -> CodingView:
    if not isinstance(comm, CodingView):
        raise TypeError("wait for a compressed collective with the Communicator of the step that waits, or of `finish`")
    return comm
