"""Every algorithm that a scenario can name."""

from algorithms.auprc.dscgd import GpDscgd, GtDscgd
from algorithms.auprc.dscgdm import CeDscgdm, SeDscgdm
from algorithms.auprc.slate import Slate, SlateM
from algorithms.auprc.soap import MoapV2, Soap
from algorithms.base import Algorithm
from algorithms.consensus import Consensus
from algorithms.dsgd import Dsgd
from algorithms.ppdsparse.method import DiSMEC, PPDSparse
from netsim.options import by_name

ALGORITHMS: dict[str, type[Algorithm]] = by_name(
    SeDscgdm,
    CeDscgdm,
    Soap,
    MoapV2,
    GpDscgd,
    GtDscgd,
    Slate,
    SlateM,
    Dsgd,
    PPDSparse,
    DiSMEC,
    Consensus,
)
