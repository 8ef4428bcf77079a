"""The Communicator that a method gets under [compression]. It compresses the collectives that the method declares."""

from collections.abc import Sequence

from algorithms.compression import choco, sums
from algorithms.compression.coding import CodingView
from algorithms.compression.powersgd import OTHER_KINDS, PowerSgd
from netsim import InputError, Pending, gossip
from netsim.collectives import start_gossip_by_messages
from netsim.communicator import Neighbours
from netsim.mailbox import Tag
from netsim.payloads import Payload


class CompressedView(CodingView):
    # Methods and not attributes, which would make a cycle that keeps each step's memory until it is collected.
    async def gossip_override(self, value: Payload, round: int) -> Payload:
        if "gossip" not in self.setup.collectives:
            return await gossip(self.inner, value, round)
        return await choco.gossip(self, value, round)

    async def start_gossip_override(self, value: Payload, neighbours: Neighbours, round: int, tag: Tag) -> Pending:
        if "gossip" not in self.setup.collectives:
            return start_gossip_by_messages(self, value, neighbours, round, tag)
        return await choco.start_gossip(self, value, neighbours, round, tag)

    async def sum(self, value: Payload, members: Sequence[int]) -> Payload:
        if "all_reduce" not in self.setup.collectives:
            return await super().sum(value, members)
        if isinstance(self.setup.compression, PowerSgd):
            return await self.setup.compression.all_reduce(self, value, members)
        return await sums.all_reduce(self, value, members)

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        if "all_reduce" not in self.setup.collectives:
            return await super().start_sum(value, members, tag)
        if isinstance(self.setup.compression, PowerSgd):
            raise InputError(
                "compression.kind: powersgd starts its second all-reduce once the first is over, so it cannot act on "
                f"`start_all_reduce`; {OTHER_KINDS}"
            )
        return await sums.start_all_reduce(self, value, members, tag)
