"""Gossip that sends compressed differences: Koloskova, Stich and Jaggi's CHOCO-Gossip (ICML 2019).

Both ends of a link hold the same estimate of the sender's value. What the code drops stays in the difference, and is
sent later.

    e_ij <- e_ij + Q(x_i - e_ij)    for each target j of node i
    x_i <- x_i + consensus_step * the sum over the sources j of W_ij (e_ji - e_ij)

What one end of a link gains the other loses, so the nodes' mean is kept however poor the estimates are.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from algorithms.annotations import Mixing
from algorithms.compression.arrays import beside, form_of, in_form, zeros
from algorithms.compression.base import Code
from algorithms.compression.coding import CodingView, coding_view
from netsim import Communicator, InputError, Pending
from netsim.collectives import GOSSIP, background_gossip_tag
from netsim.communicator import Neighbours
from netsim.mailbox import Tag
from netsim.payloads import Array, Payload, join_parts, parts_of, snapshot

Flats: TypeAlias = list[Array]
"""A payload's arrays, flat, without the empty ones."""
Sent: TypeAlias = list[tuple[list[int], Flats]]
"""The targets' estimates of this node. Those that got the same messages share one, as all do on a static graph."""


def estimates_a_node(mixing: Mixing, rounds: int) -> float:
    """On average, of one value, after so many rounds without faults."""
    others = mixing.size - 1
    if not others:
        return 0
    if not mixing.repeats:
        return 2 * others * (1 - (1 - mixing.messages_per_round / mixing.size / others) ** rounds)
    sources = (mixing.union.count_nonzero() - (mixing.union.diagonal() != 0).sum()) / mixing.size
    return float(sources and sources + min(sources, mixing.period))


async def gossip(view: CodingView, value: Payload, round: int) -> Payload:
    label, (weights, targets) = view.label(""), view.neighbours(round)
    sent = await _send(view, _flats(view, value), label, targets, GOSSIP)
    return await _mix(view, value, label, view.t, weights, sent, partial(view.recv, tag=GOSSIP))


async def start_gossip(view: CodingView, value: Payload, neighbours: Neighbours, round: int, tag: Tag) -> Pending:
    parts, channel = _flats(view, value), background_gossip_tag(round, tag)
    label = view.tagged_label(GOSSIP, tag, parts)
    sent = await _send(view, parts, label, neighbours.targets, channel)
    started, waited = view.memory.get(label, (0, 0))
    view.memory[label] = started + 1, waited
    return PendingChoco(snapshot(value), label, view.t, started, neighbours.weights, sent, channel)


@dataclass(frozen=True)
class PendingChoco(Pending):
    value: Payload
    label: str
    t: int
    turn: int
    weights: dict[int, float]
    sent: Sent
    channel: Tag

    async def wait(self, comm: Communicator) -> Payload:
        view = coding_view(comm)
        started, waited = view.memory[self.label]
        if waited != self.turn:
            raise InputError(
                "under [compression], each message of a gossip builds on the one before. Wait for those of one tag "
                "once each, in the order in which they were started"
            )
        view.memory[self.label] = started, waited + 1
        receive = partial(view.collect, tag=self.channel)
        return await _mix(view, self.value, self.label, self.t, self.weights, self.sent, receive)


async def _send(view: CodingView, parts: Flats, label: str, targets: tuple[int, ...], tag: Tag) -> Sent:
    """Returns the estimates that these targets now have."""

    def encode(estimate: Flats) -> tuple[Code, Flats]:
        differences = [part - beside(known, part) for part, known in zip(parts, estimate, strict=True)]
        message = view.encode(view.compressor, differences, label)
        return message, _updated(view, estimate, message, parts, label, view.t)

    key, due = view.key(label, parts), set(targets)
    sent, heard = view.memory.get(key, ([], {}))
    if strangers := sorted(due.difference(*(group for group, _ in sent))):
        sent = [*sent, (strangers, _zeros(parts))]
    updated: Sent = []
    for group, estimate in sent:
        if idle := [target for target in group if target not in due]:
            updated.append((idle, estimate))
        if active := [target for target in group if target in due]:
            message, estimate = await view.charged(partial(encode, estimate), parts, passes=2)
            view.send(message, active, tag)
            updated.append((active, estimate))
    view.memory[key] = updated, heard
    return [(group, estimate) for group, estimate in updated if group[0] in due]


async def _mix(
    view: CodingView,
    value: Payload,
    label: str,
    t: int,
    weights: dict[int, float],
    sent: Sent,
    receive: Callable[[int], Awaitable[Code]],
) -> Payload:
    parts = _flats(view, value)
    key, own = view.key(label, parts), {target: estimate for group, estimate in sent for target in group}
    heard, pull = dict(view.memory[key][1]), _zeros(parts)
    for source, weight in weights.items():
        if source != view.rank:
            known, message = heard.get(source) or _zeros(parts), await receive(source)
            heard[source] = await view.charged(partial(_updated, view, known, message, parts, label, t), parts)
            # On a directed graph a source need not be a target, and all of a round's targets share an estimate.
            mine = own[source if source in own else min(own)] if own else parts
            pull = [total + weight * (a - beside(b, a)) for total, a, b in zip(pull, heard[source], mine, strict=True)]
    view.memory[key] = view.memory[key][0], heard

    step = view.compressor.consensus_step or view.compressor.stable_step()
    moved = (part + step * total for part, total in zip(parts, pull, strict=True))
    mixed = [in_form(next(moved), form_of(part)) if part.nbytes else part for part in parts_of(value)]
    return join_parts(mixed, isinstance(value, tuple))


def _updated(view: CodingView, estimate: Flats, message: Code, parts: Flats, label: str, t: int) -> Flats:
    decoded = view.decode(view.compressor, message, parts, label, t)
    return [beside(known, news) + news for known, news in zip(estimate, decoded, strict=True)]


def _flats(view: CodingView, value: Payload) -> Flats:
    return [view.compressor.flat(part) for part in parts_of(value) if part.nbytes]


def _zeros(parts: Flats) -> Flats:
    return [zeros(len(part), part) for part in parts]
