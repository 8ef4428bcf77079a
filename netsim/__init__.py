"""What a node program is written against, the Communicator and the collectives, and `run` to run one alone."""

from netsim.collectives import all_reduce, broadcast, gather, gossip, start_all_reduce, start_gossip
from netsim.communicator import Communicator, Pending
from netsim.errors import DeadlockError, InputError
from netsim.standalone import Outcome, run

__all__ = [
    "Communicator",
    "DeadlockError",
    "InputError",
    "Outcome",
    "Pending",
    "all_reduce",
    "broadcast",
    "gather",
    "gossip",
    "run",
    "start_all_reduce",
    "start_gossip",
]
