"""The [compression] table: what a method's collectives send in place of whole values."""

from algorithms.compression.base import Compression, Compressor
from algorithms.compression.compressors import Half, Quantisation, RandomK, TopK
from algorithms.compression.powersgd import PowerSgd
from netsim.options import by_name

__all__ = ["COMPRESSIONS", "Compression", "Compressor"]

COMPRESSIONS: dict[str, type[Compression]] = by_name(Compression, TopK, RandomK, Quantisation, Half, PowerSgd)
