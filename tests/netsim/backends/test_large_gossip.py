"""The compiled sum against the plain one. It needs no MPI, so the simulator carries its messages here."""

from functools import partial

import numpy as np
from scipy import sparse

from netsim import gossip
from netsim.backends.mpi.large_gossip import sum_in_one_pass
from netsim.backends.simulated import Simulation
from netsim.collectives import gossip_by_messages
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.network_model import NetworkModel
from netsim.topologies.mixing import Mixing

# A node alone, one without a weight of its own, and nodes that come first, in the middle and last in their sums.
WEIGHTS = np.array([[3, 0, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 3, 7, 1], [0, 1, 0, 5, 3], [2, 3, 5, 7, 0.1]])


def value_of(rank):
    stream = np.random.default_rng(rank)
    # From subnormal numbers to huge ones.
    wide = (stream.standard_normal(1001) * np.logspace(-44, 37, 1001)).astype(np.float32)
    wide.flags.writeable = False
    return wide, stream.standard_normal((7, 9), np.float32), stream.standard_normal(5), -np.zeros(3, np.float32)


def bits_and_costs(way):
    async def program(comm):
        mixed = await way(comm, value_of(comm.rank), round=0)
        return [(part.dtype, part.shape, part.tobytes()) for part in mixed], comm.bytes_sent_to, comm.messages_sent

    mixing = Mixing([sparse.csr_array(WEIGHTS / WEIGHTS.sum(axis=1, keepdims=True))])
    network = NetworkModel().graph(mixing, seed=0)
    return Simulation(mixing, network, ComputeModel().processors(mixing.size, seed=0)).run(program)


def test_one_pass_gives_the_bits_and_the_messages_of_gossip():
    assert bits_and_costs(partial(gossip_by_messages, summing=sum_in_one_pass)) == bits_and_costs(gossip)
