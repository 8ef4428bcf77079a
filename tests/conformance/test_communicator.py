"""Messages and the clock on every backend. Each program is followed by the test of what its nodes return.

Torch is imported within the programs, so that only the job of three ranks waits for it.
"""

import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from netsim import broadcast, gather, gossip
from netsim.backends import Snapshot
from netsim.payloads import parts_of
from tests.conformance.harness import in_simulator, node_program, under_mpi, under_open_mpi

DAY = 86_400


def odd_payloads():
    import torch

    grid = torch.arange(12.0).reshape(3, 4)
    return [
        np.arange(10)[::2],
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.zeros((0, 3), np.float32),
        np.array(1.5),
        np.array([True, False]),
        np.arange(3, dtype=">i4"),
        grid.clone().T,
        grid.bfloat16(),
        grid.clone().requires_grad_(),
        torch.tensor(7),
        torch.zeros(0),
        (np.arange(3, dtype=np.uint8), grid.clone()[:, 1]),
        (np.ones(2),),
        (),
    ]


def described(payload):
    return type(payload), [(type(part), part.dtype, tuple(part.shape), part.tolist()) for part in parts_of(payload)]


async def send_odd_payloads(comm):
    if comm.rank:
        return [described(await comm.recv(0)) for _ in odd_payloads()]
    for payload in odd_payloads():
        comm.send(payload, [1, 2])
        for part in parts_of(payload):
            (part if isinstance(part, np.ndarray) else part.detach())[...] = 0
    return comm.bytes_sent


@node_program(nodes=3)
async def odd_payloads_direct(comm, backend):
    return await send_odd_payloads(comm)


@node_program(nodes=3, staged=True)
async def odd_payloads_staged(comm, backend):
    return await send_odd_payloads(comm)


@pytest.mark.parametrize("program", [odd_payloads_direct, odd_payloads_staged])
def test_the_receiver_gets_the_values_as_they_were_sent(run, program):
    sent, *received = run(program)
    assert received == [[described(payload) for payload in odd_payloads()]] * 2
    assert sent == 2 * (40 + 48 + 0 + 8 + 2 + 12 + 48 + 24 + 48 + 8 + 0 + 15 + 16)


@node_program(nodes=3)
async def scribble_on_what_arrives(comm, backend):
    value = await broadcast(comm, np.ones(4))
    value += comm.rank
    await gossip(comm, np.zeros(1), 0)
    return value.tolist()


def test_each_receiver_owns_its_copy(run):
    assert run(scribble_on_what_arrives) == [[1] * 4, [2] * 4, [3] * 4]


@node_program(nodes=3)
async def growing_payloads_both_ways(comm, backend):
    sizes, peers = [0, 1, 1000, 65_537, 10**6, 10**7], comm.neighbours().targets
    for size in sizes:
        comm.send(np.random.default_rng(comm.rank).integers(256, size=size, dtype=np.uint8), peers)
    return [
        np.array_equal(await comm.recv(peer), np.random.default_rng(peer).integers(256, size=size, dtype=np.uint8))
        for peer in peers
        for size in sizes
    ]


def test_payloads_of_any_size_cross_whole_and_without_deadlock(run):
    assert run(growing_payloads_both_ways) == [[True] * 12] * 3


