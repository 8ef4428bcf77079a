"""The methods that are unstable under some compression or fault: what is done about each, and what the run says.

benchmarks/combinations.py finds them. A run that was stable in the first release keeps its bits, as far as its
settings can tell.
"""

from typing import NamedTuple

from algorithms.annotations import Mixing
from algorithms.base import Algorithm
from algorithms.baselines.exact_diffusion import ExactDiffusion
from algorithms.baselines.sgp import DrainableSgp, Sgp
from algorithms.compression import Compression, Compressor
from algorithms.compression.compressors import Portable, Quantisation, RandomK, TopK
from algorithms.low_communication.diloco import DiLoCo
from netsim import InputError
from netsim.faults import Faults


class Combination(NamedTuple):
    """As the nodes run it."""

    algorithm: Algorithm
    compression: Compression
    note: str = ""
    warning: str = ""


def combine(algorithm: Algorithm, compression: Compression, faults: Faults, mixing: Mixing) -> Combination:
    if isinstance(algorithm, ExactDiffusion) and isinstance(compression, Compressor) and _lags(compression):
        return _damp_diffusion(algorithm, compression)
    if isinstance(algorithm, DiLoCo) and isinstance(compression, RandomK) and _lags(compression):
        return _check_outer_momentum(algorithm, compression)
    if type(algorithm) is Sgp and _can_drain(faults, mixing):
        return Combination(DrainableSgp(**dict(algorithm)), compression)
    return Combination(algorithm, compression)


def _lags(compressor: Compressor) -> bool:
    """Whether a change may take many rounds to get through. Of a user's own, nothing is known."""
    if isinstance(compressor, TopK | RandomK):
        return compressor.fraction < (0.3 if isinstance(compressor, TopK) else 0.5)
    return compressor.bits == 1 if isinstance(compressor, Quantisation) else not isinstance(compressor, Portable)


def _damp_diffusion(algorithm: ExactDiffusion, compressor: Compressor) -> Combination:
    """The correction makes the nodes swing about their mean. Late estimates feed that, and only gradients damp it."""
    step = compressor.stable_step() * min(algorithm.lr, 1) / 4
    if compressor.consensus_step is None and algorithm.lr < 1:
        note = f"{algorithm.name} swings under coarse compression, so consensus_step is {step:.3g}, lr / 4 of the usual"
        return Combination(algorithm, compressor.model_copy(update={"consensus_step": step}), note=note)
    warning = (
        f"{algorithm.name} may swing ever wider under coarse compression, and the sooner the smaller lr is; "
        f"if so, set compression.consensus_step = {step:.3g}, or use gradient-tracking"
    )
    return Combination(algorithm, compressor, warning=warning if (compressor.consensus_step or 1) > 2 * step else "")


def _check_outer_momentum(algorithm: DiLoCo, compressor: RandomK) -> Combination:
    problem = (
        f"random-k sends a parameter once in {1 / compressor.fraction:.3g} rounds, and meanwhile the outer momentum of "
        f"{algorithm.name} carries it past its goal; set algorithm.outer_momentum = 0, or use top-k or quantisation"
    )
    if "outer_momentum" not in algorithm.model_fields_set:
        raise InputError(f"[compression]: {problem}")
    return Combination(algorithm, compressor, warning=problem if algorithm.outer_momentum else "")


def _can_drain(faults: Faults, mixing: Mixing) -> bool:
    """Whether a node may go on sending for many steps in which it hears nobody."""
    chance = max(faults.link_failure, faults.node_failure)
    lasting = faults.links_down or faults.nodes_down or chance > (0.3 if faults.failure_steps == 1 else 0)
    return faults.erasure > 0.2 or (bool(lasting) and not mixing.symmetric)
