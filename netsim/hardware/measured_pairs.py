"""A fabric from a table of measured pairs: a link of its own from each node to each other, so that none forwards."""

import itertools
from pathlib import Path

import networkx as nx

from netsim.errors import InputError, first_few
from netsim.graph_files.headings import Measure
from netsim.graph_files.pair_tables import Measurements, PairTable, TableKeys
from netsim.hardware.fabrics import find_vertex
from netsim.limits import MAX_DENSE_NODES

# How a note writes each measure.
SHOWN_IN: dict[Measure, tuple[str, float]] = {"latency": ("ms one way", 1e-3), "bandwidth": ("Mbit/s", 125_000)}


def measured_pairs(
    path: Path, keys: TableKeys, encoding: str | None, sites: list[int | str] | None, nodes: int
) -> nx.DiGraph:
    """Nodes take the sites in turn. A link has no value where the scenario's own holds."""
    if nodes > MAX_DENSE_NODES:
        raise InputError(f"network.fabric: a table of pairs links at most {MAX_DENSE_NODES:,} nodes, not {nodes:,}")
    table = PairTable(keys, encoding)
    table.read(path, ["latency"] if keys.bandwidth_table else ["latency", "bandwidth"])
    regions, notes = table.regions, table.notes
    if keys.bandwidth_table:
        table.read(keys.bandwidth_table, ["bandwidth"])

    named = nx.Graph()
    named.add_nodes_from((number, {"name": name}) for number, name in enumerate(regions))
    chosen = [regions[find_vertex(named, site, "network.sites")] for site in sites or []] or regions
    homes = [chosen[node % len(chosen)] for node in range(nodes)]
    if nodes > len(chosen):
        notes.append(f"{path.name}: nodes take turns at {first_few(chosen)}")
    else:
        rest = f"; of its {len(regions):,} regions, network.sites chooses" if not sites and nodes < len(chosen) else ""
        notes.append(f"{path.name}: nodes 0, 1, ... are at {first_few(homes)}{rest}")
    if sites and nodes < len(chosen):
        notes.append(f"topology.nodes is {nodes}, so none is at {first_few(chosen[nodes:])}")

    links: dict[tuple[str, str], dict[str, float]] = {pair: {} for pair in itertools.permutations(homes, 2)}
    for measure in SHOWN_IN:
        if measurements := table.measures.get(measure):
            _fill(links, measurements, notes)
        else:
            notes.append(f"{path.name} holds no {measure}, so all links take network.{measure}")
    graph = nx.DiGraph(notes=notes, from_table=True)
    graph.add_nodes_from((node, {"name": home}) for node, home in enumerate(homes))
    graph.add_edges_from((a, b, links[homes[a], homes[b]]) for a, b in itertools.permutations(range(nodes), 2))
    return graph


def _fill(links: dict[tuple[str, str], dict[str, float]], measurements: Measurements, notes: list[str]) -> None:
    measure, name = measurements.measure, measurements.path.name
    mirrored, within = 0, []
    for (source, target), link in links.items():
        if value := measurements.value(source, target):
            link[measure] = value
        elif value := measurements.value(target, source):
            link[measure] = value
            mirrored += 1
        elif source == target:
            within.append(source)
        else:
            raise InputError(
                f"{measurements.path} has no {measure} above 0 between {source} and {target}, in either direction; "
                "add it, or choose other regions in network.sites"
            )
    if values := [link[measure] for link in links.values() if measure in link]:
        unit, size = SHOWN_IN[measure]
        origin = "half of " * (measurements.factor != 1) + (measurements.heading or "its cells")
        span = f"{min(values) / size:,.5g} to {max(values) / size:,.5g} {unit}"
        one_sided = f"; pairs that are listed once, and count both ways: {mirrored:,}" if mirrored else ""
        notes.append(f"{name}: the {measure} is {origin}, {span}{one_sided}")
    if within:
        notes.append(f"{name} has no {measure} within {first_few(within)}, so nodes there take network.{measure}")
