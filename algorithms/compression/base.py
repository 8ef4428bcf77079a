"""What a kind of compression is: its options, what it refuses, and for a compressor Q its code."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from algorithms.annotations import Mixing, Tensor
from algorithms.base import Collective
from algorithms.compression.arrays import flat_tensor
from algorithms.descent import Share
from algorithms.tasks import Task
from netsim import InputError
from netsim.faults import Faults
from netsim.options import Choice
from netsim.payloads import Array, Payload
from netsim.units import SIZE, Bytes, BytesPerSecond

Code: TypeAlias = tuple[Any, ...]
"""The arrays that cross the network."""
SharedStream: TypeAlias = Callable[[], np.random.Generator]
"""Makes a generator that is the same on all nodes, and new for each step and value."""


class Compression(Choice):
    """No compression."""

    name = "none"
    additive: ClassVar[bool] = True
    """Whether the sum of codes is a code of the sum, so that they can go round a ring."""

    def explain_growth(self, collectives: Collection[Collective]) -> str:
        """For a run in which it sends more than no compression would."""
        if "all_reduce" in collectives and not self.additive:
            return "its codes do not add, so each goes to all nodes; compress harder, or use half or random-k"
        return "compress harder"

    def check_use(self, method: str, collectives: Collection[Collective]) -> None:
        """Raises InputError if it cannot act on these collectives of a method."""

    def check_gossip(self, mixing: Mixing, faults: Faults) -> None:
        """Raises InputError for a graph or a fault on which it cannot gossip."""

    def message_for(self, values: np.ndarray, task: Callable[[], Task]) -> Payload:
        """What is sent for a flat array, to tell its size."""
        return values


class Lossy(Compression):
    speed: BytesPerSecond | None = None
    """In simulation, each encoding and each decoding takes the uncompressed size divided by this speed. By default they
    take no time."""

    def flat(self, array: Array) -> Array:
        """The array as it works on it, without leaving its device."""
        return flat_tensor(array)


class Compressor(Lossy):
    """Subclass it with `encode` and `decode`. Its typed fields are the keys of [compression]."""

    additive: ClassVar[bool] = False
    costless_keys: ClassVar = {"memory_limit"}

    consensus_step: Share | None = None
    """In gossip, the step size towards the neighbours' estimates. The default [depends on the kind](compression.md)."""
    memory_limit: Bytes = SIZE.parse("250 MB")
    """On random matchings, a node stores two estimates for each node that it has met. A new run is refused if a node
    would meet more than 32 others and one process's estimates would exceed this size."""

    @abstractmethod
    def encode(self, values: Tensor, stream: SharedStream) -> Code:
        """The tuple of tensors to send for a flat tensor, which it must not change."""

    @abstractmethod
    def decode(self, code: Code, count: int, stream: SharedStream) -> Tensor:
        """What the code keeps of `count` values. Every node must get the same from it."""

    def stable_step(self) -> float:
        """The default of `consensus_step`."""
        return 0.1

    def for_sum_of(self, terms: int) -> "Compressor":
        """What encodes the terms of a sum."""
        return self

    def acting_before(self, step: int) -> Self:
        return self.model_copy(update={"memory_limit": Compressor.model_fields["memory_limit"].default})

    def check_use(self, method: str, collectives: Collection[Collective]) -> None:
        if "gossip" not in collectives and self.consensus_step != type(self).model_fields["consensus_step"].default:
            raise InputError(f"compression.consensus_step acts on gossip, and {method} compresses none; remove the key")

    def check_gossip(self, mixing: Mixing, faults: Faults) -> None:
        mend = 'or set compression.kind = "none"'
        if faults.erasure:
            raise InputError(
                "[compression] cannot run with faults.erasure, since a link's two ends would never again "
                f"agree on what was sent. Use network.loss, which sends a lost message again, {mend}"
            )
        if (asked := list(faults.asked())) and not mixing.symmetric:
            raise InputError(
                f"[compression] cannot run with faults.{asked[0]} on a directed graph. "
                f"Use an undirected [topology], {mend}"
            )

    def message_for(self, values: np.ndarray, task: Callable[[], Task]) -> Payload:
        return self.encode(self.flat(values), lambda: np.random.default_rng(0))
