"""The peer's side of simulator.py: gossip in SimGrid with an actor a node. It needs only SimGrid's bindings.

It reads the case as JSON, and prints the simulated time and the CPU time of the run. Its messages carry no values.
"""

import json
import sys
import time

from simgrid import Actor, Engine, LinkInRoute, Mailbox, NetZone, this_actor

# Plain max-min sharing, as in gossiplab. SimGrid weighs flows by 1 / latency, which is equal on all routes here.
# Its default precision of a nanosecond would blur the times of small messages.
SETTINGS = "surf/precision:1e-15", "network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"


def gossip(case: dict, rank: int, mailboxes: dict) -> None:
    outgoing = [mailboxes[rank, other] for other in case["neighbours"][rank]]
    incoming = [mailboxes[other, rank] for other in case["neighbours"][rank]]
    for _ in range(case["steps"]):
        this_actor.sleep_for(case["step_times"][rank])
        for mailbox in outgoing:
            mailbox.put_init(rank, case["bytes"]).detach()
        for mailbox in incoming:
            mailbox.get()
    case["end"] = Engine.clock


def main() -> None:
    case = json.load(sys.stdin)
    engine = Engine(["gossip", "--log=root.thres:critical", *(f"--cfg={setting}" for setting in SETTINGS)])
    zone = NetZone.create_full_zone("all")
    hosts = [zone.create_host(f"node {rank}", 1.0) for rank in range(len(case["neighbours"]))]
    uplinks = [zone.create_link(f"uplink {rank}", float(limit)) for rank, limit in enumerate(case["uplinks"])]
    mailboxes = {}
    for source, targets in enumerate(case["neighbours"]):
        for target in targets:
            link = zone.create_link(f"{source} {target}", float(case["bandwidth"])).set_latency(case["latency"])
            route = [LinkInRoute(uplinks[source]), LinkInRoute(link)]
            zone.add_route(hosts[source].netpoint, hosts[target].netpoint, None, None, route, False)
            mailboxes[source, target] = Mailbox.by_name(f"{source} {target}")
    zone.seal()
    for rank, host in enumerate(hosts):
        actor = Actor.create(f"node {rank}", host, gossip, case, rank, mailboxes)
        # So that a message flows as it is sent, and not only once it is asked for.
        for other in case["neighbours"][rank]:
            mailboxes[other, rank].set_receiver(actor)
    started = time.process_time()
    engine.run()
    print(json.dumps({"time_s": case["end"], "cpu_s": time.process_time() - started}))


if __name__ == "__main__":
    main()
