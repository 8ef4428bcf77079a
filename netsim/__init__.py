"""What a node program is written against: the Communicator, and the collectives built on it."""

from netsim.collectives import all_reduce, broadcast, gather, gossip
from netsim.communicator import Communicator
from netsim.errors import DeadlockError, InputError

__all__ = ["Communicator", "DeadlockError", "InputError", "all_reduce", "broadcast", "gather", "gossip"]
