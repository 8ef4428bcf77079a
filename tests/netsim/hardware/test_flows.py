import json
import math
from fractions import Fraction

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim.hardware.flows import FlowScheduler, Resource
from netsim.hardware.routing import Network


def finish_times(flows):
    """Each flow is (start, resources, size)."""
    scheduler, finished = FlowScheduler(senders=1), {}
    for start, resources, size in flows:
        scheduler.book(scheduler.add(0, resources), size, start)
    while scheduler.next_change < math.inf:
        now, arrived, *_ = scheduler.advance(math.inf)
        finished |= dict.fromkeys(arrived, now)
    return [finished[index] for index in range(len(flows))]


def exact_finish_times(capacities, flows):
    """Textbook progressive filling in exact arithmetic, from scratch at every event."""
    left = {index: Fraction(size) for index, (_, _, size) in enumerate(flows)}
    now, finished = Fraction(0), {}
    while left:
        unfixed = {index for index in left if flows[index][0] <= now}
        spare, rates = [Fraction(capacity) for capacity in capacities], {}
        while unfixed:
            users = [{index for index in unfixed if link in flows[index][1]} for link in range(len(capacities))]
            share, link = min((spare[link] / len(on), link) for link, on in enumerate(users) if on)
            for index in users[link]:
                rates[index] = share
                for used in flows[index][1]:
                    spare[used] -= share
            unfixed -= users[link]
        wait = min(left[index] / rates[index] if index in rates else flows[index][0] - now for index in left)
        now += wait
        for index, rate in rates.items():
            left[index] -= rate * wait
            if left[index] == 0:
                finished[index] = now
                del left[index]
    return [float(finished[index]) for index in range(len(flows))]


@given(
    capacities=st.lists(st.integers(1, 12), min_size=6, max_size=6),
    flows=st.lists(
        st.tuples(st.integers(0, 8), st.sets(st.integers(0, 5), min_size=1, max_size=4), st.integers(0, 40)),
        min_size=1,
        max_size=16,
    ),
)
def test_incremental_sharing_equals_progressive_filling(capacities, flows):
    resources = [Resource(capacity) for capacity in capacities]
    ours = finish_times([(start, [resources[link] for link in links], size) for start, links, size in flows])
    assert ours == pytest.approx(exact_finish_times(capacities, flows), rel=1e-10)


def test_finish_times_equal_simgrids(shared):
    cases = sorted(shared("data/flows").glob("*.json"))
    assert len(cases) >= 19
    for path in cases:
        case = json.loads(path.read_text())
        graph = nx.Graph()
        graph.add_nodes_from((node["id"], {"uplink": node["up"], "downlink": node["down"]}) for node in case["nodes"])
        graph.add_edges_from((link["u"], link["v"], link) for link in case["links"])
        network = Network(graph)
        routes = [network.route_along(flow["route"]) for flow in case["flows"]]
        flows = [
            (flow["start"] + route.latency, route.resources, flow["bytes"])
            for flow, route in zip(case["flows"], routes, strict=True)
        ]
        assert finish_times(flows) == pytest.approx(case["expected_finish"], rel=1e-9, abs=0), path.name
