"""Measures `compression.speed`, where coding grows with a node's peers and so is no part of a step taken alone."""

import time
from collections.abc import Iterable
from typing import Any

from algorithms.compression import choco
from algorithms.compression.base import Compressor
from algorithms.compression.coding import CodingView, Setup
from netsim.backends.mpi.wire import Wire
from netsim.communicator import Communicator, Neighbours, complete
from netsim.mailbox import Tag
from netsim.payloads import Payload
from netsim.views import View
from runners.calibration.probes import Prober
from runners.calibration.quantities import write_rate
from runners.training.experiment import Experiment


class _Mirror(View):
    """Imagined peers, each of which answers with the message that it was sent."""

    def __init__(self, inner: Communicator, peers: int) -> None:
        super().__init__(inner)
        self._peers = peers

    def neighbours(self, round: int = 0) -> Neighbours:
        return Neighbours(dict.fromkeys(range(self._peers + 1), 1 / (self._peers + 1)), (*range(1, self._peers + 1),))

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        self._sent = payload

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        return self._sent


def measure_coding(
    experiment: Experiment, alone: Communicator, wire: Wire, rank: int, prober: Prober, budget_s: float
) -> str | None:
    """None if the scenario gives the speed, if a step's time covers all coding, or if the model is no one array."""
    algorithm, compression, *_ = experiment.combination
    if not isinstance(compression, Compressor) or compression.speed is not None:
        return None
    mixing, gossips = experiment.mixing, "gossip" in algorithm.compresses
    if compression.additive and not gossips:
        return None
    peers = max(1, round(mixing.messages_per_round / mixing.size) if gossips else mixing.size - 1)
    share = experiment.task.share(rank)
    value: Any = getattr(algorithm.init(share), "x", None)
    if not hasattr(value, "nbytes"):
        return None
    setup = Setup(compression, ["gossip"], share, experiment.task.model_bytes, experiment.size_of)

    def seconds_a_round(peers: int) -> float:
        prober.share([])
        memory, rounds, started = None, 0, time.perf_counter()
        while not rounds or time.perf_counter() - started < budget_s / 3:
            prober.look()
            view = CodingView(_Mirror(alone, peers), setup, memory, rounds)
            # A value that stood still would soon leave nothing to encode.
            complete(choco.gossip(view, (value + 1) * (-1) ** rounds, 0))
            memory, rounds = view.memory, rounds + 1
        wire.synchronize()
        return float(prober.share([(time.perf_counter() - started) / rounds]).mean())

    seconds_a_round(peers)  # the first rounds are slower
    seconds = seconds_a_round(peers) - seconds_a_round(0)
    # The simulator charges for one encoding, and for decoding the node's own code and each peer's.
    return write_rate((2 + peers) * value.nbytes / seconds, "B/s") if seconds > 0 else None
