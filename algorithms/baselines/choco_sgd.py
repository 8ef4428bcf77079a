"""Koloskova, Stich and Jaggi: "Decentralized Stochastic Optimization and Gossip Algorithms with Compressed
Communication", ICML 2019. The gossip is in algorithms/compression/choco.py."""

from algorithms.dsgd import Dsgd


class ChocoSgd(Dsgd):
    """CHOCO-SGD: DSGD with compressed gossip. Without a [compression] table, it sends the largest 10% of the values.

    x <- x - eta g
    estimate <- estimate + Q(x - estimate)
    x <- x + consensus_step (W - I) estimate
    """

    name = "choco-sgd"
    default_compression = "top-k"
