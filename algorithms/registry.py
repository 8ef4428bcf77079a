"""Every algorithm that a scenario can name. The first that works with a task is that task's default."""

from algorithms.auprc.dscgd import GpDscgd, GtDscgd
from algorithms.auprc.dscgdm import CeDscgdm, SeDscgdm
from algorithms.auprc.slate import Slate, SlateM
from algorithms.auprc.soap import MoapV2, Soap
from algorithms.base import Algorithm
from algorithms.baselines.allreduce_sgd import AllReduceSgd
from algorithms.baselines.async_gossip import AsyncGossip
from algorithms.baselines.choco_sgd import ChocoSgd
from algorithms.baselines.exact_diffusion import ExactDiffusion
from algorithms.baselines.gradient_tracking import GradientTracking
from algorithms.baselines.local_sgd import LocalSgd
from algorithms.baselines.push_sum import PushSum
from algorithms.baselines.sgp import Sgp
from algorithms.consensus import Consensus
from algorithms.dsgd import Dsgd
from algorithms.low_communication.diloco import DiLoCo
from algorithms.low_communication.fedavg import FedAvg
from algorithms.low_communication.noloco import NoLoCo
from algorithms.low_communication.streaming_diloco import StreamingDiLoCo
from algorithms.pdsparse.method import PDSparse
from algorithms.ppdsparse.method import DiSMEC, PPDSparse
from algorithms.sleec.method import Sleec
from algorithms.trees.method import FastXML, PfastreXML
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
    AllReduceSgd,
    LocalSgd,
    GradientTracking,
    ExactDiffusion,
    Sgp,
    ChocoSgd,
    AsyncGossip,
    DiLoCo,
    StreamingDiLoCo,
    NoLoCo,
    FedAvg,
    PPDSparse,
    DiSMEC,
    FastXML,
    PfastreXML,
    PDSparse,
    Sleec,
    Consensus,
    PushSum,
)
