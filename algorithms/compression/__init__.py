"""The [compression] table: what a method's gossip sends in place of the whole value."""

from algorithms.compression.base import Compression
from algorithms.compression.compressors import Half, Quantisation, RandomK, TopK
from netsim.options import by_name

__all__ = ["COMPRESSIONS", "Compression"]

COMPRESSIONS: dict[str, type[Compression]] = by_name(Compression, TopK, RandomK, Quantisation, Half)