@node_program(nodes=3)
async def interleaved_tags(comm, backend):
    tags = [1, "1", 2**40, "ünïcode"]
    if comm.rank == 0:
        for number in range(12):
            comm.send(np.full(200_000 // (number + 1) ** 4, number), 1, tags[number % 4])
    elif comm.rank == 1:
        return [int((await comm.recv(0, tag))[0]) for tag in reversed(tags) for _ in range(3)]
    return None


def test_order_holds_for_each_tag_whichever_is_read_first(run):
    assert run(interleaved_tags)[1] == [3, 7, 11, 2, 6, 10, 1, 5, 9, 0, 4, 8]


@node_program(nodes=3)
async def serve_whoever_comes(comm, backend):
    if comm.rank:
        for number in range(3):
            comm.send(np.array([comm.rank, number]), 0, "request")
        return None
    silent = comm.poll("other")
    taken = [await comm.recv_any("request") for _ in range(5)]
    while (last := comm.poll("request")) is None:
        await comm.compute(time.sleep, 0.001, work=1e6)
    return silent, comm.poll("request"), [(source, *payload.tolist()) for source, payload in [*taken, last]]


def test_recv_any_and_poll_take_each_message_once(run):
    silent, extra, taken = run(serve_whoever_comes)[0]
    assert silent is extra is None
    by_source = sorted(taken, key=lambda message: message[0])
    assert by_source == [(source, source, number) for source in (1, 2) for number in range(3)]


@node_program(nodes=3)
async def misuse(comm, backend):
    refusals = []
    peer = (comm.rank + 1) % 3
    for payload, to in [([1.0], peer), (np.array([{}]), peer), (np.ones(1), comm.rank), (np.ones(1), 3)]:
        try:
            comm.send(payload, to)
        except (TypeError, ValueError) as error:
            refusals.append(type(error))
    return refusals, comm.bytes_sent


def test_objects_and_unknown_peers_are_refused(run):
    assert run(misuse) == [([TypeError, TypeError, ValueError, ValueError], 0)] * 3


@node_program(nodes=3)
async def leave_mail_unread(comm, backend):
    comm.send(np.zeros(10**6), (comm.rank + 1) % 3)
    return comm.messages_sent


def test_a_message_that_nobody_reads_does_not_hang_the_end(run):
    assert run(leave_mail_unread) == [1, 1, 1]


@node_program(nodes=3)
async def flood_a_sleeper(comm, backend):
    if comm.rank == 1:
        await comm.compute(time.sleep, 0.2, work=0)
    waiting = []
    for size, count in [(1, 600), (2**20, 12)] * (comm.rank == 0):
        for _ in range(count):
            comm.send(np.zeros(size), 1)
            waiting.append(len(comm._sends.get(1, ())))
    # The sleeper reads none of it, and goes on to wait for the sender.
    backend.observe(comm, Snapshot(), lambda observation: True)
    return waiting


@pytest.mark.parametrize("really", [under_mpi, under_open_mpi])
def test_sends_in_flight_are_bounded_without_deadlock(really):
    waiting = really(flood_a_sleeper)[0]
    assert (len(waiting), max(waiting) <= 256, waiting[-1] <= 5) == (612, True, True)


@node_program(nodes=3)
async def slow_review(comm, backend):
    """A review takes a second in the simulator. Under MPI, which a busy host delays, it seems to take a day."""
    times, now = [], time.perf_counter

    def clock():
        return now() + DAY * len(times)

    def review(observation):
        time.sleep(backend.name == "sim")
        times.append(observation.time_s)
        return True

    with mock.patch("time.perf_counter", clock) if backend.name == "mpi" else nullcontext():
        for _ in range(2):
            backend.observe(comm, Snapshot(), review)
    return times


def test_the_clock_stands_still_during_a_review(run):
    first, second = sum(run(slow_review), [])  # noqa: RUF017
    assert 0 <= second - first < (1 if run is in_simulator else DAY)


@node_program(nodes=3)
async def halted_by_review(comm, backend):
    backend.observe(comm, Snapshot(), lambda observation: False)
    for _ in range(2):
        await gossip(comm, np.zeros(1), 0)
    return "went on"


def test_a_review_can_end_the_run(run):
    assert run(halted_by_review) == [None] * 3


async def pass_ones_round(comm, device):
    import torch

    ones = torch.ones(100_000, device=device)
    for _ in range(100):
        # Computed just before the send, so that a missing wait for the device would show.
        comm.send(ones * 2, (comm.rank + 1) % comm.size)
        ones = await comm.recv((comm.rank - 1) % comm.size) / 2
    return float(ones.mean()), ones.device.type


@node_program(nodes=3, staged=True)
async def ones_through_staging(comm, backend):
    return await pass_ones_round(comm, "cpu")


@node_program(nodes=3, device="cuda")
async def ones_on_a_gpu(comm, backend):
    return await pass_ones_round(comm, "cuda")


@pytest.mark.parametrize("program", [ones_through_staging, pytest.param(ones_on_a_gpu, marks=pytest.mark.gpu)])
def test_ones_passed_round_a_ring_stay_ones(run, program):
    assert run(program) == [(1.0, program.device)] * 3


@node_program(nodes=3, kind="path")
async def one_slow_node(comm, backend):
    await comm.compute(time.sleep, 0.3 * (comm.rank == 0), work=3e9 * (comm.rank == 0))
    await gossip(comm, np.zeros(1), 0)
    await gather(comm, np.zeros(1000 * comm.rank), root=1)


def test_the_account_shows_who_computed_who_waited_and_the_busiest_link(run):
    (slow, held_up, _), link, *_ = run(one_slow_node, account=True)
    assert slow.seconds["computing"] >= 0.3
    assert held_up.seconds["waiting"] > held_up.seconds["computing"] + held_up.seconds["sending"]
    assert link[:2] == ("node 2 to node 1", 16_008)


@node_program(nodes=3)
async def odd_tags(comm, backend):
    peer, tag, refusals = (comm.rank + 1) % 3, ("grad", 1), []
    for call, *before in [(comm.send, np.ones(1), peer), (comm.recv, peer), (comm.recv_any,), (comm.poll,)]:
        try:
            await call(*before, tag)
        except TypeError as error:
            refusals.append(str(error).split(";")[0])
    return refusals


def test_a_tag_is_a_whole_number_or_text(run):
    assert run(odd_tags) == [["a tag is a whole number or text, not ('grad', 1)"] * 4] * 3
