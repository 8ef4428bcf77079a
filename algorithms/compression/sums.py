"""Sums of compressed values, with error feedback: Stich, Cordonnier and Jaggi's "Sparsified SGD with Memory", 2018.

    c_i = Q(v_i + e_i);  e_i <- v_i + e_i - c_i;  every member gets the sum of the c_i

Codes that add go round the ring. Any other is sent to all members, who decode and add them in rank order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from algorithms.compression.arrays import Form, beside, form_of, in_form, is_float, library, zeros
from algorithms.compression.base import Code, Compressor
from algorithms.compression.coding import CodingView, coding_view
from netsim import Communicator, Pending
from netsim.mailbox import Tag
from netsim.payloads import Array, Payload, join_parts, parts_of, snapshot
from netsim.ring import ALL_REDUCE

FIRST_SUM = "sum 1"
"""The label of a step's first."""
Forms: TypeAlias = tuple[list[Form | None], bool]
"""The form of each of a value's parts, or None for one that is sent as it is; and whether the value is a tuple."""


def is_compressible(part: Array) -> bool:
    """Whole numbers and lone ones, such as a count or a weight, are not."""
    return is_float(part) and math.prod(part.shape) > 1


def with_errors(view: CodingView, key: str, parts: Sequence[Array]) -> list[Array]:
    errors = view.memory.get(key) or [zeros(len(part), part) for part in parts]
    return [part + beside(error, part) for part, error in zip(parts, errors, strict=True)]


async def encode(view: CodingView, compressor: Compressor, value: Payload, label: str) -> Code:
    """The parts that are sent as they are, and then the others' codes. What those drop is remembered."""
    parts = [compressor.flat(part) for part in parts_of(value) if is_compressible(part)]
    key = view.key(label, parts)

    def feed_back() -> Code:
        wanted = with_errors(view, key, parts)
        code = view.encode(compressor, wanted, label)
        kept = view.decode(compressor, code, parts, label, view.t)
        view.memory[key] = [whole - sent for whole, sent in zip(wanted, kept, strict=True)]
        return code

    exact = snapshot(tuple(part for part in parts_of(value) if not is_compressible(part)))
    return *exact, *await view.charged(feed_back, parts, passes=2)


async def decode(
    view: CodingView, compressor: Compressor, messages: Sequence[Code], layout: Forms, label: str, t: int
) -> Payload:
    """The sum of what these messages of step t hold, in their order."""
    forms, is_tuple = layout
    like, exact = [_blank(compressor, form) for form in forms if form], sum(form is None for form in forms)

    def add() -> list[Array]:
        totals = [zeros(len(part), part) for part in like]
        for message in messages:
            for total, term in zip(totals, view.decode(compressor, message[exact:], like, label, t), strict=True):
                total += term
        return totals

    totals = iter(await view.charged(add, like, passes=len(messages)))
    others = (sum(terms[1:], terms[0]) for terms in zip(*(message[:exact] for message in messages), strict=True))
    return join_parts([in_form(next(totals), form) if form else snapshot(next(others)) for form in forms], is_tuple)


def with_unsent(comm: Communicator, z: Array, tag: Tag | None = None) -> Array:
    """Where a node goes on from a shared model z, after a sum of z - x: at z, with the change that it has yet to send.

    So its error is fed back through its model. If it went back to z, it would make the same change again in every
    round until that is sent, and then overshoot by as many times.
    """
    if not isinstance(comm, CodingView):
        return z
    key = comm.key(FIRST_SUM if tag is None else f"sum {tag!r} 1", [z])
    return z - in_form(comm.memory.pop(key)[0], form_of(z)) if key in comm.memory else z


def forms_of(value: Payload) -> Forms:
    return [form_of(part) if is_compressible(part) else None for part in parts_of(value)], isinstance(value, tuple)


def _blank(compressor: Compressor, form: Form) -> Array:
    """A flat array of that form's size, which takes no memory."""
    empty = compressor.flat(form[0])
    return library(empty).broadcast_to(zeros(1, empty), (math.prod(form[1]),))


async def all_reduce(view: CodingView, value: Payload, members: Sequence[int]) -> Payload:
    label, compressor = view.label("sum "), view.compressor.for_sum_of(len(members))
    message = await encode(view, compressor, value, label)
    if compressor.additive:
        messages = [await view.inner.sum(message, members)]
    else:
        _send_to_all(view, message, members, ALL_REDUCE)
        messages = await _receive_from_all(view, message, members, ALL_REDUCE)
    return await decode(view, compressor, messages, forms_of(value), label, view.t)


async def start_all_reduce(view: CodingView, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
    view.refuse_crashes()
    label, compressor = view.tagged_label("sum", tag, parts_of(value)), view.compressor.for_sum_of(len(members))
    message = await encode(view, compressor, value, label)
    # Codes of different steps have different random places, and must never meet.
    channel = f"{ALL_REDUCE} of codes, {label} of step {view.t + 1}"
    if compressor.additive:
        await view.inner.start_sum(message, members, channel)
    else:
        _send_to_all(view, message, members, channel)
    own = None if compressor.additive else message
    return PendingCodes(own, tuple(members), forms_of(value), label, view.t, channel)


@dataclass(frozen=True)
class PendingCodes(Pending):
    own: Code | None
    members: tuple[int, ...]
    layout: Forms
    label: str
    t: int
    channel: str

    async def wait(self, comm: Communicator) -> Payload:
        view = coding_view(comm)
        if self.own is None:
            messages = [await view.finish_sum(self.channel)]
        else:
            messages = await _receive_from_all(view, self.own, self.members, self.channel)
        compressor = view.compressor.for_sum_of(len(self.members))
        return await decode(view, compressor, messages, self.layout, self.label, self.t)


def _send_to_all(view: CodingView, message: Code, members: Sequence[int], tag: Tag) -> None:
    view.reliable.send(message, [member for member in members if member != view.rank], tag)


async def _receive_from_all(view: CodingView, own: Code, members: Sequence[int], tag: Tag) -> list[Code]:
    return [own if member == view.rank else await view.reliable.recv(member, tag) for member in members]
