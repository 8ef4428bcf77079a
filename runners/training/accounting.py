"""How a run spent its time and its links: shares for the summary, and a Chrome trace."""

import json
from typing import Any

from netsim.backends import Account
from netsim.backends.timeline import ACTIVITIES, COMPUTING
from runners.storage.records import versioned
from runners.storage.results import TRACE, RunFolder

# Trace viewers grow sluggish beyond this.
MOST_SPANS = 500_000
MOST_NODES_LISTED = 64


def spans_to_keep(tracing: bool, nodes: int) -> int:
    return MOST_SPANS // nodes if tracing else 0


def summarise_account(account: Account) -> dict[str, Any]:
    seconds = {activity: sum(timeline.seconds[activity] for timeline in account.timelines) for activity in ACTIVITIES}
    total = sum(seconds.values())
    return {
        "time_shares": {activity: spent / total for activity, spent in seconds.items()} if total else None,
        "busiest_link": account.busiest_link and account.busiest_link._asdict(),
        "bytes_resent": account.bytes_resent,
        "by_node": _by_node(account) if len(account.timelines) <= MOST_NODES_LISTED else [],
    }


def _by_node(account: Account) -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = [
        {"computing_s": each.seconds[COMPUTING], "transit_s": {}} for each in account.timelines
    ]
    for (source, target), seconds in sorted(account.transit_s.items()):
        nodes[source]["transit_s"][str(target)] = float(f"{seconds:.4g}")
    return nodes


def write_trace(folder: RunFolder, account: Account) -> list[str]:
    """Returns a note if it is cut short."""
    events: list[dict[str, Any]] = []
    for node, timeline in enumerate(account.timelines):
        track = {"pid": 0, "tid": node}
        events.append({**track, "ph": "M", "name": "thread_name", "args": {"name": f"node {node}"}})
        events.append({**track, "ph": "M", "name": "thread_sort_index", "args": {"sort_index": node}})
        for activity, *times in timeline.spans:
            # Whole nanoseconds, or rounding makes neighbours overlap, which viewers reject.
            start, end = (round(time * 1e9) for time in times)
            span = {"ph": "X", "name": activity, "ts": start / 1e3, "dur": (end - start) / 1e3}
            events.append({**track, **span})
    trace = {"traceEvents": events, "otherData": versioned({})}
    folder.write_text(TRACE, json.dumps(trace, separators=(",", ":")))
    most = spans_to_keep(True, len(account.timelines))
    ends = [timeline.spans[-1].end for timeline in account.timelines if len(timeline.spans) == most]
    return [f"{TRACE} is whole up to {min(ends):.4g} s: it keeps {most:,} stretches for each node"] if ends else []
